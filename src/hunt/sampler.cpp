#include "hunt/sampler.hpp"

#include "arch/footprint.hpp"
#include "os/clock.hpp"

namespace trapline::hunt {
namespace {

/// How much of a stack is kept, to find the variables that point to an address.
constexpr std::size_t kept_stack_size = 2048;
constexpr std::size_t most_kept_frames = 128;

struct SamplerState final : control::ProcessData {
    Program program;
    bool allows_traps = false;
};

/// What a repeated instruction touches next: a word, or the rest.
Range next_word_of(Range left, const arch::Preview& preview) {
    const std::uint64_t size = std::min<std::uint64_t>(left.size(), arch::slot_width);
    return preview.downwards ? Range{left.end - size, left.end} : Range{left.begin, left.begin + size};
}

}  // namespace

bool is_own_memory(const arch::Registers& registers, Range range) noexcept {
    constexpr std::uint64_t innermost = 64 << 10;
    const Address sp = registers.sp();
    // Thread libraries put a thread's own data just above its stack.
    const Range stack{sp - arch::red_zone_size, sp + std::min(registers.thread_pointer - sp, innermost)};
    return stack.overlaps(range) || arch::thread_control_block(registers.thread_pointer).overlaps(range);
}

Program Sampler::program(Pid pid) {
    control::Process& process = *processes_.find(pid);
    process.update_modules();
    // Earlier samples keep the program as it was.
    Program& latest = process.state<SamplerState>().program;
    if (!latest || latest->space.layout() != process.space.layout())
        latest = std::make_shared<control::Process>(process, pid);
    return latest;
}

Program Sampler::program_with(Pid pid, Address code) {
    control::Process& process = *processes_.find(pid);
    if (process.space.is_volatile(code) && process.space.other_code_at(code) == nullptr)
        process.invalidate_modules();
    return program(pid);
}

void Sampler::allow_traps(control::Process& process, bool allowed) {
    process.state<SamplerState>().allows_traps = allowed;
}

bool Sampler::may_trap(Pid pid) const {
    control::Process* process = processes_.find(pid);
    return process != nullptr && process->state<SamplerState>().allows_traps;
}

std::optional<Sampler::Position> Sampler::position_of(const Program& program, Tid tid) {
    const trace::Tracee* thread = tracer_.stopped(tid);
    const auto state = thread != nullptr ? thread->state() : std::nullopt;
    // A system call that has failed may be about to start again.
    if (!state || (state->syscall_number() >= 0 && state->syscall_result() < 0)) return {};
    Position position{.registers = state->registers(), .is_returning = state->syscall_number() >= 0};
    if (!program->decoder.preview(position.registers, {}, position.preview) || position.preview.resists_step)
        return {};
    return position;
}

std::optional<arch::Preview::Operand> Sampler::operand_of(const Program& program, const Position& position,
                                                          const Filter& wanted) {
    const arch::Preview& preview = position.preview;
    const std::size_t first = random(preview.operands.size());
    for (std::size_t i = 0; i < preview.operand_count; ++i) {
        arch::Preview::Operand operand = preview.operands[(first + i) % preview.operand_count];
        if (preview.repeats) operand.range = next_word_of(operand.range, preview);
        if (!operand.sparse && operand.range.size() <= arch::Patch::capacity &&
            arch::is_user_range(operand.range) && wanted(program, position.registers, preview, operand.range))
            return operand;
    }
    return {};
}

SampledAccess Sampler::sample_at(const Program& program, Tid tid, const Position& position,
                                 arch::Preview::Operand operand) {
    SampledAccess sampled{.program = program,
                          .tid = tid,
                          .time_ns = os::now_ns(),
                          .text = position.preview.text,
                          .range = operand.range,
                          .access = operand.access,
                          .atomic = position.preview.atomic,
                          .repeats = position.preview.repeats};
    add_stack(sampled, position.registers);
    return sampled;
}

void Sampler::add_stack(SampledAccess& sampled, const arch::Registers& registers) {
    sampled.registers = registers;
    Memory& memory = sampled.program->memory;
    const debuginfo::StackCopy stack = stacks::copy_stack(memory, registers, stack_buffer_);
    debuginfo::RawStack& unwound = sampled.unwound;
    stacks_.unwind(sampled.program->space, registers, stack, &memory, unwound, true);
    if (unwound.frames.size() > most_kept_frames) {
        unwound.frames.resize(most_kept_frames);
        unwound.registers.resize(most_kept_frames);
        unwound.truncated = true;
    }
    const auto kept = stack.bytes.first(std::min(stack.bytes.size(), kept_stack_size));
    sampled.stack_address = stack.address;
    sampled.stack.assign(kept.begin(), kept.end());
}

std::optional<Address> Sampler::locate(Pid pid, Tid tid, bool or_returning) {
    constexpr int remembered = 16;
    const auto registers = tracer_.registers(tid);
    const auto position = registers ? position_of(program_with(pid, registers->ip()), tid) : std::nullopt;
    if (!position || (position->is_returning && !or_returning)) return {};
    located_ = std::min(located_ + 1, remembered);
    share_repeating_ += ((position->preview.repeats ? 1 : 0) - share_repeating_) / located_;
    return position->registers.ip();
}

std::optional<SampledAccess> Sampler::pick(Pid pid, Tid tid, const Filter& wanted, int skipped) {
    const Program running = program(pid);
    for (int index = 0, previous = -1;; ++index) {
        const auto position = position_of(running, tid);
        if (!position) return {};
        if (const auto operand = operand_of(running, *position, wanted)) {
            if (index >= skipped) {
                // Each number of skipped instructions since the previous access leads to this one.
                SampledAccess sampled = sample_at(running, tid, *position, *operand);
                sampled.weight = 1.0 / (index - previous);
                return sampled;
            }
            previous = index;
        }
        if (index + 1 == window || !step(tid)) return {};
    }
}

std::vector<SampledAccess> Sampler::accesses_ahead(Pid pid, Tid tid, const Filter& wanted, int length) {
    const Program running = program(pid);
    std::vector<SampledAccess> samples;
    for (int index = 1; const auto position = position_of(running, tid); ++index) {
        if (const auto operand = operand_of(running, *position, wanted))
            samples.push_back(sample_at(running, tid, *position, *operand));
        if (index == length || !step(tid)) break;
    }
    return samples;
}

debuginfo::RawStack Sampler::unwind(Pid pid, Tid tid) {
    SampledAccess sampled{program(pid)};
    if (const auto registers = tracer_.registers(tid)) add_stack(sampled, *registers);
    return std::move(sampled.unwound);
}

std::vector<PendingAccess> Sampler::pending(const Program& program, const arch::Registers& registers,
                                            const MemoryFunction* callee, const Filter& wanted) {
    std::vector<PendingAccess> accesses;
    arch::Preview preview;
    if (!program->decoder.preview(registers, {}, preview) || preview.resists_step) return accesses;
    const auto add = [&](Range range, Access access) {
        if (!range.empty() && arch::is_user_range(range) && wanted(program, registers, preview, range))
            accesses.push_back({registers, preview.text, range, access, preview.repeats,
                                callee != nullptr ? callee->name : ""});
    };
    if (callee == nullptr) {
        for (const arch::Preview::Operand& operand : std::span(preview.operands).first(preview.operand_count))
            if (!operand.sparse)
                add(preview.repeats ? next_word_of(operand.range, preview) : operand.range, operand.access);
        return accesses;
    }
    const auto argument = [&](std::size_t index) {
        return registers.general.at(arch::argument_register(index, arch::Abi::native).value());
    };
    const std::uint64_t size = callee->has_size ? argument(2) : 1;
    if (callee->first) add({argument(0), argument(0) + size}, *callee->first);
    if (callee->second) add({argument(1), argument(1) + size}, *callee->second);
    return accesses;
}

SampledAccess Sampler::describe(const Program& program, Tid tid, const PendingAccess& pending) {
    SampledAccess sampled{.program = program,
                          .tid = tid,
                          .time_ns = os::now_ns(),
                          .text = pending.text,
                          .range = pending.range,
                          .access = pending.access,
                          .repeats = pending.repeats,
                          .callee = pending.callee};
    add_stack(sampled, pending.registers);
    return sampled;
}

bool Sampler::step(Tid tid) {
    // A stop must be handled while its thread still stands there.
    return tracer_.stepper().step(tid) && !tracer_.has_waiting();
}

bool Sampler::perform(const SampledAccess& sampled) {
    auto position = position_of(sampled.program, sampled.tid);
    if (!position || position->registers.ip() != sampled.ip()) return false;
    const Address next = sampled.ip() + position->preview.length;
    // A step does one element of a repeated instruction.
    const std::size_t steps = sampled.repeats ? sampled.range.size() / position->preview.element_size : 1;
    for (std::size_t i = 0; i < steps; ++i)
        if (!tracer_.stepper().step(sampled.tid)) return false;
    const auto state = trace::Tracee(sampled.tid).state();
    return state &&
           (state->registers().ip() == next || (sampled.repeats && state->registers().ip() == sampled.ip()));
}

std::optional<SampledAccess> Sampler::explain(const trace::Stop& stop, const arch::Slot& slot) {
    const Program running = program_with(stop.pid, stop.registers.ip());
    arch::Effect effect;
    if (!running->decoder.explain(stop.registers, slot, running->memory, {}, effect) || effect.spurious ||
        effect.sparse)
        return {};
    SampledAccess sampled{.program = running,
                          .tid = stop.tid,
                          .time_ns = stop.time_ns,
                          .text = effect.text,
                          .range = effect.touched.value_or(slot.range),
                          .access = effect.access};
    if (const auto& repeat = effect.repeat) {
        const Range done = repeat->downwards ? Range{repeat->position, slot.range.end}
                                             : Range{slot.range.begin, repeat->position};
        sampled.range = done & slot.range;
        sampled.repeats = true;
        sampled.finished = repeat->finished;
    }
    if (sampled.range.empty()) return {};

    arch::Registers before = stop.registers;
    before.set_ip(effect.instruction);
    arch::Preview preview;
    sampled.atomic = running->decoder.preview(before, {}, preview) && preview.atomic;
    // A load can overwrite its own address. It has touched all of the slot only if it is as wide.
    if (!effect.touched && !effect.repeat &&
        (preview.operand_count != 1 || preview.operands[0].range.size() < slot.range.size()))
        return {};
    if (effect.sp_before_jump) before.set_sp(*effect.sp_before_jump);
    add_stack(sampled, effect.sp_before_jump ? before : stop.registers);
    sampled.unwound.frames.front().pc = effect.instruction;
    return sampled;
}

arch::Slot Sampler::slot_within(Range range, Access access) {
    const Address word = (range.begin + random(range.size())) & ~Address{arch::slot_width - 1};
    return arch::slots_for(range & Range{word, word + arch::slot_width}, access).front();
}

}  // namespace trapline::hunt
