// A process whose threads have all been stopped, as something to change.
#pragma once

#include <span>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "os/proc.hpp"
#include "ptrace/tracer.hpp"

namespace trapline::patch {

/// Why something is not patched. It is no failure: the instruction goes on trapping.
class Obstacle : public std::runtime_error {
public:
    using runtime_error::runtime_error;
};

/// Each function throws `Obstacle` if it fails, as it does once the process has gone.
class Remote {
public:
    Remote(trace::Tracer& tracer, Pid pid);

    Pid pid() const noexcept { return pid_; }
    Tid thread() const noexcept { return thread_; }
    /// Might a seccomp filter kill the process for `call`?
    bool is_confined() const;

    /// Has the process make a system call. `name` is for the message.
    std::uint64_t call(std::string_view name, long number, const arch::SyscallArguments& arguments);
    void unmap(Range range);
    /// Moves one page, in place of whatever is at `to`.
    void move_page(Address from, Address to);

    /// These ignore the protection of the pages.
    std::vector<std::byte> read(Range range) const;
    void write(Address address, std::span<const std::byte> bytes);
    bool holds(Address address, std::span<const std::byte> bytes) const;

private:
    trace::Tracer& tracer_;
    Pid pid_;
    Tid thread_;
};

}  // namespace trapline::patch
