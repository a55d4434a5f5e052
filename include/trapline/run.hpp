// What `Watcher` and `Hunter` have in common: a stream of records, from a helper process.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "trapline/error.hpp"
#include "trapline/records.hpp"

namespace trapline {

/// The tracing is done by a helper process, which is forked from this one and starts the command, if there is
/// one. When this process ends, even by SIGKILL or a crash, the helper undoes its changes to the target and
/// detaches. docs/library.md says what else follows from that.
class Run {
public:
    Run(Run&&) noexcept;
    Run& operator=(Run&&) noexcept;
    /// Disarms, detaches, and reaps the helper. The program runs on. A helper that has to stay behind, as the
    /// notice `detach-delayed` tells, is reaped by a thread.
    ~Run();

    /// Waits for the next record: `Start` first, `Summary` last, then null. The record is valid until the
    /// next call. If the run failed, throws `Error` once in place of the first null; the summary is then
    /// missing if the helper was killed or ran out of memory.
    const Record* next();

    /// The same, but it also returns null when the time is up. `finished` tells the two apart.
    const Record* next(std::chrono::nanoseconds timeout);

    /// Has `next` reached the end of the stream?
    bool finished() const noexcept;

    /// Would `next` return at once? If not, this is the moment to flush output.
    bool ready() const;

    /// For `poll` or `epoll`: it is readable whenever `next` would return at once. It can be readable at
    /// other times too, so call `next` with a timeout of 0. Do not read or close it.
    int descriptor() const noexcept;

    /// Ends the run without waiting for the program; the remaining records and the summary follow. Once the
    /// run is `finished`, it ends `wait_for_command` instead. Safe in a signal handler and from any thread.
    void stop() noexcept;

    /// As `stop`, but the summary comes at once, and is then not exact: traps that are still to be resolved
    /// are left out. If the program cannot be restored yet, the helper stays behind until it can. Safe in a
    /// signal handler and from any thread.
    void stop_now() noexcept;

    /// Skips the remaining records, and waits for a command that has outlived the run. Returns nothing if no
    /// command was started, or if `stop` ends the wait. Whenever job control stops the command meanwhile,
    /// `on_suspended` is given the signal.
    std::optional<ExitStatus> wait_for_command(const std::function<void(int)>& on_suspended = {});

protected:
    struct State;
    explicit Run(std::unique_ptr<State> state) noexcept;
    State& state() const noexcept { return *state_; }

private:
    std::unique_ptr<State> state_;
};

}  // namespace trapline
