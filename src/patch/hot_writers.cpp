// The part of the `Patcher` that learns from the traps of debug registers.
#include "os/clock.hpp"
#include "patch/process_state.hpp"

namespace trapline::patch {

void Patcher::deliver(std::uint64_t time_ns) {
    for (const auto& [pid, patches] : with_logs_) {
        control::Process* process =
            patches->has_entries() ? context_.controller.processes().find(pid) : nullptr;
        if (process != nullptr) logged_writes_ += patches->deliver(*process, time_ns);
    }
}

void Patcher::finish_writes() {
    for (const auto& [pid, patches] : with_logs_)
        if (!patches->are_undone() && context_.controller.processes().find(pid) != nullptr)
            patches->finish_writes();
}

const capture::Event* Patcher::on_trap(control::Process& process, const capture::Event& event) {
    constexpr std::uint64_t longest_lag_ns = 3 * os::millisecond;
    State& state = process.state<State>();
    const auto& access = std::get<capture::MemoryAccess>(event.what);
    const capture::Event* seen = &event;
    ++traps_;
    // The ptrace engine tells of a thread's new name in no other way.
    if (const auto thread = process.threads.find(event.tid);
        access.stopped && thread != process.threads.end())
        thread->second.comm = access.comm;
    const arch::Trampoline* trampoline = state.trampoline_at(access.registers.ip());
    const auto* copy =
        trampoline != nullptr ? trampoline->copy_at(access.registers.ip(), &Range::end) : nullptr;
    if (trampoline != nullptr && !access.kernel) {
        // Otherwise the trampoline has used a watched part of the stack.
        if (copy == nullptr) return nullptr;
        translated_ = event;
        std::get<capture::MemoryAccess>(translated_.what).registers.set_ip(copy->original.end);
        seen = &translated_;
    }
    const bool is_patched = copy != nullptr && copy->original == trampoline->site &&
                            trampoline->kind == arch::Trampoline::Kind::write;
    state.has_trapped_in_trampoline |= is_patched;
    if (access.kernel || !may_patch(process)) return seen;
    const std::uint64_t count = ++state.traps[access.registers.ip()];
    // While we are busy, as with the debug information of a new writer, the program would only pile up traps.
    if (!access.stopped && (count == 1 || os::now_ns() > event.time_ns + longest_lag_ns))
        context_.controller.tracer().hold(process.pid);
    if (is_patched || count >= threshold(state)) examine_writer(process, *seen, copy != nullptr);
    return seen;
}

void Patcher::examine_writer(control::Process& process, const capture::Event& event,
                             bool is_from_trampoline) {
    State& state = process.state<State>();
    const auto& access = std::get<capture::MemoryAccess>(event.what);
    trap_memory_.show(access, access.slot(), process.memory);
    const arch::Slot slot{{access.slot().address, arch::word_around(access.slot().address).end},
                          Access::read_write};
    if (access.timing != capture::Timing::after ||
        !process.decoder.explain(access.registers, slot, trap_memory_, access.vectors, effect_) ||
        !writes(effect_.access) || !effect_.touched || effect_.sp_before_jump)
        return;
    const Writer writer{
        {effect_.instruction, access.registers.ip()}, *effect_.touched, effect_.access, effect_.text};
    const Job job{writer.site.begin, arch::Trampoline::Kind::write, writer.operand.begin};
    if (!is_new(state, job)) return;

    const auto unwind = [&]() -> const debuginfo::RawStack& {
        arch::Registers registers = access.registers;
        registers.set_ip(writer.site.begin);
        context_.stacks.unwind(process.space, registers, access.stack,
                               access.stopped ? &process.memory : nullptr, walk_, false);
        // A walk that has ended at a bad return address says nothing of the stacks that have a good one
        // there.
        const Address last_cfa = walk_.frames.empty() ? 0 : walk_.frames.back().cfa;
        const bool was_read = access.stopped || last_cfa <= access.stack.address + access.stack.bytes.size();
        if (walk_.truncated && last_cfa != 0 && was_read) walk_.frames.emplace_back();
        return walk_;
    };
    if (Patches* patches = state.current(); patches != nullptr && patches->covers(writer)) {
        patches->admit(process, writer, event.tid, unwind);
        // Its library has been loaded afresh.
        state.is_outdated |=
            !is_from_trampoline && event.time_ns > patches->image().sites().at(writer.site.begin).since_ns;
        return;
    }
    try {
        if (!range_written(context_.view_of(process, event.tid).ranges, writer)) return;
    } catch (const Obstacle& obstacle) {
        return refuse(process, job, obstacle);
    }
    propose(process, job,
            [this, writer, thread = event.tid, walk = unwind()](const control::Paused& paused, Remote& remote,
                                                                Patches& patches) {
                if (!range_written(context_.view_of(paused.process(), {}).ranges, writer)) return;
                patches.add_writer(paused, remote, writer);
                patches.admit(paused.process(), writer, thread,
                              [&]() -> const debuginfo::RawStack& { return walk; });
            });
}

}  // namespace trapline::patch
