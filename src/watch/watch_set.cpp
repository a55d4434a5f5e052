#include "watch/watch_set.hpp"

#include <fmt/format.h>

#include "arch/thread_state.hpp"
#include "base/text.hpp"
#include "debuginfo/variables/local_scope.hpp"
#include "os/proc.hpp"

namespace trapline::watch {
namespace {

bool is_thread_local(const Instance& instance) {
    return instance.thread != Tid() && !instance.call;
}

}  // namespace

std::shared_ptr<control::ProcessData> WatchSet::forked(control::Process& child, Tid creator) const {
    const auto copy = std::make_shared<WatchSet>(*this);
    const Tid only_thread = os::main_thread(child.pid);
    copy->process_ = &child;
    copy->plan_ = plan_.forked(creator, only_thread);
    for (auto& [id, instance] : copy->instances_) {
        if (instance.thread == creator && creator != Tid())
            instance.thread = only_thread;
        else if (instance.call)
            // The call does not go on in the child, whose next thread may get that stack.
            reporter_->gap("other-process",
                           "a thread made a child process, in which another thread's local was not watched");
    }
    return copy;
}

WatchedRange WatchSet::data_range(std::size_t watch, const expr::Place& place) {
    reporter_->placed(watch, place, arch::word_size(process_->space.abi()));
    return {.watch = watch, .place = place, .access = reporter_->request().specs[watch].access};
}

void WatchSet::add_found() {
    std::vector<WatchedRange> fixed;
    std::vector<std::size_t> moving;
    for (std::size_t watch = 0; watch < names_.specs.size(); ++watch) {
        const auto& spec = names_.specs[watch];
        if (!spec) continue;
        const bool is_local = !spec->needs().lives_in.empty();
        reporter_->set_unplaced_reason(watch, is_local && !spec->needs().pointers
                                                  ? "its function was not called"
                                                  : "the pointers on the way did not lead to it");
        if (!spec->needs().calls_left_out.empty()) reporter_->missed_calls(spec->needs().calls_left_out);
        if (is_local || !added_.insert(watch).second) continue;
        if (is_fixed(*spec))
            fixed.push_back(data_range(watch, spec->shape()));
        else
            moving.push_back(watch);
    }
    const std::vector<WatchedRange::Id> ids = plan_.add_all(std::move(fixed));
    for (const WatchedRange::Id id : ids) {
        const WatchedRange& range = *plan_.find(id);
        instances_.emplace(++last_instance_,
                           Instance{.watch = range.watch, .spec = *names_.specs[range.watch], .data = id});
        reporter_->moved(range.watch, process_->pid, range.place.range.begin);
    }
    for (const std::size_t watch : moving) {
        const expr::Bound& spec = *names_.specs[watch];
        if (!spec.needs().thread_pointer) {
            add({watch, spec});
            continue;
        }
        for (const auto& [tid, thread] : process_->threads)
            if (thread.selected) add({watch, spec, tid});
    }
    for (const WatchedRange::Id id : ids) add_other_entries(plan_.find(id)->watch);
}

/// The copies of a function get the debug registers that the other watches leave.
void WatchSet::add_other_entries(std::size_t watch) {
    const expr::Bound& spec = *names_.specs[watch];
    expr::Place place = spec.shape();
    for (const Address entry : spec.needs().other_entries) {
        place.range = {entry, entry + 1};
        try {
            instances_.emplace(++last_instance_,
                               Instance{.watch = watch, .spec = spec, .data = add_range(watch, place)});
        } catch (const Error&) {
            return reporter_->missed_calls(
                fmt::format("{} has {} copies, and too few debug registers for all", printable(place.path),
                            spec.needs().other_entries.size() + 1));
        }
    }
}

void WatchSet::add_thread(Tid thread) {
    if (!process_->threads.at(thread).selected) return;
    for (const std::size_t watch : added_) {
        const expr::Bound& spec = *names_.specs[watch];
        if (spec.needs().thread_pointer) add({watch, spec, thread});
    }
}

Instance::Id WatchSet::add(Instance instance) {
    const Instance::Id id = ++last_instance_;
    instances_.emplace(id, std::move(instance));
    relocate(id);
    return id;
}

WatchedRange::Id WatchSet::add_range(std::size_t watch, const expr::Place& place, Tid owner,
                                     std::shared_ptr<const resolve::FunctionCall> call) {
    WatchedRange range = data_range(watch, place);
    range.owner = owner;
    range.call = std::move(call);
    return add_data(std::move(range));
}

WatchedRange::Id WatchSet::add_data(WatchedRange range) {
    const WatchedRange& added = plan_.add(std::move(range));
    if (added.call && added.call->scope && added.call->scope->is_shared())
        in_shared_slots_.push_back(added.id);
    return added.id;
}

std::vector<WatchedRange*> WatchSet::in_shared_slots() {
    std::erase_if(in_shared_slots_, [&](WatchedRange::Id id) { return plan_.find(id) == nullptr; });
    std::vector<WatchedRange*> ranges;
    for (const WatchedRange::Id id : in_shared_slots_) ranges.push_back(plan_.find(id));
    return ranges;
}

void WatchSet::remove(Instance::Id id) {
    auto node = instances_.extract(id);
    if (!node) return;
    remove_pointers(node.mapped());
    if (node.mapped().data != 0) set_data(node.mapped(), {});
}

void WatchSet::remove_if(const std::function<bool(const Instance&)>& test) {
    for (auto next = instances_.begin(); next != instances_.end();)
        if (const auto each = next++; test(each->second)) remove(each->first);
}

void WatchSet::remove_watch(std::size_t watch) {
    remove_if([&](const Instance& instance) { return instance.watch == watch; });
    added_.erase(watch);
}

void WatchSet::remove_absent_threads() {
    remove_if([&](const Instance& instance) {
        return instance.thread != Tid() && !process_->threads.contains(instance.thread);
    });
}

expr::Located WatchSet::locate(const Instance& instance) const {
    const auto thread = process_->threads.find(instance.thread);
    const Address thread_pointer = thread != process_->threads.end() ? thread->second.thread_pointer : 0;
    if (instance.spec.needs().thread_pointer && thread_pointer == 0) return {};
    expr::Located found = instance.spec.locate(
        {process_->memory, instance.frame.get(), thread_pointer, nullptr, instance.copy});
    // A pointer that is not set yet can hold anything.
    if (found.place && !arch::is_user_range(found.place->range)) found.place.reset();
    std::erase_if(found.pointers, [](Range range) { return !arch::is_user_range(range); });
    return found;
}

bool WatchSet::covers(const Instance& instance, const std::optional<expr::Place>& place) const {
    const WatchedRange* range = plan_.find(instance.data);
    return range != nullptr ? place && place->range == range->place.range : !place;
}

bool WatchSet::has_moved(Instance::Id id) const {
    const auto instance = instances_.find(id);
    if (instance == instances_.end() || is_fixed(instance->second.spec)) return false;
    const expr::Located found = locate(instance->second);
    return found.pointers != instance->second.pointers || !covers(instance->second, found.place);
}

std::vector<std::byte> WatchSet::read_pointers(const Instance& instance) const {
    std::vector<std::byte> bytes;
    for (const Range pointer : instance.pointers) {
        bytes.resize(bytes.size() + pointer.size());
        process_->memory.read_some(pointer.begin, std::span(bytes).last(pointer.size()));
    }
    return bytes;
}

void WatchSet::note_pointers(Instance::Id id) {
    if (const auto instance = instances_.find(id); instance != instances_.end())
        instance->second.pointer_bytes = read_pointers(instance->second);
}

bool WatchSet::has_unnoted_write(Instance::Id id) const {
    const auto instance = instances_.find(id);
    return instance != instances_.end() && instance->second.pointer_bytes != read_pointers(instance->second);
}

void WatchSet::relocate(Instance::Id id) {
    if (!instances_.contains(id)) return;
    Instance& instance = instances_.at(id);
    const expr::Located found = locate(instance);
    const bool stays = covers(instance, found.place);
    // What goes must free its registers for what comes.
    if (!stays) plan_.remove(std::exchange(instance.data, 0));
    if (found.pointers != instance.pointers) {
        remove_pointers(instance);
        instance.pointers = found.pointers;
        add_pointers(id, instance);
    }
    if (!stays) set_data(instance, found.place);
    note_pointers(id);
    if (WatchedRange* range = plan_.find(instance.data)) range->through = found.through;
}

void WatchSet::set_data(Instance& instance, const std::optional<expr::Place>& place) {
    plan_.remove(std::exchange(instance.data, 0));
    if (place) {
        WatchedRange range = data_range(instance.watch, *place);
        range.owner = instance.thread;
        range.owner_only = is_thread_local(instance);
        range.call = instance.call;
        instance.data = add_data(std::move(range));
    }
    if (!is_thread_local(instance) || instance.spec.needs().pointers)
        reporter_->moved(instance.watch, process_->pid,
                         place ? std::optional(place->range.begin) : std::nullopt);
}

void WatchSet::add_pointers(Instance::Id id, Instance& instance) {
    const bool reads = read_traps_ >= (instance.thread == Tid() ? ReadTraps::shared : ReadTraps::all);
    for (const Range pointer : instance.pointers) {
        const WatchedRange& range =
            plan_.add({.watch = instance.watch,
                       .role = WatchedRange::Role::pointer,
                       .place = {pointer, fmt::format("the pointer at {:#x}", pointer.begin)},
                       .access = reads ? Access::read_write : Access::write,
                       .owner = instance.thread,
                       .owner_only = is_thread_local(instance)});
        instance.pointer_ranges.push_back(range.id);
        pointers_[range.id] = id;
    }
}

void WatchSet::remove_pointers(Instance& instance) {
    for (const WatchedRange::Id range : std::exchange(instance.pointer_ranges, {})) {
        plan_.remove(range);
        pointers_.erase(range);
    }
}

std::set<Instance::Id> WatchSet::reached_through(Range bytes, Tid thread) const {
    std::set<Instance::Id> reached;
    if (pointers_.empty()) return reached;
    const auto consider = [&](const std::shared_ptr<WatchedRange>& range) {
        const auto pointer = pointers_.find(range->id);
        if (pointer != pointers_.end() && range->place.range.overlaps(bytes)) reached.insert(pointer->second);
    };
    plan_.ranges().for_each_in_registers(thread, consider);
    std::ranges::for_each(plan_.ranges().on_pages(bytes), consider);
    return reached;
}

void WatchSet::mark_all_pointers() {
    for (const auto& [range, instance] : pointers_) mark(instance);
}

void WatchSet::set_read_traps(ReadTraps which) {
    read_traps_ = which;
    for (auto& [id, instance] : instances_) {
        remove_pointers(instance);
        add_pointers(id, instance);
    }
}

}  // namespace trapline::watch
