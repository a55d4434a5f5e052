#include "watch/triggers/triggers.hpp"

#include "capture/bpf/probes.hpp"
#include "control/targets.hpp"

namespace trapline::watch {
namespace {

bool is_followed_and_watched(const control::Process* process) noexcept {
    return process != nullptr && process->followed && process->data<WatchSet>() != nullptr;
}

}  // namespace

Triggers::Triggers(control::Controller& controller, Sources& sources, stacks::StackService& stacks,
                   Reporter& reporter, run::RunLog& log)
    : controller_(controller),
      sources_(sources),
      reporter_(reporter),
      log_(log),
      pointers_(controller, log),
      libraries_(reporter.request(), log),
      locals_(controller, stacks, log),
      at_until_(controller, stacks, reporter, log),
      blocks_(controller, stacks, reporter, log),
      shared_slots_(controller, stacks, log) {
    controller.tracer().event_breakpoints().use_probes(capture::make_probes(),
                                                       reporter.request().watches_reads());
}

control::Needs Triggers::needs(control::Process& process) {
    control::Needs all;
    if (process.data<WatchSet>() == nullptr) return all;
    for (Trigger* trigger : all_) all |= trigger->needs(process);
    return all;
}

bool Triggers::must_follow(control::Process& process) {
    const auto is_needed = [&] { return needs(process).lifecycle || sources_.needs(process).lifecycle; };
    if (!is_needed()) WatchSet::of(process).add_found();
    return is_needed();
}

void Triggers::start(control::Process& process) {
    if (!must_follow(process)) return controller_.unfollow(process);
    controller_.require(process.pid, sources_.needs(process));
    const control::Paused paused = controller_.pause(process);
    for (Trigger* trigger : all_) trigger->on_start(paused);
    on_names(paused);
    apply_changes();
    for (const auto& [tid, thread] : process.threads) sources_.cover(process, tid);
}

void Triggers::on_names(const control::Paused& paused) {
    for (Trigger* trigger : all_) trigger->on_names(paused);
    WatchSet::of(paused.process()).add_found();
    to_apply_.insert(paused.process().pid);
    controller_.review(paused.process().pid);
}

void Triggers::on_stop(const trace::Stop& stop) {
    control::Process* process = controller_.processes().find(stop.pid);
    if (!is_followed_and_watched(process)) return;
    to_apply_.insert(stop.pid);
    if (stop.kind == trace::Stop::Kind::debug_trap) pointers_.on_trap(*process, stop);
}

void Triggers::after_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    control::Process* process = controller_.processes().find(stop.pid);
    if (stop.kind == exec && process != nullptr && process->followed) {
        on_exec(*process);
    } else if (is_followed_and_watched(process)) {
        if (!process->borrows_memory && Libraries::have_changed(*process, stop)) {
            const control::Paused paused = controller_.pause(*process);
            libraries_.update_names(paused);
            on_names(paused);
        }
        for (Trigger* trigger : triggers_of(*process)) trigger->after_stop(*process, stop);
        if (stop.kind == ended && !process->borrows_memory) WatchSet::of(*process).remove_absent_threads();
        if (stop.kind == born) on_birth(*process, stop);
    }
    apply_changes();
}

void Triggers::on_birth(control::Process& process, const trace::Stop& stop) {
    WatchSet& watches = WatchSet::of(process);
    if (stop.pid == stop.parent) {
        watches.add_thread(stop.tid);
    } else {
        if (!process.borrows_memory) watches.remove_absent_threads();
        const control::Paused paused = controller_.pause(process);
        for (Trigger* trigger : triggers_of(process)) trigger->on_names(paused);
    }
    sources_.commit(process);
    sources_.cover(process, stop.tid);
}

void Triggers::on_exec(control::Process& process) {
    const Request& request = reporter_.request();
    if (!request.pending || !process.selects_any_thread()) {
        reporter_.execed(process.pid, process.threads.begin()->second.comm);
        return controller_.leave(process.pid);
    }
    if (!control::program_abi(process.pid)) {
        log_.gap("process-left", "a 32-bit program other than an i386 one was run, and not watched");
        return controller_.leave(process.pid);
    }
    process.update_modules();
    Names names;
    if (!names.look_up_in_program(request, process.space))
        names.loader = control::Loader::find(process.space);
    process.attach(std::make_shared<WatchSet>(process, std::move(names), sources_.plan_rules(), reporter_));
    start(process);
}

/// Relocating and committing can each pause a process, which brings in traps that may have changed more
/// pointers.
void Triggers::apply_changes() {
    while (!to_apply_.empty()) {
        control::Process* process =
            controller_.processes().find(to_apply_.extract(to_apply_.begin()).value());
        if (!is_followed_and_watched(process)) continue;
        pointers_.relocate_moved(*process);
        sources_.commit(*process);
        blocks_.on_plan(*process);
    }
}

void Triggers::sweep() {
    for (const Pid pid : controller_.tracer().processes()) {
        control::Process* process = controller_.processes().find(pid);
        if (!is_followed_and_watched(process) || process->borrows_memory) continue;
        for (Trigger* trigger : all_) trigger->sweep(*process);
        to_apply_.insert(pid);
    }
    apply_changes();
}

void Triggers::check_pointers() {
    for (control::Process* process : controller_.processes().all()) {
        if (!is_followed_and_watched(process)) continue;
        WatchSet::of(*process).mark_all_pointers();
        to_apply_.insert(process->pid);
    }
    apply_changes();
}

}  // namespace trapline::watch
