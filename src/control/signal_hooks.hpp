// What makes it safe to infer a program's signal masks, rather than stop it at every system call.
#pragma once

#include <vector>

#include "debuginfo/modules/address_space.hpp"
#include "ptrace/stop.hpp"

namespace trapline::trace {
class Tracer;
}  // namespace trapline::trace

namespace trapline::control {

/// Breakpoints in the C library's `sigaction` and `pthread_sigmask`. They tell, before it takes effect, of a
/// handler or a mask for which `trace::Masks::inferred` would be wrong. A forked child has a copy.
class SignalHooks {
public:
    /// Looks for those functions. Returns false if there are none, or after `give_up`, or if
    /// TRAPLINE_SYSCALL_STOPS=1 is in the environment.
    bool find(debuginfo::AddressSpace& space);
    /// After `find`. Returns false if a breakpoint cannot be set.
    bool insert(trace::Tracer& tracer, Pid pid) const;

    bool contains(Address address) const noexcept;
    /// For a `breakpoint` stop at one of them: is the call that begins there such a one?
    bool spoils_inference(const trace::Stop& stop) const;

    /// For as long as this program runs.
    void give_up() noexcept { has_given_up_ = true; }

private:
    std::vector<Address> set_action_;
    std::vector<Address> set_mask_;
    bool has_given_up_ = false;
};

}  // namespace trapline::control
