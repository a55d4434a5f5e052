// The signs that a read or a write has broken a rule. Each must be sure: an innocent write that is called an
// overflow sends the user the wrong way. docs/why.md lists them.
#pragma once

#include "why/blocks.hpp"
#include "why/bounds.hpp"

namespace trapline::why {

/// What the value that is being followed was used as.
enum class Use {
    pointer,
    number,
    index,        ///< A number that is scaled, and added to a pointer.
    bookkeeping,  ///< The allocator's.
    canary,
};

/// One read of memory on the way of the value.
struct Read {
    Position at;  ///< The step that reads, or at least a position at which the bytes had the value.
    Range bytes;
    Use use = Use::pointer;

    /// Is it the step itself that reads them?
    bool is_by_step() const { return at->operation.load && at->operation.load->range.overlaps(bytes); }
};

/// What an access has turned out to be.
struct Judgement {
    Cause::Kind kind = Cause::Kind::copy;  ///< `copy` if no rule was broken.
    std::string reason;
    std::string name;  ///< For bytes that no variable names.
    std::optional<HeapBlock> block;
    /// What is to blame in place of the access: the free, the allocation, or the taking of a local's address.
    std::optional<Position> earlier;

    Derivation pointer;
    std::optional<Allocation> allocation;
    std::optional<Position> free;   ///< The call that had freed or unmapped the memory.
    bool is_within_bounds = false;  ///< It is known to have stayed in its block.

    bool is_sure() const noexcept { return kind != Cause::Kind::copy; }
};

class Evidence {
public:
    Evidence(Timeline& timeline, Slicer& slicer, Pointers& pointers, Blocks& blocks,
             Program& program) noexcept
        : timeline_(timeline), slicer_(slicer), pointers_(pointers), blocks_(blocks), program_(program) {}

    /// A read of a freed block is a `use_after_free`. One outside its object is an `origin`.
    Judgement of_read(const Read& read);

    /// The bytes, just after a write to some of them.
    std::unique_ptr<NamedBytes> name(const Position& write, Range bytes);

    /// For the last write to the bytes before `read`. `named` is from just after it.
    Judgement of_write(const Position& write, const Read& read, const Judgement& of_the_read,
                       NamedBytes& named);

    /// For a write that has faulted, and so left no value.
    Judgement of_faulting_write(const Position& write, Address fault);

    /// An `origin` if the read cannot have been meant to see that write, or any.
    Judgement of_unset(const Read& read, const Judgement& of_the_read, const Position* write,
                       const Judgement* of_the_write);

    /// For a pointer that `free` or `realloc` is given at `call`. `is_known_twice` if the allocator has said
    /// so.
    Judgement of_free(const Position& call, bool is_known_twice);

    /// For a write to the low bytes alone, which has left `value`: are the others those of a pointer that was
    /// stored there as a whole?
    bool held_pointer(const Position& write, const Read& read, std::uint64_t value);

    /// Is the write one piece of a copy, byte by byte or otherwise, of all the bytes? Then their source.
    std::optional<Read> copied_in_pieces(const Position& write, const Read& read, std::uint64_t value);

private:
    Judgement locate(const Position& position, Range bytes, bool is_write);
    bool judge_control_data(const Position& write, const Read& read, Judgement& judgement);
    void judge_block(const Read& read, const Judgement& of_the_read, Range written, Judgement& judgement);
    void judge_returned_local(const Read& read, Judgement& judgement);
    Stack stack_of(const std::vector<debuginfo::RawFrame>& frames);

    Timeline& timeline_;
    Slicer& slicer_;
    Pointers& pointers_;
    Blocks& blocks_;
    Program& program_;
    Bounds bounds_{slicer_, pointers_, program_};
};

}  // namespace trapline::why
