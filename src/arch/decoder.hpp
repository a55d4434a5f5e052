// From a trap back to the instruction that raised it, and what that instruction did to memory.
#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "arch/registers.hpp"
#include "arch/slots.hpp"
#include "trapline/memory.hpp"

namespace trapline::arch {

/// A program's code, without any breakpoint of ours in it.
class Code : public Memory {
public:
    /// The function or unwind entry that holds `address`: its start is an instruction boundary.
    virtual std::optional<Range> function_at(Address address) = 0;
    /// Can the bytes at `address` change, as in code made at run time? Then nothing is cached for it.
    virtual bool is_volatile(Address address) = 0;
};

/// As much memory as one operand can have, of which each byte may be unknown.
struct Patch {
    static constexpr std::size_t capacity = 64;

    Address address = 0;
    std::uint64_t known = 0;  ///< Bit i: `bytes[i]` is the byte at `address + i`.
    std::array<std::byte, capacity> bytes;
};

/// The progress of a repeated string instruction, which may trap many times, and late.
struct Repeat {
    /// Where the operand that touched the slot has got to, and where it will end. Every trap of one
    /// execution has the same `limit`, and a `position` nearer to it. Both lie between elements: the bytes
    /// that are done end at `position` or, going downwards, begin there.
    Address position = 0;
    Address limit = 0;
    std::size_t element_size = 1;
    bool downwards = false;
    /// For a store of one value, such as `rep stosb`: the element, little-endian.
    std::optional<std::uint64_t> fill;
    /// The `position` at which it began, if the code before it tells.
    std::optional<Address> start;
    /// Is this its last trap? A search, such as `repne scasb`, may end short of `limit`.
    bool finished = false;
};

/// An instruction that works out the new value from the old, such as `add`. Trivially copyable.
struct Update {
    std::uint8_t operation = 0;  ///< The decoder's own code; 0 for none.
    std::uint64_t operand = 0;
    std::uint64_t flags = 0;  ///< On arm64, what a compare-and-swap expects.

    explicit operator bool() const noexcept { return operation != 0; }

    /// What it leaves in `size` bytes that held `old`. Nothing if that contradicts the flags that the
    /// instruction set, which shows that they held something else.
    std::optional<std::uint64_t> apply(std::uint64_t old, std::size_t size) const noexcept;
    /// What `size` bytes held, if it has left `result` there. Nothing if that cannot be its result, and for
    /// an operation that loses bits, such as `and`.
    std::optional<std::uint64_t> undo(std::uint64_t result, std::size_t size) const noexcept;
};

/// What one execution of one instruction did, as far as the registers at its trap show.
struct Effect {
    Address instruction = 0;
    std::shared_ptr<const std::string> text;  ///< For x86, in Intel syntax.
    Access access = Access::write;            ///< What it did to the slot.
    /// The bytes of the operand that touched the slot, which may reach beyond it. Nothing if the
    /// registers no longer tell, and for a `repeat`.
    std::optional<Range> touched;
    /// Are there bytes in `touched` that it may have left alone, as a masked store does?
    bool sparse = false;
    Patch before;  ///< What the memory held, for a load or an exchange.
    Patch after;   ///< What it left there.
    Update update;
    std::optional<Repeat> repeat;
    /// Did it jump? Then unwind from `instruction`, with this stack pointer, and not from the trap.
    std::optional<Address> sp_before_jump;
    /// Did it trap without touching the slot? Some processors do, for a cache flush or for bytes that a
    /// mask leaves out. That is no hit.
    bool spurious = false;
    /// Is it a load-exclusive or a store-exclusive? Its trap has made the store fail, unless the tracer ran
    /// the pair as one `StepPlan`.
    bool exclusive = false;
};

/// What the instruction that a thread is about to run will do to memory.
struct Preview {
    struct Operand {
        Range range;  ///< For a repeated instruction, all that is left to do.
        Access access = Access::read;
        bool sparse = false;  ///< It may leave some of `range` alone.
    };

    /// How to emulate it. After that, give the thread `registers_after`.
    enum class Kind : std::uint8_t {
        other,  ///< It cannot be emulated: let it run.
        store,  ///< Write the known bytes of `stored`.
        fill,   ///< Write the `element_size` bytes of `stored` to each element of `operands[0]`.
        copy,   ///< Copy `operands[1]` to `operands[0]`, as if element by element: they may overlap.
    };

    std::size_t length = 0;
    std::shared_ptr<const std::string> text;
    std::array<Operand, 2> operands;
    std::size_t operand_count = 0;
    /// False if it may also touch memory that the registers do not locate, as a gather does.
    bool complete = true;
    bool atomic = false;  ///< Only an atomic operation compiles to it.
    /// A single step would change what it does or show to the program, or it enters the kernel.
    bool resists_step = false;
    Kind kind = Kind::other;
    Patch stored;
    /// On arm64, for a `store` that moves its base: the register's number and its new value.
    std::optional<std::pair<int, Address>> moved_base;

    /// For a repeated string instruction: the elements left, their size, and the order in which they come.
    bool repeats = false;
    std::uint64_t count = 0;
    std::size_t element_size = 1;
    bool downwards = false;

    /// The registers once a `store` is done, or the first `elements` (at most `count`) of a `fill` or `copy`.
    Registers registers_after(Registers registers, std::uint64_t elements = 0) const noexcept;
};

/// Decodes the code of one address space, and remembers its answers.
class Decoder {
public:
    explicit Decoder(Code& code);
    ~Decoder();

    /// Which instruction made `slot` trap, with `registers`? `memory` has the thread's stack and, where
    /// the engine read them, the watched bytes; `vectors` may be empty. Returns false, rather than a guess,
    /// if no instruction is confirmed. Allocates nothing for a trap address that it has seen before.
    bool explain(const Registers& registers, const Slot& slot, Memory& memory, VectorState vectors,
                 Effect& effect);

    /// Looks at the instruction at `registers.ip()`, which has not run yet, as after a page fault.
    /// `vectors` may be empty. Returns false if there is no valid instruction there.
    bool preview(const Registers& registers, VectorState vectors, Preview& preview);

    /// The text of the instruction that starts at `address`; null if there is none.
    std::shared_ptr<const std::string> text_at(Address address);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline::arch
