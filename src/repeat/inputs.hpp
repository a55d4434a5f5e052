// Giving a rerun what the first run got from outside: input, random bytes and, if need be, time and pids.
#pragma once

#include <map>
#include <optional>

#include "ptrace/tracer.hpp"
#include "repeat/journal.hpp"
#include "repeat/launcher.hpp"

namespace trapline::repeat {

/// What is held still beyond input and random bytes.
struct Pins {
    /// The clock is read through system calls, each of which costs two stops; `getpid` answers as at first.
    bool time_and_pids = false;
    /// 0 leaves the addresses as they are without randomisation. Each other number shifts them its own way.
    unsigned layout = 0;
};

/// What all runs share.
struct Recorded {
    Journal inputs;                                ///< From the first run.
    std::map<ThreadKey, std::pair<Pid, Tid>> ids;  ///< Likewise, by descent.
    std::uint64_t wall_time_ns = 0;                ///< When it began.
    Journal clock;                                 ///< From the latest run that has set the pins.
    Pins pins;

    bool has_threads() const;
};

/// Steers the system calls of one run.
class Inputs {
public:
    enum class Role {
        first,     ///< Records, and changes nothing.
        baseline,  ///< Replays the first run's input, and records the clock.
        rerun,     ///< Replays both.
    };

    Inputs(trace::Tracer& tracer, const Launcher& launcher, Recorded& recorded, Role role);

    /// From now on the replies of all the subject's system calls are added to `journal`, under the key {}.
    void record_all(Journal& journal) noexcept { recording_ = &journal; }
    /// For a copy of a checkpoint: every system call is answered from `journal`, but for those that change
    /// nothing outside the process. So such a run has no side effects.
    void replay_all(const Journal& journal, Journal::Cursor cursor);
    /// Where a checkpoint that is made now would go on in that journal.
    Journal::Cursor cursor() const { return recording_ != nullptr ? recording_->end() : cursor_; }

    /// Could a copy of a checkpoint get past this system call?
    static bool can_replay(const trace::SystemCall& call, Memory& memory);

    void on_birth(const ThreadKey& key, Pid pid, Tid thread);
    void on_exec(const ThreadKey& key, const trace::Stop& stop);
    void on_syscall_entry(const ThreadKey& key, const trace::Stop& stop, Memory& memory);
    /// Puts the result that the program sees into `stop`.
    void on_syscall_exit(const ThreadKey& key, trace::Stop& stop, Memory& memory, bool is_subject);

private:
    bool is_input(const trace::Stop& stop, Memory& memory) const;
    std::optional<Reply> replayed(const ThreadKey& key, const trace::Stop& stop, Memory& memory);
    void redirect_signal(const trace::Stop& stop);
    void record_clock(const ThreadKey& key, trace::Stop& stop, Memory& memory);

    trace::Tracer& tracer_;
    const Launcher& launcher_;
    Recorded& recorded_;
    Role role_;
    std::uint64_t began_ns_;  ///< On the wall clock.
    Journal* recording_ = nullptr;
    const Journal* replaying_ = nullptr;
    Journal::Cursor cursor_;
    std::map<Tid, Reply> owed_;      ///< To threads whose system call has been replaced.
    std::map<Pid, Pid> first_pids_;  ///< What each process of this run was in the first.
};

}  // namespace trapline::repeat
