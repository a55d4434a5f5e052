// From a trap back to the instruction that raised it, and what that instruction did to memory.
#pragma once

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

/// Up to one instruction's worth of memory, of which each byte may be unknown.
struct Patch {
    static constexpr std::size_t capacity = 64;

    Address address = 0;
    std::uint64_t known = 0;  ///< Bit i: `bytes[i]` is the byte at `address + i`.
    std::array<std::byte, capacity> bytes;
};

/// The progress of a repeated string instruction, which may trap many times, and late.
struct Repeat {
    /// Where the operand that touched the slot has got to, and where it will end. Every trap of one
    /// execution has the same `limit`, and a `position` nearer to it.
    Address position = 0;
    Address limit = 0;
    std::size_t element_size = 1;
    bool downwards = false;
    /// For a store of one value, such as `rep stosb`: the element, little-endian.
    std::optional<std::uint64_t> fill;
};

/// An instruction that works out the new value from the old, such as `add`. Trivially copyable.
struct Update {
    std::uint8_t operation = 0;  ///< The decoder's own code; 0 for none.
    std::uint64_t operand = 0;
    std::uint64_t flags = 0;

    explicit operator bool() const noexcept { return operation != 0; }

    /// What it leaves in `size` bytes that held `old`. Nothing if that contradicts the flags that the
    /// instruction set, which shows that they held something else.
    std::optional<std::uint64_t> apply(std::uint64_t old, std::size_t size) const noexcept;
};

/// What one execution of one instruction did, as far as the registers after it show.
struct Effect {
    Address instruction = 0;
    std::shared_ptr<const std::string> text;  ///< In Intel syntax.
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
};

/// Decodes the code of one address space, and remembers its answers.
class Decoder {
public:
    explicit Decoder(Code& code);
    ~Decoder();

    /// Which instruction made `slot` trap, leaving `registers`? `memory` has the thread's stack and, where
    /// the engine read them, the watched bytes; `vectors` may be empty. Returns false, rather than a guess,
    /// if no instruction is confirmed. Allocates nothing for a trap address that it has seen before.
    bool explain(const Registers& registers, const Slot& slot, Memory& memory, VectorState vectors,
                 Effect& effect);

    /// The text of the instruction that starts at `address`; null if there is none.
    std::shared_ptr<const std::string> text_at(Address address);

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline::arch
