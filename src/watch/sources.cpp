#include "watch/sources.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "os/clock.hpp"
#include "trapline/error.hpp"

namespace trapline::watch {
namespace {

/// Marks a process whose threads are single-stepped through restartable sequences.
struct StepsSequences final : control::ProcessData {};

}  // namespace

Sources::Sources(const Request& request, control::Controller& controller, EventReader& reader,
                 run::RunLog& log)
    : request_(request),
      controller_(controller),
      reader_(reader),
      log_(log),
      pages_(controller, reader, std::bind_front(&Sources::announce_syscall_stops, this)) {}

Sources::~Sources() {
    trace::Tracer& tracer = controller_.tracer();
    for (const Pid pid : tracer.processes())
        for (const Tid tid : tracer.threads(pid)) {
            tracer.set_slots(tid, {});
            tracer.free_spare_registers(tid);
        }
}

Plan::Rules Sources::plan_rules() const noexcept {
    return {.one_owner = engine_stops(), .sample = request_.options.budget.has_value()};
}

control::Needs Sources::needs(control::Process& process) {
    auto* watches = process.data<WatchSet>();
    const bool pages = watches != nullptr && watches->plan().ranges().uses_pages();
    const bool slots = watches != nullptr && engine_stops();
    return {.lifecycle = pages || slots || (watches != nullptr && request_.options.patch),
            .traps = process.data<StepsSequences>() != nullptr,
            .syscalls = slots && reader_.compares_after_syscalls(),
            .slots = slots};
}

void Sources::commit(control::Process& process) {
    Plan& plan = WatchSet::of(process).plan();
    if (!plan.has_changes()) return;
    apply(process);
    reader_.read_new_values(process);
}

void Sources::apply(control::Process& process) {
    Plan& plan = WatchSet::of(process).plan();
    const Plan::Changes changes = plan.take_changes();
    if (changes.left_out_threads)
        log_.gap("registers-exhausted",
                 "for lack of debug registers, a local was watched only in its own thread");
    if (const auto* inherited = process.data<InheritedSlots>()) {
        if (!changes.all_threads) return;
        const auto slots = plan.slots(Tid(), WatchedRange::Role::data);
        for (const Tid thread : inherited->roots) engine().cover(thread, slots, capture::Reach::descendants);
        return;
    }
    if (changes.all_threads)
        for (const auto& [thread, state] : process.threads) cover(process, thread);
    else
        for (const Tid thread : changes.threads) cover(process, thread);
    if (!changes.pages.empty()) protect(process, changes.pages);
}

void Sources::protect(control::Process& process, const std::vector<Plan::Changes::Protection>& protections) {
    if (!request_.target.cpus.empty())
        throw Error(Error::Kind::unsupported,
                    "this watch needs page protection, which cannot be limited to some CPUs",
                    "leave out -C, watch no more than the debug registers hold, or sample with --budget");
    uses_pages_ = true;
    reserve_slots(process);
    const control::Paused paused = controller_.pause(process);
    paused.announce_protection();
    for (const auto& [range, access, added] : protections)
        added ? pages_.cover(paused, range, access)
              : capture::PageProtection::uncover(process, range, access);
}

void Sources::announce_syscall_stops(const std::string& cause, const std::string& remedy) {
    if (std::exchange(has_announced_stops_, true)) return;
    log_.notice(
        "pages-protected",
        fmt::format(
            "page protection stops the program twice at each system call, which can make a server 4 to 30 "
            "times slower, and the program would not survive a SIGKILL of process {}. That is because {}: {}",
            getpid(), cause, remedy));
}

/// Keeps breakpoints out of the debug registers that the plan needs.
void Sources::reserve_slots(control::Process& process) {
    const Plan& plan = WatchSet::of(process).plan();
    std::size_t taken = plan.slots_taken();
    if ((uses_pages_ || plan.ranges().uses_pages()) && pages_.reserve_register(process, taken)) ++taken;
    if (taken > controller_.tracer().event_breakpoints().reserved_slots(process.pid) &&
        !controller_.pause(process).reserve_slots(taken))
        log_.gap("breakpoint-refused",
                 "a breakpoint gave up its debug register, and could not be set otherwise");
}

void Sources::cover(control::Process& process, Tid thread) {
    const auto found = process.threads.find(thread);
    if (found == process.threads.end()) return;
    WatchSet& watches = WatchSet::of(process);
    const bool selected = found->second.selected;
    reserve_slots(process);
    if (selected)
        engine().cover(thread, watches.plan().slots(thread, WatchedRange::Role::data),
                       capture::Reach::thread);
    if (selected && engine_stops()) return;
    // A pointer's trap must stop the thread, so its debug registers are the tracer's.
    const auto pointers = watches.watches_pointers()
                              ? watches.plan().slots(thread, WatchedRange::Role::pointer)
                              : std::vector<arch::Slot>();
    controller_.require(process.pid, {.slots = !pointers.empty()});
    controller_.tracer().set_slots(thread, pointers);
}

void Sources::cover_inherited(control::Process& process) {
    Plan& plan = WatchSet::of(process).plan();
    plan.take_changes();
    if (!request_.target.whole_machine) reader_.find_shared_memory(process);
    InheritedSlots& inherited = *process.attach(std::make_shared<InheritedSlots>());
    if (request_.target.whole_machine) inherited.roots.push_back(capture::every_thread);
    for (const auto& [thread, state] : process.threads)
        if (state.selected) inherited.roots.push_back(thread);
    const auto slots = plan.slots(Tid(), WatchedRange::Role::data);
    for (const Tid thread : inherited.roots)
        if (!engine().cover(thread, slots, capture::Reach::descendants)) process.threads.erase(thread);
    inherited.since_ns = os::now_ns();
    reader_.set_template(process);
}

void Sources::uncover_inherited(control::Process& process) {
    for (const Tid thread : process.data<InheritedSlots>()->roots) engine().forget(thread);
    process.attach<InheritedSlots>(nullptr);
}

bool Sources::hand_over(std::unique_ptr<capture::Engine> next) {
    const std::vector<control::Process*> processes = watched_in(controller_.processes());
    reader_.catch_up();
    std::unique_ptr<capture::Engine> previous = reader_.exchange_engine(std::move(next));
    try {
        for (control::Process* process : processes) take_over(*process, *previous);
    } catch (const Error&) {
        reader_.exchange_engine(std::move(previous));
        for (control::Process* process : processes) {
            WatchSet::of(*process).plan().set_one_owner(true);
            for (const auto& [tid, thread] : process->threads) cover(*process, tid);
        }
        return false;
    }
    for (const control::Process* process : processes) controller_.review(process->pid);
    return true;
}

void Sources::take_over(control::Process& process, capture::Engine& previous) {
    if (!WatchSet::of(process).plan().set_one_owner(false))
        throw Error(Error::Kind::exhausted, "too few debug registers for pointers and data apart");
    for (const auto& [tid, thread] : process.threads) {
        previous.forget(tid);
        controller_.tracer().free_spare_registers(tid);
        engine().report_events_of(tid);
        cover(process, tid);
    }
    process.space.refresh();
    reader_.find_shared_memory(process);
}

void Sources::on_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    // One stop reports all the traps of an instruction, so its hit is complete. Only a `rep` instruction can
    // trap again at a later stop.
    if (engine_stops() && stop.kind == debug_trap) reader_.hits().close_finished_hits();
    if (stop.kind == debug_trap && controller_.tracer().sequences().is_inside(stop.tid))
        pass_critical_section(stop);
    const bool is_fork = stop.kind == born && stop.pid != stop.parent;
    if (!is_fork && stop.kind != exec && stop.kind != ended) return;
    control::Process* process = controller_.processes().find(is_fork ? stop.parent : stop.pid);
    if (process == nullptr || !process->followed) return;
    // Earlier traps need the process as it is, and a child starts with its parent's latest values.
    reader_.catch_up();
    if (is_fork && !stop.shares_memory) reader_.find_shared_memory(*process);
    if (stop.kind == ended) engine().forget(stop.tid);
    if (stop.kind == exec) forget_threads(*process);
}

/// The trap has stopped a thread inside a restartable sequence. We cannot hold other processes meanwhile.
void Sources::pass_critical_section(const trace::Stop& trap) {
    const auto is_shared = [&](const os::Mapping& mapping) {
        return mapping.shared && std::ranges::any_of(trap.fired, [&](const arch::Slot& slot) {
                   return slot.range.overlaps(mapping.range);
               });
    };
    if (std::ranges::none_of(os::mappings_of(trap.pid), is_shared)) {
        if (control::Process* process = controller_.processes().find(trap.pid))
            process->state<StepsSequences>();
        controller_.require(trap.pid, {.traps = true});
        controller_.tracer().sequences().take_over(trap.tid);
        return;
    }
    if (engine_stops()) engine().forget(trap.tid);
    controller_.tracer().set_slots(trap.tid, {});
    log_.gap("restartable-sequence",
             "a thread was watched no longer once it used watched shared memory in a "
             "restartable sequence, which no stop lets finish");
}

void Sources::forget_threads(const control::Process& process) {
    for (const auto& [tid, thread] : process.threads) engine().forget(tid);
}

void Sources::on_unfollow(control::Process& process) {
    if (process.data<WatchSet>() == nullptr) return;
    reader_.catch_up();
    cover_inherited(process);
    resolve::ValueTracker::read_unknown(WatchSet::of(process).plan().ranges(), process.memory);
}

void Sources::on_leave(control::Process& process, std::string_view hazard) {
    if (hazard.empty()) return;
    reader_.catch_up();
    forget_threads(process);
    log_.gap("process-left", fmt::format("process {} was not watched once it {}", process.pid.value, hazard));
}

}  // namespace trapline::watch
