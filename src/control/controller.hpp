// The one owner of the traced program.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "control/observer.hpp"
#include "ptrace/tracer.hpp"
#include "trapline/launch.hpp"

namespace trapline::control {

class HookOwner;

/// Launches or attaches, passes each stop to the observers, traces each process no more than they need, and
/// leaves it as it would have been alone. From its first `launch` or `attach` it must stay on
/// one thread, and takes SIGURG there.
class Controller {
public:
    /// While this lives, its observer is told of stops.
    using Subscription = std::unique_ptr<Observer, std::function<void(Observer*)>>;

    Controller() = default;
    Controller(const Controller&) = delete;
    /// Leaves every process. A command that was launched is killed unless `run` or `leave_all` was called.
    ~Controller();

    [[nodiscard]] Subscription subscribe(Observer& observer);

    ProcessTable& processes() noexcept { return processes_; }
    debuginfo::ModuleStore& modules() noexcept { return modules_; }
    /// For acting on stopped threads. Only the controller attaches, waits and detaches.
    trace::Tracer& tracer() noexcept { return tracer_; }

    /// Returns with the command followed, and stopped before its first instruction. Throws `Error` if it
    /// cannot be traced or run.
    RunningChild launch(SuspendedChild child);
    /// From that stop, runs the command until its libraries are loaded and before their constructors. That
    /// may involve an exec, so use the process that is returned. Throws
    /// `Error` if it ends first, as when a library is missing.
    Process& run_to_libraries(Process& command);
    /// Puts a running process into the table, and does not disturb it.
    Process& add(Pid pid);
    /// Returns with the process followed and stopped. With `chosen`, only those threads are selected. Throws
    /// `Error` if there is no such process, or tracing is refused.
    void attach(Process& process, std::span<const Tid> chosen = {});

    /// Stops one thread of a process that is not traced, only for as long as `work` takes. Returns false if
    /// the thread has gone, does not stop within `limit`, or sleeps in a write that a stop would cut short.
    /// Throws `Error` if tracing is refused.
    static bool stop_briefly(Tid thread, std::chrono::nanoseconds limit,
                             const std::function<void(const trace::Tracee&)>& work);

    /// The one loop. Returns when the client is done or the command has ended. If anything throws, it first
    /// leaves every process.
    void run(Client& client);

    /// Keeps the threads of a traced process from running until they are next resumed, and has the observers
    /// resolve their accesses. System calls go on undisturbed. Returns whether a thread was running.
    bool hold(Pid pid);
    /// The same for a followed process, with the token that a change to its memory needs.
    Paused pause(Process& process);
    /// Passes on the stops that are waiting, and resumes nothing.
    void dispatch_waiting();
    /// Stops every traced thread, and passes on their stops.
    void stop_all();

    /// Null unless there is one of that name.
    HookOwner* hook_owner(arch::Hook::Owner name) const {
        return hook_owners_.at(static_cast<std::size_t>(name));
    }
    /// For a stopped process: calls `Paused::restore_breakpoint` for each that is lifted.
    void restore_breakpoints(Pid pid);
    /// For a stopped process: takes out a breakpoint that has no owner there, since a fork has copied it.
    void remove_copied_breakpoint(Pid pid, Address address) { tracer_.remove_breakpoint(pid, address); }

    /// Provides these events from now on, until a `review` finds that nobody needs them.
    void require(Pid pid, Needs needs);
    /// Asks the observers for their needs again, before the process is next resumed.
    void review(Pid pid) { to_review_.insert(pid); }
    /// For a stopped process whose `lifecycle` nobody needs: does now what a review would do later.
    void unfollow(Process& process);

    /// Leaves one process as soon as that does no harm, and removes it from the table if it is followed. With
    /// `stopped`, it does not run again first, and stays stopped as by SIGSTOP.
    void leave(Pid pid, bool stopped = false);
    /// Returns once nothing is traced. Until then the observers get the stops that come. The table keeps its
    /// entries, for the accesses that have yet to be resolved.
    void leave_all();
    /// The same for a caller that has a failure to report already.
    void leave_all_quietly() noexcept;

    /// The command, until it has ended.
    std::optional<Pid> command() const noexcept { return command_; }
    std::optional<ExitStatus> exit_status() const noexcept { return exit_status_; }
    /// After `leave_all`: waits until the command has ended, or `gives_up`.
    void wait_for_command(const std::function<bool()>& gives_up);

private:
    friend class Ending;
    friend class HookOwner;
    friend class Paused;

    struct Departure {
        std::uint64_t deadline_ns = 0;  ///< Until then, the process may run on to a better moment.
        bool stopped = false;
        std::string hazard;
    };

    void follow(Process& process, std::shared_ptr<ChangeLog> shared = {});
    Process* followed(Pid pid) const;
    trace::Stop run_to(std::initializer_list<trace::Stop::Kind> kinds);
    std::optional<trace::Stop> wait(Client* client, Client::Wait how);

    void set_tick(std::chrono::nanoseconds period) noexcept;
    void dispatch(trace::Stop& stop);
    void update_table(const trace::Stop& stop);
    void follow_startup(Process& process, const trace::Stop& stop);
    void leave_at_hazard(const trace::Stop& stop);
    bool forces_sigtrap(Needs needs);
    bool may_infer_masks(Process& process);
    void infer_masks(Process& process);
    void give_up_inference(Process& process);
    void on_breakpoint(Process& process, const trace::Stop& stop);
    void look_for_raw_handlers();
    void adjust_tracing();
    bool try_to_meet_needs(Process& process);
    bool try_to_leave(Pid pid, const Departure& departure);
    void detach(Pid pid, const Departure& departure);

    debuginfo::ModuleStore modules_;
    trace::Tracer tracer_;
    std::set<Pid> to_review_;
    std::map<Pid, Departure> departures_;
    std::vector<Observer*> observers_;
    std::array<HookOwner*, arch::Hook::owner_count> hook_owners_{};
    ProcessTable processes_;

    std::optional<Pid> resolved_;  ///< `hold` has told the observers of it, and no thread has run since.
    std::chrono::nanoseconds tick_{};
    std::uint64_t handlers_checked_ns_ = 0;
    std::optional<Pid> command_;
    std::optional<ExitStatus> exit_status_;
    bool has_begun_ = false;
    bool is_ending_ = false;
    bool leaves_writes_ = false;  ///< An `Ending` waits for them.
};

}  // namespace trapline::control
