// How we learn of the code that a traced program loads.
#pragma once

#include <optional>
#include <vector>

#include "control/process.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "ptrace/stop.hpp"
#include "ptrace/tracee.hpp"

namespace trapline::control {

/// The memory that the stop's system call has just made executable, if it has.
std::optional<Range> new_code(const trace::Stop& stop) noexcept;

/// The executable mappings that a stopped thread may have reached since the last call; at the first call,
/// all. It needs no stops at system calls.
std::vector<os::Mapping> newly_mapped_code(Process& process);

/// The code at which a dynamically linked program lets a debugger know of its libraries.
class Loader {
public:
    /// Nothing for a program with no dynamic linker. `space` must be up to date.
    static std::optional<Loader> find(debuginfo::AddressSpace& space);

    /// Called when libraries have been mapped, before their constructors, and when they have been unmapped.
    /// 0 if the linker has no such function.
    Address hook() const noexcept { return hook_; }
    /// The program's own first instruction, which is the last resort. 0 for `ld.so PROGRAM`.
    Address entry() const noexcept { return entry_; }

    /// The better of the two.
    Address stop_address() const noexcept { return hook_ != 0 ? hook_ : entry_; }

    /// For a thread at `hook`: has the linker finished its change?
    bool is_consistent(const trace::Tracee& thread) const;

private:
    Address hook_ = 0;
    Address entry_ = 0;
    Address state_ = 0;
};

}  // namespace trapline::control
