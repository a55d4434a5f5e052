#include "watch/event_reader.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <thread>

#include "capture/pages/touches.hpp"
#include "os/clock.hpp"
#include "os/proc.hpp"
#include "resolve/raw_traps.hpp"
#include "resolve/touched_ranges.hpp"
#include "watch/engine_choice.hpp"
#include "watch/patching.hpp"

namespace trapline::watch {
namespace {

/// So many have cost the program about a second, with nothing to show for it.
constexpr std::uint64_t noticeable_idle_faults = 20'000;

const resolve::RangeSet& ranges_of(const control::Process& process) {
    return WatchSet::of(process).plan().ranges();
}

/// For a child that stands before its first instruction. What a fork has copied is read, since it leaves out
/// the pages under MADV_WIPEONFORK.
void start_child(control::Process& child, bool shares_memory) {
    const resolve::RangeSet& ranges = ranges_of(child);
    if (shares_memory) return resolve::ValueTracker::share_with_parent(ranges);
    resolve::ValueTracker::separate_from_parent(ranges);
    resolve::ValueTracker::forget_private_memory(ranges);
    resolve::ValueTracker::read_unknown(ranges, child.memory);
}

/// A fork copies no page tables for a file's code, so the child faults on the instruction after its system
/// call. A child of vfork cannot: its parent has just been running there.
bool returns_from_fork(control::Process& process, const capture::PageFault& fault) {
    auto code = arch::syscall_instruction;
    return fault.where.address == fault.ip &&
           process.space.read_some(fault.ip - code.size(), code) == code.size() &&
           code == arch::syscall_instruction;
}

/// The parts of a process's memory that stay private for as long as its program runs, as of the last look.
struct PrivateMemory final : control::ProcessData {
    std::vector<Range> ranges;

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        return std::make_shared<PrivateMemory>(*this);
    }
    bool contains(Range range) const {
        return std::ranges::any_of(ranges, [&](Range each) { return each.contains(range); });
    }
};

}  // namespace

EventReader::EventReader(Engine kind, control::Controller& controller, stacks::StackService& stacks,
                         Reporter& reporter, run::RunLog& log)
    : request_(reporter.request()),
      controller_(controller),
      processes_(controller.processes()),
      engine_(open_engine(kind, request_, controller, *this)),
      reporter_(reporter),
      log_(log),
      settings_(request_.resolve_settings()),
      values_(settings_, [] { return os::now_ns(); }),
      hits_(settings_, values_, stacks, reporter),
      unseen_(settings_, values_, reporter,
              {[this] { return engine_->trap_count(); },
               [this](Pid pid, Address slot) {
                   const capture::TrapFilter* filter = engine_->trap_filter();
                   return filter != nullptr ? filter->last_word(pid, slot) : std::nullopt;
               }}),
      patcher_(request_.options.patch
                   ? std::make_unique<patch::Patcher>(
                         patch::Context{patch_settings(request_, processes_), controller, stacks, hits_,
                                        std::bind_front(&EventReader::view_of, this)},
                         log)
                   : nullptr),
      subscription_(controller.subscribe(*this)) {}

control::Process* EventReader::find_watched(Pid pid) const {
    control::Process* process = processes_.find(pid);
    return process != nullptr && process->data<WatchSet>() != nullptr ? process : nullptr;
}

resolve::ProcessView EventReader::view_of(control::Process& process, Tid thread) const {
    WatchSet& watches = WatchSet::of(process);
    const auto& expressions = watches.names().at_hit;
    const auto found = process.threads.find(thread);
    const bool is_known = found != process.threads.end();
    const capture::Abilities abilities = engine_->abilities();
    return {.pid = process.pid,
            .space = process.space,
            .decoder = process.decoder,
            .memory = process.memory,
            .ranges = watches.plan().ranges(),
            .expressions = expressions ? &*expressions : nullptr,
            .thread_name = is_known ? found->second.comm : std::string_view(),
            .thread_is_watched = !is_known || found->second.selected,
            .has_other_threads = process.threads.size() > 1,
            .has_unwatched_threads = !request_.target.threads.empty() && !process.selects_every_thread(),
            .sees_kernel = abilities.sees_kernel,
            .is_compared_after_syscalls = compares_after_syscalls(),
            .knows_of_vfork = abilities.reads_memory};
}

std::vector<resolve::ProcessView> EventReader::views() const {
    std::vector<resolve::ProcessView> all;
    for (control::Process* process : watched()) all.push_back(view_of(*process));
    return all;
}

void EventReader::read_new_values(control::Process& process) {
    const auto may_be_shared = [&](const auto& watched) {
        return watched->role == WatchedRange::Role::data && !watched->call &&
               !watched->value.knows_mapping() && !watched->value.range().empty() &&
               !process.state<PrivateMemory>().contains(watched->value.range());
    };
    // Reading /proc at every move of a pointer is dear. For one process it can wait until a fork, unless
    // values rest on the last one seen.
    const bool can_wait = process.followed && engine_->abilities().reads_memory && watched().size() == 1;
    if (!can_wait && std::ranges::any_of(ranges_of(process).in_registers(), may_be_shared))
        find_shared_memory(process);
    resolve::ValueTracker::read_unknown(ranges_of(process), process.memory);
}

void EventReader::find_shared_memory(control::Process& process) {
    if (process.data<WatchSet>() == nullptr || ranges_of(process).in_registers().empty()) return;
    const std::vector<os::Mapping> mappings = os::mappings_of(process.pid);
    std::vector<Range>& lasting = process.state<PrivateMemory>().ranges;
    lasting.clear();
    for (const os::Mapping& mapping : mappings)
        if (mapping.path == "[heap]" || mapping.path == "[stack]") lasting.push_back(mapping.range);
    note_mappings(process, mappings, false);
}

void EventReader::note_mappings(control::Process& process, std::span<const os::Mapping> mappings,
                                bool are_new) {
    // A page that `--patch` has aliased still belongs to this process alone.
    std::vector<os::Mapping> own(mappings.begin(), mappings.end());
    for (os::Mapping& mapping : own) mapping.shared &= !patch::SharedMemory::is_mapped_by(mapping);
    values_.note_mappings(ranges_of(process), own, are_new);
    // The engine's filter compares a value with what the same process last wrote.
    const auto is_shared = [](const auto& watched) { return watched->value.is_in_shared_mapping(); };
    capture::TrapFilter* filter = engine_->trap_filter();
    if (filter == nullptr || std::ranges::none_of(ranges_of(process).in_registers(), is_shared)) return;
    filter->set({});
    for (control::Process* each : watched())
        for (const auto& range : ranges_of(*each).in_registers()) range->filtered = false;
}

void EventReader::after_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    const bool is_child = stop.kind == born && stop.pid != stop.parent;
    if (!is_child && (stop.kind != syscall_exit || !compares_after_syscalls())) return;
    control::Process* process = find_watched(stop.pid);
    if (process == nullptr || !process->followed) return;
    is_child ? start_child(*process, stop.shares_memory) : compare_after_syscall(*process, stop.tid);
}

void EventReader::compare_after_syscall(control::Process& process, Tid thread) {
    if (!resolve::UnseenFinder::differs(view_of(process, thread))) return;
    // The difference may be the write of another thread or process, whose trap has yet to be reported.
    for (const control::Process* each : watched()) controller_.hold(each->pid);
    unseen_.settle(view_of(process, thread));
}

void EventReader::on_page_fault(control::Process& process, const capture::Event& event,
                                const capture::PageFault& fault) {
    const resolve::RangeSet& ranges = ranges_of(process);
    if (fault.in_parents_memory) resolve::ValueTracker::share_with_parent(ranges);
    if (fault.where.word) {
        // Under a budget, writes go unseen by design.
        if (!request_.options.budget && !request_.options.raw_traps)
            hits_.on_word(view_of(process, event.tid), event, fault.where);
    } else if (!fault.was_present) {
        if (returns_from_fork(process, fault)) resolve::ValueTracker::separate_from_parent(ranges);
        const Address page = fault.where.address & ~(os::page_size() - 1);
        resolve::ValueTracker::note_missing_page(ranges, {page, page + os::page_size()});
    }
}

void EventReader::read_values_again(control::Process& process) {
    values_.read_while_running(ranges_of(process), process.memory);
}

void EventReader::read_all_values_again() {
    for (control::Process* process : watched()) read_values_again(*process);
}

void EventReader::track_all_processes() {
    engine_->report_events_of(capture::every_thread);
    machine_.emplace().read_proc();
}

void EventReader::drain() {
    take_while_there_is_room();
    if (hits_.traps().has_stalled()) end_stall();
}

bool EventReader::take_while_there_is_room() {
    const bool stops = engine_->abilities().stops;
    while (stops || !(log_.is_full() || reporter_.has_enough()))
        if (!engine_->deliver_next()) return true;
    return false;
}

bool EventReader::try_to_catch_up() {
    engine_->sync();
    return take_while_there_is_room();
}

void EventReader::catch_up() {
    engine_->sync();
    while (engine_->deliver_next()) continue;
}

void EventReader::flush() {
    catch_up();
    hits_.flush();
}

void EventReader::skip_events_of(Pid pid) {
    skipped_ = pid;
    catch_up();
    skipped_.reset();
}

bool EventReader::is_skipped(const capture::Event& event) const {
    if (!skipped_) return false;
    const auto* born = std::get_if<capture::Born>(&event.what);
    const control::Process* process = find_watched(born != nullptr ? born->parent : event.pid);
    return process == nullptr || process->pid == *skipped_;
}

void EventReader::finish() {
    engine_->finish();
    // Nothing is armed any more, so we can wait for the host.
    hits_.keep_all();
    while (!reporter_.has_enough()) {
        log_.await_host();
        if (!engine_->deliver_next()) break;
    }
    hits_.flush();
    if (patcher_) patcher_->report();
    if (own_traps_ != 0)
        log_.notice("own-accesses",
                    fmt::format("{} access{} that the kernel made for trapline itself {} left out",
                                own_traps_, own_traps_ == 1 ? "" : "es", own_traps_ == 1 ? "is" : "are"));
    if (const capture::TrapFilter* filter = engine_->trap_filter();
        filter != nullptr && filter->doubtful_skips() != 0)
        log_.gap("concurrent-writes",
                 "threads wrote at the same time, and a write may have been filtered out by another's value");
}

void EventReader::end_stall() {
    log_.gap(
        "exclusive-access",
        "the program uses load-exclusive and store-exclusive on watched memory, which cannot succeed while "
        "this engine watches, so the watch was off for a moment each time; --engine ptrace misses none");
    // A budget turns the watch off by itself.
    const bool turns_off = !request_.options.budget;
    if (turns_off) {
        engine_->set_slots_off(true);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    hits_.traps().forget_stall(os::now_ns());
    if (turns_off) engine_->set_slots_off(false);
    read_all_values_again();
}

/// A watch must move before any thread can use the pointer that it follows.
bool EventReader::needs_threads_held(Pid pid) {
    const control::Process* process = find_watched(pid);
    return process != nullptr && WatchSet::of(*process).watches_pointers();
}

bool EventReader::holds_only_pointers(Pid pid, Tid thread, Range slot) {
    const control::Process* process = find_watched(pid);
    if (process == nullptr || !WatchSet::of(*process).watches_pointers()) return false;
    bool has_data = false;
    ranges_of(*process).for_each_in_registers(thread, [&](const auto& watched) {
        has_data |= watched->role == WatchedRange::Role::data && watched->place.range.overlaps(slot);
    });
    return !has_data;
}

void EventReader::on_event(const capture::Event& event) {
    if (is_skipped(event)) return;
    if (patcher_) patcher_->deliver(event.time_ns);
    if (const auto* access = std::get_if<capture::MemoryAccess>(&event.what)) {
        const auto* touched = std::get_if<capture::TouchedRanges>(&access->where);
        touched != nullptr ? on_touch(event, *touched) : on_trap(event);
        return;
    }
    if (machine_) machine_->update(event);
    if (std::holds_alternative<capture::Tick>(event.what))
        hits_.advance(event.time_ns);
    else if (const auto* dropped = std::get_if<capture::Dropped>(&event.what))
        on_drop(*dropped);
    else if (const auto* born = std::get_if<capture::Born>(&event.what))
        on_birth(event, *born);
    else if (control::Process* process = find_watched(event.pid))
        on_process_event(*process, event);
}

void EventReader::on_trap(const capture::Event& event) {
    ++traps_;
    const auto& access = std::get<capture::MemoryAccess>(event.what);
    if (machine_ && log_.is_ours(event.pid) && !machine_->is_in_interrupt(access)) {
        // Reporting our own accesses would be work that makes more of them.
        const Address slot = access.slot().address;
        if (!arch::is_kernel_address(slot)) return;
        ++own_traps_;
        resolve::ValueTracker::forget(ranges_of(*template_), {slot, arch::word_around(slot).end});
        return;
    }
    control::Process* process = processes_.find(event.pid);
    if (process == nullptr && template_) process = &add_unannounced(event);
    if (process == nullptr || process->data<WatchSet>() == nullptr) return;
    if (access.in_parents_memory) resolve::ValueTracker::share_with_parent(ranges_of(*process));
    const resolve::ProcessView view = view_of(*process, event.tid);
    if (request_.options.raw_traps) return resolve::report_raw_trap(hits_, view, event);
    const capture::Event* trap = patcher_ ? patcher_->on_trap(*process, event) : &event;
    if (trap == nullptr) return;
    hits_.on_access(view, *trap);
    if (access.repeats == 0) return;
    if (const auto hit = hits_.describe_repeats(view, *trap); hit && reporter_.count(*hit, access.repeats))
        counted_drops_ += access.repeats;
}

void EventReader::on_touch(const capture::Event& event, const capture::TouchedRanges& touched) {
    control::Process* process = find_watched(event.pid);
    const capture::Event* seen =
        process != nullptr && patcher_ ? patcher_->on_touch(*process, event) : &event;
    if (process == nullptr || seen == nullptr) return;
    if (resolve::ranges_touched(ranges_of(*process), event.tid, touched).empty()) {
        if (++idle_faults_ == noticeable_idle_faults)
            log_.notice(
                "slow",
                "the program is slowed by its accesses to other bytes on the watched pages, since each of "
                "them stops it; watch at most 32 bytes, or sample with --budget" +
                    hint_at_patching_neighbours(request_));
        return;
    }
    // Earlier hits come first, and a library may have been loaded since the last look. Those hits pass
    // through the patcher too.
    const capture::Event own = *seen;
    flush();
    for (const capture::TouchedRange& each : touched.ranges)
        WatchSet::of(*process).mark_pointers_in(each.range, event.tid);
    resolve::ProcessView view = view_of(*process, event.tid);
    const std::string comm = os::comm_of(event.tid);
    view.thread_name = comm;
    hits_.on_access(view, own);
}

void EventReader::on_unseen(Pid pid, Address address, std::span<const std::byte> before,
                            std::span<const std::byte> after) {
    const control::Process* process = find_watched(pid);
    if (process == nullptr) return;
    std::vector<capture::TouchedRange> changes;
    for (const Range run : capture::differences(before, after))
        changes.push_back(
            {{address + run.begin, address + run.end}, Access::write, before.subspan(run.begin, run.size())});
    const capture::TouchedRanges touched{changes};
    const std::array copy{stacks::SavedBytes{address, after}};
    stacks::SavedMemory memory(copy);
    for (const auto& watched : resolve::ranges_touched(ranges_of(*process), Tid(), touched)) {
        const auto part = resolve::part_touched(*watched, touched);
        if (!part || watched->role == WatchedRange::Role::pointer) continue;
        Hit values;
        resolve::set_touched_values(values, watched->place, part->range, touched, memory);
        reporter_.unseen({settings_.watches[watched->watch], values.path, values.old_value, values.new_value,
                          os::now_ns(), pid});
    }
}

void EventReader::on_birth(const capture::Event& event, const capture::Born& born) {
    const control::Process* parent = processes_.find(born.parent);
    const auto* inherited = parent != nullptr ? parent->data<InheritedSlots>() : nullptr;
    // A process that was forked before every thread had its slots has none, or turns up by a trap.
    if (inherited != nullptr && (event.pid == born.parent || event.time_ns > inherited->since_ns))
        processes_.on_birth(event.pid, event.tid, born.parent, born.creator);
}

void EventReader::on_process_event(control::Process& process, const capture::Event& event) {
    if (const auto* mapped = std::get_if<capture::Mapped>(&event.what)) {
        if ((mapped->mapping.protection & PROT_EXEC) != 0) process.space.add(mapped->mapping);
        note_mappings(process, {&mapped->mapping, 1}, true);
    } else if (const auto* fault = std::get_if<capture::PageFault>(&event.what)) {
        on_page_fault(process, event, *fault);
    } else if (const auto* renamed = std::get_if<capture::Renamed>(&event.what)) {
        const auto thread = process.threads.find(event.tid);
        if (thread != process.threads.end()) thread->second.comm = renamed->comm;
    } else if (process.data<InheritedSlots>() == nullptr) {
        // The controller learns of the rest from its stops.
    } else if (const auto* execed = std::get_if<capture::Execed>(&event.what)) {
        processes_.remove(event.pid);
        reporter_.execed(event.pid, execed->comm);
    } else {
        processes_.on_end(process, event.tid);
    }
}

void EventReader::on_drop(const capture::Dropped& dropped) {
    traps_ += dropped.traps;
    const std::uint64_t counted = std::min(counted_drops_, dropped.traps);
    counted_drops_ -= counted;
    reporter_.lost(dropped.traps - counted);
    if (dropped.traps != 0 && machine_) resolve::ValueTracker::forget(ranges_of(*template_));
    if (dropped.others != 0 && machine_) machine_->read_proc();
    for (control::Process* process : watched()) {
        // The perf engine's other events include the page faults, which tell of discarded memory.
        if (dropped.traps != 0 || !engine_->abilities().reads_memory)
            resolve::ValueTracker::forget(ranges_of(*process));
        if (dropped.others == 0) continue;
        process->space.refresh();
        if (!machine_) find_shared_memory(*process);
    }
}

control::Process& EventReader::add_unannounced(const capture::Event& event) {
    if (machine_) {
        control::Process& process = processes_.add(template_->fork(Tid(), event.pid));
        machine_->describe(process, event.tid);
        return process;
    }
    const auto parent_id = os::stat_field(os::main_thread(event.pid), 4);
    const control::Process* parent = parent_id ? processes_.find(static_cast<int>(*parent_id)) : nullptr;
    const bool by_parent = parent != nullptr && parent->data<InheritedSlots>() != nullptr;
    control::Process& process = processes_.add((by_parent ? *parent : *template_).fork(Tid(), event.pid));
    process.space.refresh();
    resolve::ValueTracker::forget_private_memory(ranges_of(process));
    find_shared_memory(process);
    process.list_threads();
    process.threads.try_emplace(event.tid);
    return process;
}

}  // namespace trapline::watch
