// Room for trampolines in a process.
#pragma once

#include <optional>
#include <vector>

#include "patch/remote.hpp"

namespace trapline::patch {

class CodeSpace {
public:
    /// Room for `size` bytes that begin within `reach`, in memory that is mapped already.
    std::optional<Address> take(Range reach, std::size_t size);
    /// The same in a new mapping, which leaves the heap and the stack room to grow. Throws `Obstacle`.
    std::optional<Address> map(Remote& remote, Range reach, std::size_t size);

    std::vector<Range> mappings() const;

private:
    struct Chunk {
        Range range;
        Address free = 0;  ///< Nothing from here up is in use.
    };

    std::vector<Chunk> chunks_;
};

}  // namespace trapline::patch
