// Which block each byte of a process's heap belongs to, or last belonged to.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "trapline/stack.hpp"
#include "trapline/types.hpp"

namespace trapline::heap {

/// A call of an allocator.
struct Call {
    std::uint64_t time_ns = 0;
    Tid tid;
    Stack stack;
};

/// An allocator may take its memory from another, as a pool does from `malloc`. Each is a layer.
using Layer = std::size_t;

struct Block {
    std::uint64_t number = 0;  ///< From 1, in the order in which a run learns of blocks.
    Layer layer = 0;
    Range bytes;
    bool has_size = true;           ///< If not, `bytes` are only those that it is known to have.
    std::optional<Call> allocated;  ///< Nothing for a block from before the attach.
    std::optional<Call> freed;
    std::optional<Address> moved_to;  ///< By `realloc`.
};

using BlockPointer = std::shared_ptr<const Block>;

/// It grows with the heap, and not with the number of calls: a freed block is kept only until its bytes are
/// handed out again.
class BlockTable {
public:
    /// The block that `address` is in; null if none is known. Of blocks inside one another, it is the one
    /// that was freed first, and if all are in use the innermost.
    BlockPointer at(Address address) const;
    BlockPointer at(Address address, Layer layer) const;
    /// The block that begins nearest below `address`, or at it.
    BlockPointer before(Address address) const;
    /// Where the next block of that layer begins above `address`; the highest address if there is none.
    Address next_after(Address address, Layer layer) const;
    /// Where the nearest block of that layer below `address` ends; 0 if there is none.
    Address end_before(Address address, Layer layer) const;
    /// Each block that `at` gives for some of `range`, in the order of their addresses.
    std::vector<BlockPointer> in(Range range) const;
    /// Has the allocator given the memory of that freed block back to the kernel? What is there now is new.
    bool is_unmapped(Address address) const;

    /// Gives the block `extent`, which may be more than its bytes. Those are taken from every other block,
    /// but for one of another layer that is in use and holds them all.
    void add(const BlockPointer& block, Range extent);
    /// Puts `changed` in the place of the block that has its number, wherever that still is.
    void replace(const BlockPointer& changed);
    /// All that `block` has still; empty if it has nothing.
    Range extent_of(const Block& block) const;
    void remove(Range range, Layer layer);
    /// Returns whether there was any.
    bool remove_if(const std::function<bool(const Block&)>& test);
    void set_unmapped(Range range);

private:
    /// A freed block falls into pieces as parts of it are handed out again.
    struct Piece {
        Address end = 0;
        BlockPointer block;
        bool is_unmapped = false;
    };
    using Pieces = std::map<Address, Piece>;

    static const Piece* piece_at(const Pieces& pieces, Address address);
    static Pieces::const_iterator first_in(const Pieces& pieces, Range range);
    /// Splits pieces so that none reaches across an end of `range`, and returns those within.
    static std::pair<Pieces::iterator, Pieces::iterator> isolate(Pieces& pieces, Range range);
    const Piece* best_piece_at(Address address) const;

    std::map<Layer, Pieces> layers_;
};

}  // namespace trapline::heap
