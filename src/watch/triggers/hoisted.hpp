// Making the watch of `--at FILE:LINE` in time for the accesses that the compiler has moved ahead of the
// line.
#pragma once

#include "debuginfo/lookup/line.hpp"
#include "debuginfo/unwind/unwinder.hpp"

namespace trapline::watch {

/// What a thread will have once it has run some instructions, as far as that can be worked out. As memory, it
/// lacks the bytes that those may write.
class Forecast final : public Memory {
public:
    /// The thread, with that stack, is at the first of `run`, which has no jump or call.
    Forecast(std::span<const arch::InstructionOutline> run, debuginfo::RawStack stack, Memory& memory);

    const debuginfo::RawStack& stack() const noexcept { return stack_; }
    std::size_t read_some(Address address, std::span<std::byte> into) override;

private:
    void step(const arch::InstructionOutline& instruction);
    std::optional<std::uint64_t> value_of(const arch::InstructionOutline::Sum& sum) const;

    debuginfo::RawStack stack_;
    Memory& memory_;
    std::vector<Range> written_;
};

/// Does the instruction make an access of that kind?
bool makes_access(const arch::InstructionOutline& instruction, Access access) noexcept;

/// Can its access be to `bytes`, in the call whose stack is given?
bool may_touch(const arch::InstructionOutline& instruction, Range bytes, const debuginfo::RawStack& stack);

}  // namespace trapline::watch
