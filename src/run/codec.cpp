#include "run/codec.hpp"

#include <cstring>
#include <tuple>
#include <utility>

namespace trapline::run {
namespace {

struct ErrorFields {
    Error::Kind kind = Error::Kind::system;
    std::string what;
    std::string remedy;
    int error_number = 0;
};

// One list of a struct's members serves both directions. It is a structured binding, so it fails to compile
// when the struct gains a member. A struct that is trivially copyable needs no list.
#define TRAPLINE_MEMBERS(Struct, ...)                        \
    template <typename Type>                                 \
    requires std::same_as<std::remove_const_t<Type>, Struct> \
    auto members_of(Type& whole) {                           \
        auto& [__VA_ARGS__] = whole;                         \
        return std::tie(__VA_ARGS__);                        \
    }

TRAPLINE_MEMBERS(ErrorFields, kind, what, remedy, error_number)
TRAPLINE_MEMBERS(Enumerator, name, number)
TRAPLINE_MEMBERS(Bytes, data)
TRAPLINE_MEMBERS(Frame, function, file, line, module_path, address, offset, inlined, tail_call, kernel,
                 aliases, source, language)
TRAPLINE_MEMBERS(WatchInfo, watch, access, cover, address, size, type)
TRAPLINE_MEMBERS(Start, engine, watches, sees_kernel, command, pids, host, time_ns, wall_time_ns, hunt, why)
TRAPLINE_MEMBERS(HeapBlock, number, address, size, allocated_at, freed_at)
TRAPLINE_MEMBERS(BlockChange, event, block, moved_to, tid, comm)
TRAPLINE_MEMBERS(Hit, watch, watch_index, path, address, size, access, old_value, new_value, approximate,
                 time_ns, pid, tid, comm, cpu, kernel, ip, instruction, stack, stack_truncated, origin, show,
                 registers, block, freed, old_text, new_text, show_texts, number, repeats)
TRAPLINE_MEMBERS(Moved, watch, address, time_ns, pid, block_change)
TRAPLINE_MEMBERS(Unseen, watch, path, old_value, new_value, time_ns, pid, old_text, new_text)
TRAPLINE_MEMBERS(Crash, signal, address, time_ns, pid, tid, comm, stack, instruction, registers)
TRAPLINE_MEMBERS(Finding::User, tid, comm, stack)
TRAPLINE_MEMBERS(Finding::Member, path, address, size, readers, writers, users)
TRAPLINE_MEMBERS(Finding, kind, count, share, first, second, advice, line, doubtful, other_places)
TRAPLINE_MEMBERS(Coverage, shared, tried, runs, left_out)
TRAPLINE_MEMBERS(Cause, kind, blamed, hit, reason)
TRAPLINE_MEMBERS(Explanation, verdict, runs, symptom, stack, causes, advice, watch_arguments)
TRAPLINE_MEMBERS(Notice, warning, text, code)
TRAPLINE_MEMBERS(Site, watch, frame, stack, tid, comm, count, unchanged, net, last_value, block, freed,
                 last_text)
TRAPLINE_MEMBERS(Progress, time_ns, hits, lost, sites)
TRAPLINE_MEMBERS(Summary, hits, lost, gaps, watched_share, exit, time_ns, by, sites, final_writes, members,
                 samples, weighted_by, gap_codes, explanation, call_paths, coverage)

#undef TRAPLINE_MEMBERS

template <typename Pair>
requires requires {
    typename Pair::first_type;
}
auto members_of(Pair& pair) {
    return std::tie(pair.first, pair.second);
}

template <typename Type>
concept Variant = requires(Type variant) {
    variant.valueless_by_exception();
};

template <typename Type>
concept Optional = std::same_as<Type, std::optional<typename Type::value_type>>;

using Count = std::uint32_t;
using AlternativeIndex = std::uint8_t;

constexpr AlternativeIndex index_of_hit = 1;
static_assert(std::same_as<std::variant_alternative_t<index_of_hit, Record>, Hit>);

/// Set in a stack's number when its frames follow. The stacks from that number up are then forgotten.
constexpr std::uint32_t frames_follow = 1U << 31;

}  // namespace

[[gnu::noinline]] void Encoder::grow(std::size_t by) {
    buffer_.resize(2 * (size_ + by));
}

inline void Encoder::put_bytes(const void* bytes, std::size_t size) {
    if (buffer_.size() - size_ < size) grow(size);
    std::memcpy(buffer_.data() + size_, bytes, size);
    size_ += size;
}

template <typename Type>
void Encoder::put(const Type& value) {
    if constexpr (std::is_trivially_copyable_v<Type>) {
        put_bytes(&value, sizeof value);
    } else if constexpr (std::same_as<Type, Stack>) {
        put_stack(value);
    } else if constexpr (std::same_as<Type, std::string>) {
        put(static_cast<Count>(value.size()));
        put_bytes(value.data(), value.size());
    } else if constexpr (Optional<Type>) {
        put(value.has_value());
        if (value) put(*value);
    } else if constexpr (std::ranges::range<Type>) {
        put(static_cast<Count>(value.size()));
        for (const auto& element : value) put(element);
    } else if constexpr (Variant<Type>) {
        put(static_cast<AlternativeIndex>(value.index()));
        std::visit([&](const auto& alternative) { this->put(alternative); }, value);
    } else {
        std::apply([&](const auto&... members) { (this->put(members), ...); }, members_of(value));
    }
}

void Encoder::put_stack(const Stack& stack) {
    if (stack.empty())
        put(std::uint32_t{0});
    else if (const auto known = numbers_.find(stack.identity()); known != numbers_.end())
        put(known->second.first);
    else
        put_new_stack(stack);
}

[[gnu::noinline]] void Encoder::put_new_stack(const Stack& stack) {
    constexpr std::size_t most_frames_kept = 1 << 15;
    if (frames_kept_ > most_frames_kept) forget_stacks();
    const auto number = static_cast<std::uint32_t>(numbers_.size() + 1);
    numbers_.try_emplace(stack.identity(), number, stack);
    frames_kept_ += stack.size();
    put(number | frames_follow);

    constexpr std::size_t most_distinct_frames = 1 << 16;
    if (frames_sent_ == 0 || frames_sent_ > most_distinct_frames) {
        frames_ = {};
        frames_sent_ = 0;
    }
    frame_numbers_.clear();
    frames_.append(stack, frame_numbers_);
    put(frames_sent_);
    put(static_cast<Count>(frames_.pool().size()));
    while (frames_sent_ < frames_.pool().size()) put(frames_.pool()[frames_sent_++]);
    put(static_cast<Count>(frame_numbers_.size()));
    put_bytes(frame_numbers_.data(), frame_numbers_.size() * sizeof(FrameNumber));
}

void Encoder::forget_stacks() noexcept {
    numbers_.clear();
    frames_kept_ = 0;
}

template <typename... Parts>
void Encoder::add_whole(const Parts&... parts) {
    const std::size_t size_before = size_;
    try {
        (put(parts), ...);
    } catch (...) {
        size_ = size_before;
        forget_stacks();
        frames_sent_ = 0;
        throw;
    }
}

void Encoder::add(const Record& record) {
    add_whole(record);
}

// Hits come in floods. Inlining the code for their members halves their cost, here and in `get_hit`.
[[gnu::flatten]] void Encoder::add(const Hit& hit) {
    add_whole(index_of_hit, hit);
}

void Encoder::add(const Site& site) {
    add_whole(site);
}

std::string Encoder::encode(const Error& error) {
    Encoder encoder;
    encoder.put(ErrorFields{error.kind(), error.what(), error.remedy(), error.error_number()});
    return std::string(encoder.bytes());
}

template <typename Type>
Type Decoder::get() {
    Type value{};
    get(value);
    return value;
}

template <std::size_t index, typename Choice>
void Decoder::get_alternative(std::size_t wanted, Choice& variant) {
    if (index == wanted)
        get(variant.index() == index ? std::get<index>(variant) : variant.template emplace<index>());
    else if constexpr (index + 1 < std::variant_size_v<Choice>)
        get_alternative<index + 1>(wanted, variant);
}

template <typename Type>
void Decoder::get(Type& value) {
    if constexpr (std::is_trivially_copyable_v<Type>) {
        std::memcpy(static_cast<void*>(&value), at_, sizeof value);
        at_ += sizeof value;
    } else if constexpr (std::same_as<Type, Stack>) {
        get_stack(value);
    } else if constexpr (std::same_as<Type, std::string>) {
        const auto size = get<Count>();
        if (size != value.size()) value.resize(size);
        std::memcpy(value.data(), at_, size);
        at_ += size;
    } else if constexpr (Optional<Type>) {
        if (get<bool>())
            get(value ? *value : value.emplace());
        else
            value.reset();
    } else if constexpr (std::ranges::range<Type>) {
        value.resize(get<Count>());
        for (auto& element : value) get(element);
    } else if constexpr (Variant<Type>) {
        get_alternative(get<AlternativeIndex>(), value);
    } else {
        std::apply([&](auto&... members) { (this->get(members), ...); }, members_of(value));
    }
}

void Decoder::get_stack(Stack& stack) {
    const auto code = get<std::uint32_t>();
    const std::uint32_t number = code & ~frames_follow;
    if (code != number) get_new_stack(number);
    if (stack.identity() != stacks_[number].identity()) stack = stacks_[number];
}

[[gnu::noinline]] void Decoder::get_new_stack(std::uint32_t number) {
    if (get<FrameNumber>() == 0) frames_ = {};
    // The frames are distinct, so they get the numbers that they have in the encoder's pool.
    for (const auto size = get<Count>(); frames_.size() < size;) frames_.number_of(get<Frame>());
    frame_numbers_.resize(get<Count>());
    const std::size_t size = frame_numbers_.size() * sizeof(FrameNumber);
    std::memcpy(frame_numbers_.data(), std::exchange(at_, at_ + size), size);
    stacks_.resize(number);
    stacks_.push_back(frames_.stack(frame_numbers_));
}

[[gnu::flatten]] void Decoder::get_hit(Hit& hit) {
    get(hit);
}

void Decoder::take(std::string_view& bytes, Record& record) {
    at_ = bytes.data();
    if (Hit* hit = std::get_if<Hit>(&record); hit != nullptr && *at_ == index_of_hit) {
        at_ += sizeof index_of_hit;
        get_hit(*hit);
    } else {
        get(record);
    }
    bytes.remove_prefix(at_ - bytes.data());
}

Site Decoder::take_site(std::string_view& bytes) {
    at_ = bytes.data();
    auto site = get<Site>();
    bytes.remove_prefix(at_ - bytes.data());
    return site;
}

Error Decoder::decode_error(std::string_view bytes) {
    Decoder decoder;
    decoder.at_ = bytes.data();
    const auto fields = decoder.get<ErrorFields>();
    return {fields.kind, fields.what, fields.remedy, fields.error_number};
}

}  // namespace trapline::run
