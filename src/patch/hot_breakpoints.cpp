// The part of the `Patcher` that learns from the stops at breakpoints.
#include "patch/process_state.hpp"

namespace trapline::patch {
namespace {

void add_hook(std::vector<arch::Hook>& hooks, const arch::Hook& hook) {
    if (std::ranges::count(hooks, hook) == 0) hooks.push_back(hook);
}

/// Adds those of the breakpoint's owners. Returns false if an owner needs every arrival.
bool add_hooks_at(const control::Process& process, Address site, std::vector<arch::Hook>& hooks) {
    const auto found = process.breakpoints().find(site);
    if (found == process.breakpoints().end()) return true;
    for (const trace::BreakpointOptions& options : found->second) {
        if (!options.hook) return false;
        add_hook(hooks, *options.hook);
    }
    return true;
}

}  // namespace

/// The thread goes on at the trampoline's copy of the instruction, so that it is not tested again.
void Patcher::translate(trace::Stop& stop) {
    control::Process* process =
        stop.kind == trace::Stop::Kind::breakpoint ? context_.controller.processes().find(stop.pid) : nullptr;
    const State* state = process != nullptr ? process->data<State>() : nullptr;
    const Hooks* hooks =
        state != nullptr && !state->patches.empty() ? state->patches.back()->hooks() : nullptr;
    if (hooks == nullptr || stop.address != hooks->stop_code()) return;
    const arch::Registers inside = arch::after_stop_code(stop.registers);
    const arch::Trampoline* trampoline = state->trampoline_at(inside.ip());
    auto exit =
        trampoline != nullptr ? arch::exit_from(*trampoline, inside, process->memory, {}) : std::nullopt;
    if (!exit) return;
    stop.registers = exit->registers;
    stop.address = trampoline->site.begin;
    exit->registers.set_ip(trampoline->copies.front().place.begin);
    context_.controller.tracer().set_registers(stop.tid, exit->registers);
}

/// The owners have had the stop, and the thread has not run since.
void Patcher::examine_arrival(control::Process& process, Tid thread, const arch::Registers& registers) {
    State& state = process.state<State>();
    const Address site = registers.ip();
    Hooks* hooks = state.current() != nullptr ? state.current()->hooks() : nullptr;
    const std::vector<arch::Hook>* patched = hooks != nullptr ? hooks->at(site) : nullptr;
    if (patched == nullptr) {
        std::vector<arch::Hook> wanted;
        if (add_hooks_at(process, site, wanted) && !std::ranges::all_of(wanted, &arch::Hook::is_return) &&
            ++state.stops[site] >= threshold(state))
            propose_hooks(process, site, {});
    } else if (!process.breakpoints().contains(site) &&
               !std::ranges::any_of(*patched, &arch::Hook::is_return)) {
        state.is_outdated = true;
    } else {
        hooks->admit_thread(process, thread);
        if (std::ranges::any_of(*patched, &arch::Hook::needs_stack)) examine_call(process, registers);
    }
}

void Patcher::examine_call(control::Process& process, const arch::Registers& registers) {
    State& state = process.state<State>();
    Hooks& hooks = *state.current()->hooks();
    std::vector<arch::Hook> at_return;
    for (const arch::Hook& hook : *hooks.at(registers.ip()))
        if (hook.at_return) at_return.push_back(hook.for_return());
    const debuginfo::RawStack walk = context_.stacks.unwind_stopped(process.space, process.memory, registers);
    if (walk.frames.size() < 2) return;
    const Address returns_to = walk.frames[1].pc;
    const std::vector<arch::Hook>* patched = hooks.at(returns_to);
    const auto is_patched = [&](const arch::Hook& hook) {
        return patched != nullptr && std::ranges::count(*patched, hook) != 0;
    };
    if (std::ranges::all_of(at_return, is_patched))
        hooks.admit_stack(process, walk);
    else if (patched == nullptr && ++state.stops[returns_to] >= threshold(state))
        propose_hooks(process, returns_to, std::move(at_return));
}

/// With those of the owners that the breakpoint has when it is patched.
void Patcher::propose_hooks(control::Process& process, Address site, std::vector<arch::Hook> hooks) {
    const Job job{site, arch::Trampoline::Kind::hook};
    if (!is_new(process.state<State>(), job)) return;
    propose(process, job,
            [site, hooks = std::move(hooks)](const control::Paused& paused, Remote& remote,
                                             Patches& patches) mutable {
                if (add_hooks_at(paused.process(), site, hooks) && !hooks.empty())
                    patches.add_hooks(paused, remote, site, hooks);
            });
}

/// At once, in a process that has hooks. A uprobe in the meantime would be slow to close, and while one
/// closes no other can be placed.
void Patcher::patch_return_address(const control::Paused& paused, Address site, const arch::Hook& hook) {
    control::Process& process = paused.process();
    const State& state = process.state<State>();
    const Job job{site, arch::Trampoline::Kind::hook};
    std::vector<arch::Hook> at_entry, hooks{hook};
    if (!may_patch(process) || !is_new(state, job) || state.faulted.contains(site) ||
        state.arrivals.empty() || state.current()->hooks() == nullptr ||
        context_.controller.tracer().sharers(process.pid).size() > 1 || !add_hooks_at(process, site, hooks))
        return;
    // The entry's other owners are about to wait for the same return.
    if (!add_hooks_at(process, state.arrivals.back().second.ip(), at_entry)) return;
    for (const arch::Hook& each : at_entry)
        if (each.at_return) add_hook(hooks, each.for_return());
    if (auto remote = remote_for(process))
        carry_out(paused, *remote, job,
                  [&](const control::Paused& /*paused*/, Remote& through, Patches& patches) {
                      patches.add_hooks(paused, through, site, hooks);
                  });
}

/// The kernel tests their arrivals, so we cannot tell whether they are hot.
void Patcher::propose_filtered_breakpoints(control::Process& process) {
    const Patches* patches = process.state<State>().current();
    for (const auto& [site, owners] : process.breakpoints()) {
        std::vector<arch::Hook> hooks;
        if (!owners.front().precondition.empty() && add_hooks_at(process, site, hooks) &&
            (patches == nullptr || !patches->image().has(site, arch::Trampoline::Kind::hook)))
            propose_hooks(process, site, {});
    }
}

/// A child of vfork has its parent's patches, but logs nothing.
void Patcher::deliver_calls(control::Process& process) {
    const State* state = process.data<State>();
    if (state == nullptr || state->patches.empty() || state->patches.back()->pid() != process.pid) return;
    // The owner may undo them.
    const std::shared_ptr<Patches> patches = state->patches.back();
    if (Hooks* hooks = patches->hooks()) {
        hooks->deliver(process);
        logged_calls_ += hooks->reader().take_count();
    }
}

/// Once the patches are undone, only the owners' breakpoints can tell of the returns.
void Patcher::settle_calls(control::Process& process) {
    State& state = process.state<State>();
    if (state.patches.empty() || state.current() != nullptr || !std::exchange(state.has_open_calls, false))
        return;
    deliver_calls(process);
    if (Hooks* hooks = state.patches.back()->hooks())
        for (const auto& [tid, thread] : process.threads) hooks->hand_over_calls(process, tid);
}

}  // namespace trapline::patch
