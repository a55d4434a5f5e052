// One run of the command, from its start or from a checkpoint, as a stream of stops.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>

#include "control/controller.hpp"
#include "repeat/inputs.hpp"
#include "run/controls.hpp"
#include "run/run_log.hpp"
#include "why/moment.hpp"

namespace trapline::why {

using repeat::end_with_tracer;
using repeat::Inputs;
using repeat::Journal;
using repeat::Launcher;
using repeat::Pins;
using repeat::Recorded;
using repeat::written_by;

struct CheckpointSeries;

/// A stopped fork of the subject, of which copies can be run.
struct Checkpoint {
    Pid pid;
    ThreadKey thread;                  ///< Its only one.
    std::shared_ptr<Journal> journal;  ///< Answers its system calls.
    Journal::Cursor cursor;

    CheckpointSeries* series = nullptr;
    std::uint64_t count = 0;    ///< Of the events of the series' target, since the series' start.
    std::uint64_t time_ns = 0;  ///< Processor time, since then.
};

/// What all runs of one command share.
class Command {
public:
    /// Leaves `first` stopped at its exec. Throws `Error`.
    Command(const std::vector<std::string>& words, SuspendedChild first, run::RunLog& run_log,
            run::Controls& controls);
    Command(const Command&) = delete;
    ~Command();

    /// Throws `Interrupted` if the search is to end.
    void check() const;

    /// Kills these processes, and returns when they are no longer traced.
    void kill_all(std::set<Pid> pids) noexcept;

    /// Has the controller pass on stops until `is_done`. `limit` is the longest that it waits between looks.
    void run_until(const std::function<bool()>& is_done, std::optional<std::chrono::nanoseconds> limit = {});

    run::RunLog& log;
    control::Controller controller;
    const Pid first_pid;
    const Launcher launcher;
    Recorded recorded;
    std::string before_each;  ///< A shell command, or empty.

    /// The next runs may be left stopped. The kernel would hang up on one in this session, once trapline has
    /// gone.
    bool outlives_search = false;

    std::uint64_t runs = 0;
    std::optional<std::uint64_t> deadline_ns;
    /// A rerun that makes no stop for so long has gone another way.
    std::uint64_t timeout_ns = 0;

private:
    run::Controls& controls_;
    std::set<Pid> unreaped_;
};

/// It knows each thread by its key, and steers the inputs. What is left of the run is killed with it.
class Execution final : control::Observer {
public:
    /// What is known of a thread.
    struct Member {
        ThreadKey descent;
        ThreadKey key;  ///< In moments: see `Subject`.
        Pid pid;
        unsigned execs = 0;
        std::uint32_t births = 0;
    };

    /// Starts the command again, unless this is the first run. Either way it stands at its exec.
    Execution(Command& command, Inputs::Role role, std::optional<Subject> subject = {});
    /// Starts a copy of the checkpoint.
    Execution(Command& command, const Checkpoint& from);
    Execution(const Execution&) = delete;
    ~Execution() override;

    /// Resumes the threads if no stop is waiting. Nothing if the command has ended, or after `limit`. Throws
    /// `Interrupted` or `Diverged`.
    std::optional<trace::Stop> next(std::optional<std::chrono::nanoseconds> limit = {});
    /// A stop that has come already.
    std::optional<trace::Stop> next_waiting();
    bool has_waiting() const noexcept { return !stops_.empty(); }
    bool has_ended() const noexcept;

    /// Null for a thread that has ended.
    const Member* member(Tid thread) const;
    /// The subject's process, once that runs the program with the symptom; until then null.
    control::Process* subject() const;
    /// The thread of the subject that has that key. Throws `Diverged` if there is none.
    Tid thread_of(const ThreadKey& key) const;

    Inputs& inputs() noexcept { return inputs_; }

    /// Forks a stopped thread's process, and keeps the child stopped. The caller must have the child killed.
    std::optional<Pid> fork(Tid thread);

    /// Detaches from these processes, which are then not killed. With `stopped`, they stay as by SIGSTOP.
    void release(const std::set<Pid>& pids, bool stopped);
    std::set<Pid> processes() const;

private:
    void on_stop(const trace::Stop& stop) override;
    control::Needs needs(control::Process& process) override;
    void add_child(const trace::Stop& stop);

    Command& command_;
    Inputs inputs_;
    Inputs::Role role_ = Inputs::Role::rerun;
    bool is_first_ = false;
    std::optional<Subject> subject_;  ///< Nothing for a copy of a checkpoint, which is the subject.
    Pid subject_pid_;
    std::optional<Pid> group_;  ///< Its process group, if it has one of its own.
    std::map<Tid, Member> members_;
    std::deque<trace::Stop> stops_;
    bool is_forking_ = false;
    control::Controller::Subscription subscription_ = command_.controller.subscribe(*this);
};

}  // namespace trapline::why
