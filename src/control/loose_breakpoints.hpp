// Breakpoint instructions by the thousand, for a client that need not hear of every arrival.
#pragma once

#include <set>

#include "control/controller.hpp"

namespace trapline::control {

/// They come and go while other threads run, so a thread can pass one unseen. In return none of that stops
/// another thread. All are removed when this is destroyed, or when the controller leaves the process.
class LooseBreakpoints {
public:
    /// Must not outlive the paused process's entry in the table.
    explicit LooseBreakpoints(const Paused& paused);
    LooseBreakpoints(const LooseBreakpoints&) = delete;

    /// `address` must begin an instruction in the file that the process has mapped there. Returns false if
    /// the memory has other code by now, or a breakpoint of another owner.
    bool insert(Address address);
    void remove(Address address);
    bool contains(Address address) const { return addresses_.contains(address); }

private:
    bool has_code_of_its_file(Address address) const;
    void remove(Pid user, Address address);

    Controller& controller_;
    Process& process_;
    ChangeLog& log_;
    std::set<Address> addresses_;
    bool is_undone_ = false;
    Change change_;
};

}  // namespace trapline::control
