// Records as bytes, between two processes that run the same binary. The layout is no format: it is never
// stored, and the decoder trusts it.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/frame_pool.hpp"
#include "trapline/error.hpp"
#include "trapline/records.hpp"

namespace trapline::run {

/// Each frame is encoded once, a stack as the numbers of its frames, and its later copies as one number.
class Encoder {
public:
    /// If one of these throws, nothing has been added.
    void add(const Record& record);
    void add(const Hit& hit);
    /// For `Decoder::take_site`.
    void add(const Site& site);

    /// What has been added since `clear`.
    std::string_view bytes() const noexcept { return {buffer_.data(), size_}; }
    void clear() noexcept { size_ = 0; }

    static std::string encode(const Error& error);

private:
    template <typename... Parts>
    void add_whole(const Parts&... parts);
    template <typename Type>
    void put(const Type& value);
    void put_bytes(const void* bytes, std::size_t size);
    void grow(std::size_t by);
    void put_stack(const Stack& stack);
    void put_new_stack(const Stack& stack);
    void forget_stacks() noexcept;

    std::vector<char> buffer_;
    std::size_t size_ = 0;
    /// By identity. The copy keeps that identity from being given to another stack.
    std::unordered_map<const void*, std::pair<std::uint32_t, Stack>> numbers_;
    std::size_t frames_kept_ = 0;
    FrameImporter frames_;
    FrameNumber frames_sent_ = 0;  ///< The decoder has the frames below this number.
    std::vector<FrameNumber> frame_numbers_;
};

/// It must be given all the bytes of one `Encoder`, in order. Stacks that shared their frames there share
/// them here.
class Decoder {
public:
    /// Removes one record from the front of `bytes`. It reuses the memory that `record` holds.
    void take(std::string_view& bytes, Record& record);

    Site take_site(std::string_view& bytes);

    static Error decode_error(std::string_view bytes);

private:
    template <typename Type>
    void get(Type& value);
    template <typename Type>
    Type get();
    template <std::size_t index = 0, typename Choice>
    void get_alternative(std::size_t wanted, Choice& variant);
    void get_hit(Hit& hit);
    void get_stack(Stack& stack);
    void get_new_stack(std::uint32_t number);

    const char* at_ = nullptr;
    std::vector<Stack> stacks_{Stack()};  ///< By number; 0 is the empty stack.
    FramePool frames_;
    std::vector<FrameNumber> frame_numbers_;
};

}  // namespace trapline::run
