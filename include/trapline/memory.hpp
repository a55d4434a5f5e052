// Reading another process's memory.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

#include "trapline/error.hpp"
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

    /// The text before the first NUL, or the first `limit` bytes. Throws as `read_all` does.
    std::string read_string(Address address, std::size_t limit = 4096);

    /// Reads what is there, fills the rest of `into` with zeros, and returns those holes in order.
    std::vector<Range> read_with_holes(Address address, std::span<std::byte> into);
};

/// The memory of a running process: of the program that it runs now, never of one that it execs later.
/// Reads are not atomic. Several threads may read at once, except by `Method::ptrace`.
class ProcessMemory final : public Memory {
public:
    enum class Method {
        automatic,  ///< The fastest for each size, and another where that one is refused.
        vm_readv,   ///< `process_vm_readv`, which cannot read pages that the process has protected.
        proc_mem,   ///< `/proc/PID/mem`.
        ptrace,     ///< `PTRACE_PEEKDATA`. Stops one thread for each read, unless the caller has stopped it.
    };

    /// One part of a scattered read.
    struct Piece {
        Address address = 0;
        std::span<std::byte> into;
        std::size_t count = 0;  ///< Set to what `read_some` would return.
    };

    /// Throws `Error` if there is no such process, or no way to read it.
    explicit ProcessMemory(Pid pid, Method method = Method::automatic);
    ProcessMemory(ProcessMemory&&) noexcept;
    ProcessMemory& operator=(ProcessMemory&&) noexcept;
    ~ProcessMemory() override;

    /// Throws `Error` of kind `not_found` once the process has ended or exec'd.
    std::size_t read_some(Address address, std::span<std::byte> into) override;

    /// Reads any number of pieces in few system calls. One that is missing does not affect the others.
    void read_scattered(std::span<Piece> pieces);

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// Remembers the pages that it has read from `source`: for a process that is stopped. Holds up to 16 MiB.
class CachedMemory final : public Memory {
public:
    /// `source` must outlive this object.
    explicit CachedMemory(Memory& source);
    CachedMemory(CachedMemory&&) noexcept;
    CachedMemory& operator=(CachedMemory&&) noexcept;
    ~CachedMemory() override;

    std::size_t read_some(Address address, std::span<std::byte> into) override;

    /// Forgets everything. Call it when the process has run.
    void clear() noexcept;

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline
