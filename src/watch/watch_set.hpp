// The watches of one process, and the ranges of memory that each has now.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "control/process.hpp"
#include "watch/names.hpp"
#include "watch/plan.hpp"
#include "watch/reporter.hpp"

namespace trapline::watch {

/// One watch for one process, thread or call, which follows its SPEC as that moves.
struct Instance {
    using Id = std::uint64_t;

    std::size_t watch = 0;
    expr::Bound spec;
    Tid thread;  ///< Whose local or thread-local variable it starts from, if any.
    std::shared_ptr<const resolve::FunctionCall> call;
    std::shared_ptr<const debuginfo::RawStack> frame;  ///< The call's, as it was when the watch began.
    std::size_t copy = 0;                              ///< Which of the local's `lives_in`.

    WatchedRange::Id data = 0;
    std::vector<Range> pointers;           ///< The way to the data.
    std::vector<std::byte> pointer_bytes;  ///< What they held after the last write that trapped.
    std::vector<WatchedRange::Id> pointer_ranges;
};

/// Triggers add, move and remove its instances. That changes only its plan; `Sources` then makes the process
/// agree with the plan. A forked child starts with a copy.
class WatchSet final : public control::ProcessData {
public:
    WatchSet(control::Process& process, Names names, Plan::Rules rules, Reporter& reporter)
        : process_(&process), reporter_(&reporter), names_(std::move(names)), plan_(rules) {}

    /// For a process that is watched.
    static WatchSet& of(const control::Process& process) noexcept { return *process.data<WatchSet>(); }

    std::shared_ptr<ProcessData> forked(control::Process& child, Tid creator) const override;

    Names& names() noexcept { return names_; }
    Plan& plan() noexcept { return plan_; }
    const std::map<Instance::Id, Instance>& instances() const noexcept { return instances_; }

    /// Adds each global and thread-local watch whose name has been found since the last call.
    void add_found();
    /// Gives a new thread its own copies of the thread-local watches.
    void add_thread(Tid thread);
    Instance::Id add(Instance instance);
    /// Bytes that stay watched wherever the SPEC leads later.
    WatchedRange::Id add_range(std::size_t watch, const expr::Place& place, Tid owner = {},
                               std::shared_ptr<const resolve::FunctionCall> call = nullptr);
    /// The locals whose slot another variable has at times.
    std::vector<WatchedRange*> in_shared_slots();

    void remove(Instance::Id id);
    void remove_watch(std::size_t watch);
    /// Those of threads that the process does not have, as after a thread's end or a fork.
    void remove_absent_threads();

    /// Does its SPEC lead elsewhere now, or by another way? False for an instance that has been removed.
    bool has_moved(Instance::Id id) const;
    void relocate(Instance::Id id);

    /// Marks an instance that may have moved, until `take_marked`.
    void mark(Instance::Id id) { marked_.insert(id); }
    /// Marks the instances that are reached through a pointer in `bytes`, which `thread` has written.
    void mark_pointers_in(Range bytes, Tid thread) { marked_.merge(reached_through(bytes, thread)); }
    std::set<Instance::Id> reached_through(Range bytes, Tid thread) const;
    void mark_all_pointers();
    /// Call after a write to the instance's pointers has trapped. `has_unnoted_write` is then false until
    /// they change.
    void note_pointers(Instance::Id id);
    bool has_unnoted_write(Instance::Id id) const;
    std::set<Instance::Id> take_marked() noexcept { return std::exchange(marked_, {}); }

    bool watches_pointers() const noexcept { return !pointers_.empty(); }

    /// Which pointers trap on reads too. `shared` are those that do not start from one thread's variable.
    enum class ReadTraps { none, shared, all };
    ReadTraps read_traps() const noexcept { return read_traps_; }
    void set_read_traps(ReadTraps which);

private:
    expr::Located locate(const Instance& instance) const;
    bool covers(const Instance& instance, const std::optional<expr::Place>& place) const;
    WatchedRange data_range(std::size_t watch, const expr::Place& place);
    void add_other_entries(std::size_t watch);
    WatchedRange::Id add_data(WatchedRange range);
    void set_data(Instance& instance, const std::optional<expr::Place>& place);
    void add_pointers(Instance::Id id, Instance& instance);
    void remove_pointers(Instance& instance);
    std::vector<std::byte> read_pointers(const Instance& instance) const;
    void remove_if(const std::function<bool(const Instance&)>& test);

    control::Process* process_;
    Reporter* reporter_;
    Names names_;
    Plan plan_;
    std::set<std::size_t> added_;  ///< The watches that `add_found` has given their instances.
    std::map<Instance::Id, Instance> instances_;
    Instance::Id last_instance_ = 0;
    /// Each range that holds a pointer, with the instance that is reached through it.
    std::map<WatchedRange::Id, Instance::Id> pointers_;
    std::set<Instance::Id> marked_;
    ReadTraps read_traps_ = ReadTraps::none;
    std::vector<WatchedRange::Id> in_shared_slots_;  ///< Some may have been removed since.
};

/// A program that has just been exec'd is in the table, and may never be watched.
inline std::vector<control::Process*> watched_in(const control::ProcessTable& processes) {
    std::vector<control::Process*> all = processes.all();
    std::erase_if(all, [](const control::Process* each) { return each->data<WatchSet>() == nullptr; });
    return all;
}

}  // namespace trapline::watch
