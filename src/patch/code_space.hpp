// Room for trampolines in a process.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "patch/remote.hpp"

namespace trapline::patch {

class CodeSpace {
public:
    /// Room for `size` bytes that begin within `reach`, in memory that is mapped already.
    std::optional<Address> take(Range reach, std::size_t size);
    /// The same in a new mapping, which leaves the heap and the stack room to grow. Throws `Obstacle`.
    std::optional<Address> map(Remote& remote, Range reach, std::size_t size);

    const std::vector<Range>& mappings() const noexcept { return chunks_; }

private:
    std::vector<Range> chunks_;
    std::set<Range> used_;
};

}  // namespace trapline::patch
