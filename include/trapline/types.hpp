// The small types that every part of trapline shares.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace trapline {

/// An address in the watched program, as opposed to a pointer into this one.
using Address = std::uint64_t;

/// A process, as the caller's pid namespace numbers it. A `pid_t` converts to it, and never to a `Tid`.
struct Pid {
    constexpr Pid(int id = 0) noexcept : value(id) {}
    int value;
    auto operator<=>(const Pid&) const = default;
};

/// A thread, as the caller's pid namespace numbers it.
struct Tid {
    constexpr Tid() noexcept = default;
    constexpr explicit Tid(int id) noexcept : value(id) {}
    int value = 0;
    auto operator<=>(const Tid&) const = default;
};

/// The bytes from `begin` up to, but not including, `end`.
struct Range {
    Address begin = 0;
    Address end = 0;

    constexpr std::uint64_t size() const noexcept { return end - begin; }
    constexpr bool empty() const noexcept { return end <= begin; }
    constexpr bool contains(Address address) const noexcept { return begin <= address && address < end; }
    constexpr bool contains(Range other) const noexcept { return begin <= other.begin && other.end <= end; }
    constexpr bool overlaps(Range other) const noexcept { return !(*this & other).empty(); }
    /// The bytes in both; `empty()` if there are none.
    constexpr Range operator&(Range other) const noexcept {
        return {std::max(begin, other.begin), std::min(end, other.end)};
    }
    auto operator<=>(const Range&) const = default;
};

/// What an instruction does to memory, or what a watch looks for.
enum class Access : std::uint8_t { write, read, read_write, execute };

constexpr bool reads(Access access) noexcept {
    return access == Access::read || access == Access::read_write;
}

constexpr bool writes(Access access) noexcept {
    return access == Access::write || access == Access::read_write;
}

/// "write", "read", "read-write" or "execute".
std::string_view to_string(Access access) noexcept;

/// What to watch or count: exactly one of `command`, `processes`, `threads` and `whole_machine`.
struct Target {
    std::vector<std::string> command;  ///< A program to start, with its arguments.
    std::vector<Pid> processes;        ///< Running processes, with all their threads.
    std::vector<Tid> threads;          ///< Running threads, without their siblings.
    bool whole_machine = false;
    std::vector<int> cpus;  ///< If not empty, only while running on these CPUs.
};

/// How a process ended.
struct ExitStatus {
    int code = 0;    ///< What it passed to `exit`, if `signal` is 0.
    int signal = 0;  ///< The signal that killed it, or 0.

    /// As a shell reports it: the code, or 128 plus the signal.
    constexpr int shell_status() const noexcept { return signal != 0 ? 128 + signal : code; }
};

/// The library's version, such as "0.1.0".
std::string_view version() noexcept;

}  // namespace trapline
