#include "patch/patches.hpp"

#include <fmt/format.h>

#include "capture/pages/space_state.hpp"
#include "control/signal_hooks.hpp"

namespace trapline::patch {
namespace {

/// Has the thread's own instruction raised the signal at which it stands?
bool stands_at_fault(const trace::Tracee& thread) {
    const siginfo_t signal = thread.signal_info();
    return signal.si_code > 0 && signal.si_code <= SI_KERNEL &&
           (trace::synchronous_signals & trace::mask_of(signal.si_signo)) != 0;
}

}  // namespace

// Adding

arch::TrampolinePlan Patches::plan_for(control::Process& process, Address site,
                                       decltype(arch::TrampolinePlan::job) job) {
    arch::TrampolinePlan plan{site, std::span(code_).first(process.space.read_some(site, code_)),
                              std::move(job)};
    const auto draft = arch::make_trampoline(plan, site);
    if (!draft)
        throw Obstacle(std::holds_alternative<arch::WritePlan>(plan.job) ? "it is not a plain write"
                                                                         : "it cannot run in a trampoline");
    if (image_.sites().contains(site) && !image_.has(site, draft->kind))
        throw Obstacle("it is patched already, for another reason");
    const Range around{site, site + site_reach};
    // A copy of an instruction does not trap, and a thread that is moved back to one would trap twice.
    for (const auto& watched : context_.view_of(process, {}).ranges.in_registers())
        if (watched->place.range.overlaps(around))
            throw Obstacle("it is watched itself, or the code after it is");
    code_checker_.check(process, draft->site);
    return plan;
}

std::vector<arch::Registers> Patches::open(Remote& remote) {
    const trace::Tracer& tracer = context_.controller.tracer();
    if (!image_.is_open()) image_.open(remote);
    if (!parts_) parts_.emplace(image_.shared(), context_.settings);
    std::vector<arch::Registers> threads;
    for (const Tid thread : tracer.threads(pid_)) {
        threads.push_back(tracer.registers(thread).value_or(arch::Registers()));
        parts_->threads.add_thread(thread, threads.back().thread_pointer);
    }
    review_threads();
    return threads;
}

void Patches::add_writer(const control::Paused& paused, Remote& remote, const Writer& writer) {
    control::Process& process = paused.process();
    const resolve::ProcessView view = context_.view_of(process, {});
    const auto watched = range_written(view.ranges, writer);
    arch::TrampolinePlan plan = plan_for(process, writer.site.begin,
                                         arch::WritePlan{.tests_changes = context_.settings.changes_only,
                                                         .tests_intervals = context_.settings.has_condition});
    const Address page = writer.operand.begin & ~(os::page_size() - 1);
    if (std::ranges::count(image_.aliased_pages(), page, &Range::begin) == 0)
        check_page(pid_, page, open(remote));
    const arch::PageAlias& alias = image_.alias(remote, page);
    watches_ = watches_on_pages(view.ranges);
    const bool has_condition = view.expressions != nullptr && view.expressions->condition;
    std::get<arch::WritePlan>(plan.job).targets =
        parts_->catalogue.add(writer, watched, has_condition ? &*view.expressions->condition : nullptr, alias,
                              unwatched_byte_near(view.ranges, writer.operand.begin));
    if (!image_.sites().contains(plan.site)) image_.patch(remote, paused, plan);
}

void Patches::add_hooks(const control::Paused& paused, Remote& remote, Address site,
                        const std::vector<arch::Hook>& hooks) {
    control::Process& process = paused.process();
    const arch::TrampolinePlan plan = plan_for(process, site, arch::HookPlan{hooks});
    if (image_.sites().contains(site)) return;
    if (control::SignalHooks signals; !std::ranges::all_of(hooks, &arch::Hook::is_return) &&
                                      signals.find(process.space) && signals.contains(site))
        throw Obstacle("trapline may need a breakpoint of its own there");
    if (!hooks_) {
        open(remote);
        hooks_ = std::make_unique<Hooks>(context_, image_, parts_->threads, parts_->trees);
    }
    hooks_->add(paused, remote, plan, hooks);
}

void Patches::add_neighbour(const control::Paused& paused, Remote& remote, Address site,
                            const std::function<void()>& take_keys) {
    arch::TrampolinePlan plan = plan_for(paused.process(), site, arch::NeighbourPlan());
    if (image_.sites().contains(site)) return;
    take_keys();
    if (!parts_) open(remote);
    plan.job = arch::NeighbourPlan{parts_->neighbours.address()};
    image_.patch(remote, paused, plan);
    uses_keys_ = true;
}

bool Patches::covers(const Writer& writer) const {
    return image_.has(writer.site.begin, arch::Trampoline::Kind::write) && parts_->catalogue.knows(writer);
}

void Patches::admit(control::Process& process, const Writer& writer, Tid thread,
                    const std::function<const debuginfo::RawStack&()>& unwind) {
    if (arch::ThreadLog* log = parts_->threads.provide(thread, process.memory))
        parts_->writes.rings().give(thread, log->writes);
    if (context_.settings.needs_trap || parts_->catalogue.takes_every_stack(writer)) return;
    if (const auto stack = needed_part(unwind(), context_.settings.depth, process.space, context_.stacks))
        parts_->catalogue.add_stack(writer, *stack, process.space);
}

std::vector<resolve::WatchedRange::Id> Patches::watches_on_pages(const resolve::RangeSet& ranges) const {
    std::vector<resolve::WatchedRange::Id> ids;
    const std::vector<Range> pages = image_.aliased_pages();
    for (const auto& watched : ranges.in_registers())
        if (std::ranges::any_of(pages, [&](Range page) { return page.overlaps(watched->place.range); }))
            ids.push_back(watched->id);
    return ids;
}

/// Once a library has gone, its return addresses may mean other frames.
bool Patches::are_outdated(control::Process& process) {
    if (std::exchange(layout_, process.space.layout()) != process.space.layout()) {
        const auto before = std::exchange(modules_, process.space.modules());
        const auto has_gone = [&](const auto& each) { return std::ranges::count(modules_, each) == 0; };
        if (std::ranges::any_of(before, has_gone)) return true;
    }
    const capture::SpaceState* pages = capture::SpaceState::of(&process);
    const resolve::RangeSet& ranges = context_.view_of(process, {}).ranges;
    const auto is_patched = [&](const auto& watched) {
        return watched->access == Access::execute && image_.site_using(watched->place.range.begin);
    };
    return (uses_keys_ && (pages == nullptr || !pages->has_keys())) || watches_on_pages(ranges) != watches_ ||
           std::ranges::any_of(ranges.in_registers(), is_patched);
}

/// A thread that has passed a test of the old ranges must make it again.
void Patches::update_ranges(control::Process& process, std::vector<Range> neighbours) {
    const bool hooks_change = hooks_ && hooks_->prepare_ranges(process);
    if (!parts_ || !(parts_->neighbours.prepare(std::move(neighbours)) || hooks_change)) return;
    move_out_if([](const arch::Trampoline& trampoline, Address ip) {
        return trampoline.kind != arch::Trampoline::Kind::write && trampoline.step_at(ip).has_frame;
    });
    parts_->neighbours.commit();
    if (hooks_) hooks_->commit_ranges();
}

// Threads

void Patches::add_thread(Tid thread, Address thread_pointer) {
    if (parts_) parts_->threads.add_thread(thread, thread_pointer);
    review_threads();
}

void Patches::remove_thread(Tid thread) {
    if (!parts_) return;
    parts_->writes.rings().take_back(thread);
    if (hooks_) hooks_->reader().rings().take_back(thread);
    parts_->threads.remove_thread(thread);
    review_threads();
}

void Patches::review_threads() {
    if (parts_ && !are_undone_) parts_->threads.review(context_.controller.tracer().sharers(pid_).size() > 1);
}

/// They are of a place that the thread has been moved away from. It will come to the same again.
void Patches::drop_waiting_stops(Tid thread, bool is_at_stop_code) {
    trace::Tracer& tracer = context_.controller.tracer();
    if (is_at_stop_code) tracer.next_waiting(trace::Stop::Kind::breakpoint, thread);
    tracer.next_waiting(trace::Stop::Kind::fault, thread);
    tracer.userfaults().take(pid_, {trace::Userfault::Kind::instruction}, thread);
}

Patches::Moved Patches::move_out(Tid thread, Address* site) {
    trace::Tracer& tracer = context_.controller.tracer();
    const trace::Tracee* tracee = tracer.stopped(thread);
    // Of a thread that cannot be stopped, the kernel tells only whether it is in a system call.
    if (tracee == nullptr)
        return os::read_file(os::proc_path(thread.value, "syscall")).value_or("").starts_with("-1")
                   ? Moved::stuck
                   : Moved::no;
    arch::Registers registers = tracee->registers();
    const bool is_at_stop_code = hooks_ && hooks_->stop_code() != 0 && registers.ip() == hooks_->stop_code();
    if (is_at_stop_code) registers = arch::after_stop_code(registers);
    const arch::Trampoline* trampoline = image_.trampoline_at(registers.ip());
    if (trampoline == nullptr) return Moved::no;
    if (site != nullptr) *site = trampoline->site.begin;

    os::LiveMemory stack(thread.value);
    const auto exit =
        arch::exit_from(*trampoline, registers, stack, [&] { return image_.keeps_aliases(pid_); });
    if (!exit || (!exit->is_after && tracee->has_unreported_trap())) return Moved::stuck;
    if (exit->owes_entry && trampoline->kind == arch::Trampoline::Kind::hook)
        hooks_->reader().rings().complete_entry(thread);
    else if (exit->owes_entry)
        parts_->writes.rings().complete_entry(thread);
    if (trampoline->kind == arch::Trampoline::Kind::neighbour) tracer.keys().set_rights_again(thread);
    tracer.set_registers(thread, exit->registers);
    drop_waiting_stops(thread, is_at_stop_code);
    const int signal = tracer.signal_to_deliver(thread);
    const bool may_have_faulted =
        !exit->is_after ||
        (signal != SIGTRAP && trampoline->copy_at(registers.ip(), &Range::begin) != nullptr);
    if (signal == 0 || !may_have_faulted || !stands_at_fault(*tracee)) return Moved::out;
    tracer.signals().suppress(thread);
    return Moved::from_fault;
}

void Patches::move_out_if(const std::function<bool(const arch::Trampoline&, Address)>& must_leave) {
    trace::Tracer& tracer = context_.controller.tracer();
    tracer.hold(pid_);
    for (const Pid sharer : tracer.sharers(pid_)) {
        for (const Tid thread : tracer.threads(sharer)) {
            const Address ip = tracer.registers(thread).value_or(arch::Registers()).ip();
            const arch::Trampoline* trampoline = image_.trampoline_at(ip);
            if (trampoline != nullptr && must_leave(*trampoline, ip)) move_out(thread);
        }
    }
}

void Patches::finish_writes() {
    move_out_if([](const arch::Trampoline& trampoline, Address ip) {
        return trampoline.kind == arch::Trampoline::Kind::write && trampoline.step_at(ip).has_frame;
    });
}

// Undoing

std::optional<std::string> Patches::undo_in(Pid user) {
    trace::Tracer& tracer = context_.controller.tracer();
    tracer.stop_all(user);
    bool is_in_use = false;
    for (const Pid sharer : tracer.sharers(user))
        for (const Tid thread : tracer.threads(sharer)) is_in_use |= move_out(thread) == Moved::stuck;
    if (!tracer.injector().usable_thread(user)) return {};
    if (hooks_) context_.controller.remove_copied_breakpoint(user, hooks_->stop_code());
    try {
        Remote remote(tracer, user);
        if (remote.is_confined()) {
            image_.restore_code(remote);
            return "the patched pages as shared memory, which its later forks would share: its seccomp "
                   "filter "
                   "might kill it for the calls that undo that";
        }
        image_.restore_pages(remote);
        image_.restore_code(remote);
        if (is_in_use) return "the trampolines, unused, since a thread could not be moved out of one";
        image_.unmap(remote);
    } catch (const Obstacle& obstacle) {
        if (tracer.injector().usable_thread(user))
            return fmt::format("some patches, since {}", obstacle.what());
    }
    return {};
}

std::optional<std::string> Patches::undo(Pid user) {
    are_undone_ = true;
    if (image_.is_open()) publish(image_.shared().control().is_off, 1);
    if (hooks_) hooks_->remove_breakpoint();
    auto left = undo_in(user);
    context_.controller.restore_breakpoints(user);
    return left;
}

bool Patches::has_damaged_log() const noexcept {
    return (parts_ && parts_->writes.rings().is_damaged()) ||
           (hooks_ && hooks_->reader().rings().is_damaged());
}

// Delivering

resolve::LoggedWrite Patches::logged(const Write& write) const {
    const Catalogue& catalogue = parts_->catalogue;
    const WatchedWord& word = catalogue.words()[catalogue.labels()[write.entry.label].word];
    return {word.watched, write.tid,          context_.clock.time_at(write.entry.ticks),
            word.address, write.entry.before, write.entry.after};
}

void Patches::deliver_hit(const resolve::ProcessView& view, const Write& write) {
    Catalogue::Origin& origin = parts_->catalogue.origin(write.entry.label);
    if (origin.writer == nullptr) return;
    if (origin.named.empty()) origin.named = context_.stacks.name(view.space, frames_of(origin.stack));
    const Writer& writer = *origin.writer;
    select::Repeats repeats = write.repeats;
    repeats.has_whole_stack = origin.stack.is_whole;
    context_.hits.add_logged(view, logged(write),
                             {writer.site.begin, writer.text.get(), writer.operand, writer.access,
                              write.entry.cpu, origin.named, origin.stack.is_truncated, repeats});
}

std::uint64_t Patches::deliver(control::Process& process, std::uint64_t time_ns) {
    const std::uint64_t ticks = context_.clock.ticks_at(time_ns);
    std::uint64_t count = 0;
    while (const Batch* batch = parts_->writes.read(ticks)) {
        // The program gains more by waiting for us than by filling its ring and then taking traps.
        if (parts_->writes.rings().is_behind()) context_.controller.tracer().hold(pid_);
        for (const Write& first : batch->firsts)
            context_.hits.before_logged(context_.view_of(process, first.tid), logged(first),
                                        batch->is_unbroken);
        std::optional<resolve::ProcessView> view;
        Tid viewer;
        for (const Write& hit : batch->hits) {
            if (std::exchange(viewer, hit.tid) != hit.tid) view.emplace(context_.view_of(process, hit.tid));
            deliver_hit(*view, hit);
        }
        for (const Write& last : batch->lasts) context_.hits.after_logged(logged(last));
        count += batch->size;
    }
    return count;
}

}  // namespace trapline::patch
