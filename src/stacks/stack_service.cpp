#include "stacks/stack_service.hpp"

#include <algorithm>
#include <array>

#include "stacks/saved_memory.hpp"

namespace trapline::stacks {
namespace {

/// The index of the outermost frame that a signal interrupted, if the walk broke off at it or after it.
/// Otherwise 0.
std::size_t frame_behind_handler(const debuginfo::RawStack& walk) {
    if (!walk.truncated) return 0;
    std::size_t index = walk.frames.size();
    while (index > 0 && walk.frames[--index].returns_here) continue;
    return index;
}

/// Spares a system call for each word of a deep stack.
class PageAtATime final : public Memory {
public:
    explicit PageAtATime(Memory& memory) noexcept : memory_(memory) {}

    std::size_t read_some(Address address, std::span<std::byte> into) override {
        const Address page = address - address % bytes_.size();
        if (page != page_.address) page_ = {page, std::span(bytes_).first(memory_.read_some(page, bytes_))};
        return SavedMemory({&page_, 1}, &memory_).read_some(address, into);
    }

private:
    Memory& memory_;
    std::array<std::byte, 4096> bytes_;
    SavedBytes page_;
};

}  // namespace

debuginfo::StackCopy copy_stack(Memory& memory, const arch::Registers& registers,
                                std::vector<std::byte>& buffer, std::size_t longest_copy) {
    buffer.resize(std::max(buffer.size(), longest_copy));
    const Address sp = registers.sp();
    // Thread libraries put a thread's own data just above its stack.
    const std::size_t wanted = std::min<std::size_t>(registers.thread_pointer - sp, longest_copy);
    const auto room = std::span(buffer).first(std::min(wanted + arch::red_zone_size, longest_copy));
    // The red zone may lie in a page that is not there yet, and so may the stack pointer after an overflow.
    for (const Address from : {sp - arch::red_zone_size, sp, (sp | 4095) + 1})
        if (const std::size_t count = memory.read_some(from, room)) return {from, room.first(count)};
    return {};
}

debuginfo::StackCopy copy_whole_stack(Memory& memory, Address sp, std::span<const os::Mapping> mappings,
                                      std::vector<std::byte>& buffer) {
    constexpr std::uint64_t longest_copy = 8 << 20;
    const Address begin = sp - std::min(sp, arch::red_zone_size);
    Range range{begin, begin + longest_copy};
    // The main stack may have grown below its mapping, and a new thread's may not be listed at all. The
    // copy ends at the first hole anyway.
    const auto mapping =
        std::ranges::upper_bound(mappings, sp, {}, [](auto& each) { return each.range.end; });
    if (mapping != mappings.end() && mapping->range.contains(sp)) range = range & mapping->range;
    buffer.resize(range.size());
    buffer.resize(memory.read_some(range.begin, buffer));
    return {range.begin, buffer};
}

void StackService::unwind(debuginfo::AddressSpace& space, const arch::Registers& registers,
                          debuginfo::StackCopy copy, Memory* stopped, debuginfo::RawStack& walk,
                          bool with_registers) {
    if (stopped == nullptr) return unwinder_.unwind(space, registers, copy, walk, with_registers);
    PageAtATime rest(*stopped);
    copy.beyond = &rest;
    unwinder_.unwind(space, registers, copy, walk, with_registers);
    if (frame_behind_handler(walk) != 0) {
        if (!with_registers) unwinder_.unwind(space, registers, copy, walk, true);
        unwind_other_stacks(space, walk, [&](const arch::Registers& frame) {
            debuginfo::StackCopy other = copy_stack(*stopped, frame, buffer_);
            other.beyond = &rest;
            return other;
        });
    }
    const auto is_on_stack = [&](Address address) {
        return frame_holding(walk, registers.sp(), address) != nullptr;
    };
    place_evaluations(python_.read(space, *stopped, is_on_stack), registers.sp(), walk);
}

debuginfo::RawStack StackService::unwind_stopped(debuginfo::AddressSpace& space, Memory& memory,
                                                 const arch::Registers& registers) {
    // One system call gets that much, and the unwinder reads on if it must.
    constexpr std::size_t first_copy = 2048;
    debuginfo::RawStack walk;
    unwind(space, registers, copy_stack(memory, registers, buffer_, first_copy), &memory, walk, true);
    return walk;
}

debuginfo::RawStack StackService::unwind_copies(debuginfo::AddressSpace& space,
                                                const debuginfo::FrameRegisters& innermost,
                                                const CopySource& source) {
    debuginfo::RawStack walk;
    unwinder_.unwind_from(space, innermost, source(innermost.registers), walk);
    unwind_other_stacks(space, walk, source);
    return walk;
}

/// The kernel has saved all the registers of a frame that a signal interrupted, so a walk can start afresh
/// there, on a copy of whichever stack that frame is on.
void StackService::unwind_other_stacks(debuginfo::AddressSpace& space, debuginfo::RawStack& walk,
                                       const CopySource& source) {
    // Signal frames that have been overwritten could lead round in a circle.
    constexpr int most_stacks = 8;
    debuginfo::RawStack rest;
    std::size_t start = 0;
    for (int count = 1; count < most_stacks && frame_behind_handler(walk) > start; ++count) {
        start = frame_behind_handler(walk);
        const debuginfo::FrameRegisters interrupted = walk.registers[start];
        unwinder_.unwind_from(space, interrupted, source(interrupted.registers), rest);
        if (start + rest.frames.size() < walk.frames.size()) return;
        walk.frames.resize(start);
        walk.registers.resize(start);
        walk.frames.insert(walk.frames.end(), rest.frames.begin(), rest.frames.end());
        walk.registers.insert(walk.registers.end(), rest.registers.begin(), rest.registers.end());
        walk.truncated = rest.truncated;
    }
}

}  // namespace trapline::stacks
