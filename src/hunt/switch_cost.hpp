// What debug registers cost a program whose threads keep blocking: the kernel loads them at each switch.
#pragma once

#include <map>

#include "trapline/types.hpp"

namespace trapline::hunt {

class SwitchCost {
public:
    /// Looks at how often one of a process's `threads` has been switched to, since the last look at it.
    void measure(Tid tid, std::size_t threads);

    /// Of the program's time, while its threads have slots.
    double share() const noexcept { return share_; }

private:
    struct Look {
        std::uint64_t switches = 0;
        std::uint64_t time_ns = 0;
    };

    std::map<Tid, Look> looks_;
    double share_ = 0;
};

}  // namespace trapline::hunt
