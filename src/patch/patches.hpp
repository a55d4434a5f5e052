// The patches of one process, from the first until all are undone together.
#pragma once

#include <map>
#include <optional>

#include "arch/displace.hpp"
#include "patch/hooks.hpp"
#include "patch/log_reader.hpp"
#include "patch/obstacles.hpp"

namespace trapline::patch {

class Patches {
public:
    /// See `Image` for `keep_clear`.
    Patches(Context& context, Pid pid, std::set<Address> keep_clear)
        : context_(context), pid_(pid), image_(std::move(keep_clear)) {}

    Pid pid() const noexcept { return pid_; }
    const Image& image() const noexcept { return image_; }
    /// Null before the first.
    Hooks* hooks() const noexcept { return hooks_.get(); }

    /// For these three, every thread must be stopped; for a later hook, held. They throw `Obstacle`.
    void add_writer(const control::Paused& paused, Remote& remote, const Writer& writer);
    void add_hooks(const control::Paused& paused, Remote& remote, Address site,
                   const std::vector<arch::Hook>& hooks);
    /// `take_keys` is called once the instruction is known to be fit.
    void add_neighbour(const control::Paused& paused, Remote& remote, Address site,
                       const std::function<void()>& take_keys);

    /// Has `add_writer` succeeded for it, and does the jump still stand?
    bool covers(const Writer& writer) const;
    /// A write has trapped all the same: sees to it that the next with this thread and stack need not.
    void admit(control::Process& process, const Writer& writer, Tid thread,
               const std::function<const debuginfo::RawStack&()>& unwind);
    /// Were they made for other watches, libraries or keys than the process has now?
    bool are_outdated(control::Process& process);
    /// Gives the trampolines the owners' ranges, and these unwatched ones. It holds the threads for a change.
    void update_ranges(control::Process& process, std::vector<Range> neighbours);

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
    /// Holds the threads, and moves them out of the trampolines of writes.
    void finish_writes();

    /// Leaves the process of `user`, or a fork of it, as it was. Returns what had to be left in it, if
    /// anything.
    std::optional<std::string> undo_in(Pid user);
    /// For the process itself. The entries that are left can still be delivered.
    std::optional<std::string> undo(Pid user);
    bool are_undone() const noexcept { return are_undone_; }

    /// Makes hits of the writes up to that time. Returns how many writes those were.
    std::uint64_t deliver(control::Process& process, std::uint64_t time_ns);
    bool has_entries() const { return parts_ && parts_->writes.rings().has_entries(); }
    bool has_damaged_log() const noexcept;

private:
    /// What needs the shared memory.
    struct Parts {
        Parts(SharedMemory& shared, const Settings& settings)
            : threads(shared.control()),
              trees(shared),
              catalogue(shared, trees),
              writes(shared, catalogue, settings),
              neighbours(shared) {}

        ThreadLogs threads;
        StackTrees trees;
        Catalogue catalogue;
        LogReader writes;
        RangeList neighbours;
    };

    /// Throws `Obstacle` unless the instruction may be patched for that job. The plan refers to `code_`.
    arch::TrampolinePlan plan_for(control::Process& process, Address site,
                                  decltype(arch::TrampolinePlan::job) job);
    /// Returns the registers of all threads.
    std::vector<arch::Registers> open(Remote& remote);
    /// Holds the threads, and moves out those for whose trampoline and ip `must_leave` holds.
    void move_out_if(const std::function<bool(const arch::Trampoline&, Address)>& must_leave);
    void drop_waiting_stops(Tid thread, bool is_at_stop_code);

    std::vector<resolve::WatchedRange::Id> watches_on_pages(const resolve::RangeSet& ranges) const;
    resolve::LoggedWrite logged(const Write& write) const;
    void deliver_hit(const resolve::ProcessView& view, const Write& write);

    Context& context_;
    Pid pid_;
    Image image_;
    std::optional<Parts> parts_;
    std::unique_ptr<Hooks> hooks_;
    CodeChecker code_checker_;
    std::array<std::byte, arch::longest_instruction> code_{};
    bool uses_keys_ = false;
    std::vector<resolve::WatchedRange::Id> watches_;  ///< Those on the aliased pages.
    std::vector<debuginfo::LoadedModule> modules_;
    std::uint64_t layout_ = 0;
    bool are_undone_ = false;
};

}  // namespace trapline::patch
