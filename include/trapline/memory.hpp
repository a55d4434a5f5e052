// Reading another process's memory.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include "trapline/types.hpp"

namespace trapline {

/// Memory that can be read: a live process, a cache of one, or a saved copy.
class Memory {
public:
    virtual ~Memory() = default;

    /// Reads as much as it can from `address` on, and returns the count: 0 if the first byte is not there.
    virtual std::size_t read_some(Address address, std::span<std::byte> into) = 0;

    /// Reads all of `into`, or throws `Error` naming the first address that cannot be read.
    void read_all(Address address, std::span<std::byte> into);

    /// Reads one object, or throws as `read_all` does.
    template <typename T>
    T read(Address address) {
        static_assert(std::is_trivially_copyable_v<T>);
        T object;
        read_all(address, std::as_writable_bytes(std::span(&object, 1)));
        return object;
    }

    /// Reads one object, if all of it is there.
    template <typename T>
    std::optional<T> try_read(Address address) {
        static_assert(std::is_trivially_copyable_v<T>);
        T object;
        if (read_some(address, std::as_writable_bytes(std::span(&object, 1))) != sizeof object) return {};
        return object;
    }
};

/// The memory of a running process.
class ProcessMemory final : public Memory {
public:
    /// Throws `Error` if there is no such process, or no way to read it.
    explicit ProcessMemory(Pid pid);
    ProcessMemory(ProcessMemory&&) noexcept;
    ProcessMemory& operator=(ProcessMemory&&) noexcept;
    ~ProcessMemory() override;

    /// Throws `Error` of kind `not_found` once the process has ended.
    std::size_t read_some(Address address, std::span<std::byte> into) override;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline
