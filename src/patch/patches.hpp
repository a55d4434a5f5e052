// The patches of one process, from the first until all are undone together.
#pragma once

#include <map>
#include <optional>

#include "control/controller.hpp"
#include "patch/clock.hpp"
#include "patch/image.hpp"
#include "patch/log_reader.hpp"
#include "patch/obstacles.hpp"
#include "resolve/hit_builder.hpp"

namespace trapline::patch {

/// What all the patches of a run use.
struct Context {
    Settings settings;
    control::Controller& controller;
    stacks::StackService& stacks;
    resolve::HitBuilder& hits;
    /// For a process that is watched, and one of its threads or `Tid()`.
    std::function<resolve::ProcessView(control::Process&, Tid)> view_of;
    TickClock clock;
};

class Patches {
public:
    explicit Patches(Context& context, Pid pid) : context_(context), pid_(pid) {}

    const Image& image() const noexcept { return image_; }

    /// Every thread must be stopped. Throws `Obstacle`.
    void add(const control::Paused& paused, Remote& remote, const Writer& writer);
    /// Has `add` succeeded for it, and does the jump still stand?
    bool covers(const Writer& writer) const;
    /// A write has trapped all the same: sees to it that the next with this thread and stack need not.
    void admit(control::Process& process, const Writer& writer, Tid thread,
               const std::function<const debuginfo::RawStack&()>& unwind);
    /// Were they made for other watches or libraries than the process has now?
    bool are_outdated(control::Process& process);

    void add_thread(Tid thread, Address thread_pointer);
    /// Its entries must have been delivered.
    void remove_thread(Tid thread);
    /// Turns the trampolines off for as long as they cannot tell the threads apart.
    void review_threads();

    enum class Moved {
        no,  ///< The thread was in no trampoline.
        out,
        from_fault,  ///< It had faulted there. The signal is dropped, and the instruction is yet to run.
        stuck,       ///< It may be in a trampoline, and cannot be moved.
    };
    /// Puts a thread that stands in a trampoline before its instruction or after it.
    Moved move_out(Tid thread, Address* site = nullptr);

    /// Leaves the process of `user`, or a fork of it, as it was. Returns what had to be left in it, if
    /// anything.
    std::optional<std::string> undo_in(Pid user);
    /// For the process itself. The entries that are left can still be delivered.
    std::optional<std::string> undo(Pid user);
    bool are_undone() const noexcept { return are_undone_; }

    /// Makes hits of the writes up to that time. Returns how many writes those were.
    std::uint64_t deliver(control::Process& process, std::uint64_t time_ns);
    bool has_entries() const { return reader_ && reader_->has_entries(); }
    bool has_damaged_log() const noexcept { return reader_ && reader_->is_damaged(); }

private:
    std::vector<resolve::WatchedRange::Id> watches_on_pages(const resolve::RangeSet& ranges) const;
    resolve::LoggedWrite logged(const Write& write) const;
    void deliver_hit(const resolve::ProcessView& view, const Write& write);

    Context& context_;
    Pid pid_;
    Image image_;
    std::optional<Catalogue> catalogue_;
    std::optional<LogReader> reader_;
    CodeChecker code_checker_;
    std::map<Tid, Address> thread_pointers_;
    std::vector<resolve::WatchedRange::Id> watches_;  ///< Those on the aliased pages.
    std::vector<debuginfo::LoadedModule> modules_;
    std::uint64_t layout_ = 0;
    bool are_undone_ = false;
};

}  // namespace trapline::patch
