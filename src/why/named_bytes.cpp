#include "why/named_bytes.hpp"

#include <fmt/format.h>

#include <cstring>

#include "os/clock.hpp"
#include "os/proc.hpp"
#include "report/wording.hpp"

namespace trapline::why {

void learn_frames(expr::AddressNames& names, Program& program, Memory& memory,
                  const arch::Registers& registers, Address address) {
    constexpr std::size_t frames_searched = 3;
    const debuginfo::RawStack walk = program.stacks.unwind_stopped(program.space, memory, registers);
    std::size_t searched = 0;
    Address bottom = registers.sp() - arch::red_zone_size;
    for (std::size_t frame = 0; frame < walk.frames.size(); bottom = walk.frames[frame++].cfa)
        if (!program.is_library(walk.frames[frame].lookup_pc()) &&
            (++searched <= frames_searched || Range{bottom, walk.frames[frame].cfa}.contains(address)))
            names.add_frame(walk, frame, memory);
}

std::optional<OpenCall> owner_of(const Step& step, Address address) {
    if (address < step.registers.sp() - arch::red_zone_size) return {};
    Address pc = step.ip();
    for (const Call* call = step.call.get(); call != nullptr;
         pc = call->returns_to - 1, call = call->caller.get())
        if (address < call->cfa) return OpenCall{call, pc};
    return {};
}

NamedBytes::NamedBytes(Timeline& timeline, Program& program, const Position& position, Range bytes,
                       bool has_run, const GlobalPointers& globals)
    : names(program.space, program.stacks.name(program.space, position->frames()).front().source),
      place{bytes} {
    const Moment moment = position.moment().after(has_run ? 1 : 0);
    Rerun& rerun = timeline.visit(moment);
    control::Process& process = rerun.process();
    const Tid thread = rerun.execution().thread_of(moment.thread);
    const arch::Operation& operation = position->operation;
    if (!bytes.empty()) learn_frames(names, program, process.memory, position->registers, bytes.begin);
    for (const auto& [word, target] : globals) names.add_global_pointer(word, target);
    if (const auto named = bytes.empty() ? std::nullopt : names.at(bytes);
        named && named->range.size() <= 2 * sizeof value)
        place = *named;
    else if (named)
        place.path = named->path;

    std::vector<std::byte> now(place.range.size());
    now.resize(process.memory.read_some(place.range.begin, now));
    process.memory.read_some(
        bytes.begin,
        std::as_writable_bytes(std::span(&value, 1)).first(std::min(bytes.size(), sizeof value)));
    // A word with no type is more often a pointer than so large a number.
    const auto typed = [&](std::span<const std::byte> content) {
        const Value found = expr::value_of(place, content);
        const auto* number = std::get_if<std::uint64_t>(&found);
        return !place.type && number != nullptr && content.size() == sizeof(Address) ? Value(Pointer{*number})
                                                                                     : found;
    };
    const bool is_syscall = operation.flow == arch::Operation::Flow::syscall;
    hit = {.path = place.path,
           .address = place.range.begin,
           .size = place.range.size(),
           .access = has_run ? Access::write : Access::read,
           .new_value = typed(now),
           .time_ns = os::now_ns(),
           .pid = process.pid,
           .tid = thread,
           .comm = os::comm_of(thread),
           .kernel = is_syscall,
           .ip = position->ip()};
    if (const auto text = process.decoder.text_at(position->ip())) hit.instruction = *text;
    if (!has_run || !operation.store || now.size() != place.range.size()) return;
    const Range stored = operation.store->range;
    const Range changed = stored & place.range;
    if (changed.empty() || changed.end - stored.begin > position->overwritten.size()) return;
    std::memcpy(&now[changed.begin - place.range.begin], &position->overwritten[changed.begin - stored.begin],
                changed.size());
    hit.old_value = typed(now);
}

std::string count_bytes(std::uint64_t count) {
    return report::counted(count, "byte");
}

std::string describe_in_block(Address address, Address block, std::optional<std::uint64_t> size) {
    const std::string whole = size ? "a block of " + count_bytes(*size) : "a block";
    if (address < block) return fmt::format("{} before {}", count_bytes(block - address), whole);
    if (size && address == block + *size) return "just past " + whole;
    if (size && address > block + *size)
        return fmt::format("{} past {}", count_bytes(address - block - *size), whole);
    return fmt::format("offset {} of {}", report::grouped(address - block), whole);
}

std::string describe_code(Program& program, Address pc, bool with_line) {
    const debuginfo::RawFrame raw{pc};
    const Stack stack = program.stacks.name(program.space, {&raw, 1});
    const Frame& frame = stack[with_line ? 0 : stack.size() - 1];
    return report::function_of(frame) +
           (with_line && frame.line != 0 ? " at " + report::location_of(frame) : "");
}

}  // namespace trapline::why
