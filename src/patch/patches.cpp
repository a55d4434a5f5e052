#include "patch/patches.hpp"

#include <fmt/format.h>

#include <set>

#include "arch/displace.hpp"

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

void Patches::add(const control::Paused& paused, Remote& remote, const Writer& writer) {
    control::Process& process = paused.process();
    trace::Tracer& tracer = context_.controller.tracer();
    const resolve::ProcessView view = context_.view_of(process, {});
    const auto watched = range_written(view.ranges, writer);
    code_checker_.check(process, writer.site);
    std::array<std::byte, arch::longest_instruction> code{};
    arch::TrampolinePlan plan{.site = writer.site.begin,
                              .code = std::span(code).first(process.space.read_some(writer.site.begin, code)),
                              .tests_changes = context_.settings.changes_only,
                              .tests_intervals = context_.settings.has_condition};
    if (!arch::make_trampoline(plan, plan.site)) throw Obstacle("it is not a plain write");

    const Address page = writer.operand.begin & ~(os::page_size() - 1);
    if (std::ranges::count(image_.aliased_pages(), page, &Range::begin) == 0) {
        std::vector<arch::Registers> threads;
        for (const Tid thread : tracer.threads(pid_)) {
            threads.push_back(tracer.registers(thread).value_or(arch::Registers()));
            thread_pointers_[thread] = threads.back().thread_pointer;
        }
        check_page(pid_, page, threads);
    }
    if (!image_.is_open()) {
        image_.open(remote);
        reader_.emplace(image_.shared(), catalogue_.emplace(image_.shared()), context_.settings);
    }
    review_threads();
    const arch::PageAlias& alias = image_.alias(remote, page);
    watches_ = watches_on_pages(view.ranges);
    const bool has_condition = view.expressions != nullptr && view.expressions->condition;
    plan.targets = catalogue_->add(writer, watched, has_condition ? &*view.expressions->condition : nullptr,
                                   alias, unwatched_byte_near(view.ranges, writer.operand.begin));
    if (!image_.sites().contains(plan.site)) image_.patch(remote, paused, plan);
}

bool Patches::covers(const Writer& writer) const {
    return image_.sites().contains(writer.site.begin) && catalogue_->knows(writer);
}

void Patches::admit(control::Process& process, const Writer& writer, Tid thread,
                    const std::function<const debuginfo::RawStack&()>& unwind) {
    if (const auto pointer = thread_pointers_.find(thread);
        pointer != thread_pointers_.end() && !reader_->has_ring(thread) &&
        process.memory.try_read<Address>(pointer->second) == pointer->second)
        reader_->give_ring(thread, pointer->second);
    if (context_.settings.needs_trap || catalogue_->takes_every_stack(writer)) return;
    if (auto stack = needed_part(unwind(), context_.settings.depth, process.space, context_.stacks))
        catalogue_->add_stack(writer, std::move(*stack), process.space);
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
    return watches_on_pages(context_.view_of(process, {}).ranges) != watches_;
}

// Threads

void Patches::add_thread(Tid thread, Address thread_pointer) {
    thread_pointers_[thread] = thread_pointer;
    review_threads();
}

void Patches::remove_thread(Tid thread) {
    thread_pointers_.erase(thread);
    if (reader_) reader_->take_ring(thread);
    review_threads();
}

/// A child of vfork has its parent's thread pointer. So has, for a moment, a new thread that has been given
/// the stack of one whose end we have yet to hear of.
void Patches::review_threads() {
    if (!image_.is_open() || are_undone_) return;
    std::set<Address> distinct;
    for (const auto& [thread, pointer] : thread_pointers_) distinct.insert(pointer);
    const bool has_sharers = context_.controller.tracer().sharers(pid_).size() > 1;
    arch::PatchControl& control = image_.shared().control();
    publish(control.has_threads, thread_pointers_.size() > 1 || has_sharers);
    publish(control.is_off,
            has_sharers || distinct.size() != thread_pointers_.size() || distinct.contains(0));
}

Patches::Moved Patches::move_out(Tid thread, Address* site) {
    trace::Tracer& tracer = context_.controller.tracer();
    const trace::Tracee* tracee = tracer.stopped(thread);
    // Of a thread that cannot be stopped, the kernel tells only whether it is in a system call.
    if (tracee == nullptr)
        return os::read_file(os::proc_path(thread.value, "syscall")).value_or("").starts_with("-1")
                   ? Moved::stuck
                   : Moved::no;
    const arch::Registers registers = tracee->registers();
    const arch::Trampoline* trampoline = image_.trampoline_at(registers.ip());
    if (trampoline == nullptr) return Moved::no;
    if (site != nullptr) *site = trampoline->site.begin;

    os::LiveMemory stack(thread.value);
    const auto exit =
        arch::exit_from(*trampoline, registers, stack, [&] { return image_.keeps_aliases(pid_); });
    if (!exit || (!exit->has_written && tracee->has_unreported_trap())) return Moved::stuck;
    if (exit->owes_entry) reader_->complete_entry(thread);
    tracer.set_registers(thread, exit->registers);
    if (exit->has_written || !stands_at_fault(*tracee)) return Moved::out;
    tracer.signals().suppress(thread);
    return Moved::from_fault;
}

// Undoing

std::optional<std::string> Patches::undo_in(Pid user) {
    trace::Tracer& tracer = context_.controller.tracer();
    tracer.stop_all(user);
    bool is_in_use = false;
    for (const Pid sharer : tracer.sharers(user))
        for (const Tid thread : tracer.threads(sharer)) is_in_use |= move_out(thread) == Moved::stuck;
    if (!tracer.injector().usable_thread(user)) return {};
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
    return undo_in(user);
}

// Delivering

resolve::LoggedWrite Patches::logged(const Write& write) const {
    const WatchedWord& word = catalogue_->words()[catalogue_->labels()[write.entry.label].word];
    return {word.watched, write.tid,          context_.clock.time_at(write.entry.ticks),
            word.address, write.entry.before, write.entry.after};
}

void Patches::deliver_hit(const resolve::ProcessView& view, const Write& write) {
    Catalogue::Origin& origin = catalogue_->origin(write.entry.label);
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
    while (const Batch* batch = reader_->read(ticks)) {
        // The program gains more by waiting for us than by filling its ring and then taking traps.
        if (reader_->is_behind()) context_.controller.tracer().hold(pid_);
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
