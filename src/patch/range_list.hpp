// A list of ranges that trampolines search.
#pragma once

#include <vector>

#include "patch/shared_memory.hpp"

namespace trapline::patch {

class RangeList {
public:
    /// It starts empty. Throws `Obstacle`.
    explicit RangeList(SharedMemory& shared)
        : shared_(shared.make<arch::RangeList>()), address_(shared.remote(&shared_)) {}

    Address address() const noexcept { return address_; }

    /// Returns whether `commit` has anything to do. More than the list can hold count as all of memory.
    bool prepare(std::vector<Range> ranges);
    /// No thread may run, or stand in the middle of a trampoline.
    void commit();

private:
    arch::RangeList& shared_;
    Address address_;
    std::vector<Range> ranges_;
};

}  // namespace trapline::patch
