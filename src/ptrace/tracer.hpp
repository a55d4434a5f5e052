// Tracing whole processes, and leaving them as they would have been alone.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ptrace/detacher.hpp"
#include "ptrace/event_breakpoints.hpp"
#include "ptrace/injector.hpp"
#include "ptrace/protection_keys.hpp"
#include "ptrace/resumer.hpp"
#include "ptrace/signal_repair.hpp"
#include "ptrace/status_decoder.hpp"
#include "ptrace/stepper.hpp"
#include "ptrace/stop.hpp"
#include "ptrace/stop_queue.hpp"
#include "ptrace/syscall_control.hpp"
#include "ptrace/thread_table.hpp"
#include "ptrace/userfaults.hpp"
#include "ptrace/waiter.hpp"

namespace trapline::trace {

/// Traces processes with all their threads and children. It lives on one thread, and reaps that thread's
/// children. A thread that has stopped stays so until `next` has reported every stop before it. Signals and
/// job control are passed through, and system calls that a stop has interrupted are continued.
///
/// A stop goes from the `Waiter` through the `StatusDecoder` into the `StopQueue`, from which `next` takes
/// it. When the queue is empty, the `Resumer` lets the threads run on.
///
/// A method that is given a process or thread which has gone does nothing.
class Tracer {
public:
    Tracer();
    Tracer(const Tracer&) = delete;
    /// Detaches from everything, and calls `finish_writes`.
    ~Tracer();

    // Attaching and detaching

    /// Returns with every thread stopped. Throws `Error` if there is no such process or it is refused.
    void attach(Pid pid);

    /// Reports when `child` is suspended or ends, whether it is traced or not.
    void adopt(Pid child) noexcept { decoder_.adopt(child); }

    /// Removes slots and breakpoints and detaches, also from any process that shares the address space. Stops
    /// that have not been reported are dropped. With `leave_stopped`, the process stays stopped as by
    /// SIGSTOP.
    ///
    /// A thread in the middle of a blocking write is detached only when the write ends. It counts as untraced
    /// meanwhile, but gets on only during `next` and `finish_writes`.
    void detach(Pid pid, bool leave_stopped = false) { detacher_.detach(pid, leave_stopped); }

    /// After the last `detach`: waits for those writes, for under a second. Any that is left returns short.
    void finish_writes() { detacher_.finish_writes(); }

    /// The same for up to `limit`, and no write is cut short. Returns whether all have ended.
    bool await_writes(std::chrono::nanoseconds limit) { return detacher_.await_writes(limit); }

    /// Promises that the calling thread ends soon after the tracer does, which detaches any thread that is
    /// left. `detach` then need not wait for one in an uninterruptible sleep, if nothing of ours is in it.
    void end_with_thread() noexcept { detacher_.end_with_thread(); }
    /// See `Waiter::on_idle_tick`.
    void on_idle_tick(std::function<void()> idle) { waiter_.on_idle_tick(std::move(idle)); }

    bool traces(Pid pid) const { return table_.find(pid) != nullptr; }
    bool traces_any() const noexcept { return !table_.all_threads().empty(); }
    std::vector<Pid> processes() const { return table_.processes(); }
    std::vector<Tid> threads(Pid pid) const { return table_.threads(pid); }
    /// The processes that use the address space of `pid`, itself included.
    std::vector<Pid> sharers(Pid pid) const { return table_.sharers(pid); }
    /// The address space that `pid` uses now, which it may leave to others by exec. Null unless it is traced.
    std::shared_ptr<const Space> space_of(Pid pid) const;

    // Taking stops

    /// The next stop. If none is waiting, resumes the threads and waits until the next tick at most; with
    /// nothing traced it does not wait.
    std::optional<Stop> next();

    /// A stop that is waiting already, of that kind and that thread if they are given. Resumes nothing.
    std::optional<Stop> next_waiting(std::optional<Stop::Kind> kind = {}, std::optional<Tid> tid = {});
    bool has_waiting() const noexcept { return !stops_.empty(); }
    bool has_waiting(Stop::Kind kind) const {
        return stops_.find([&](const Stop& stop) { return stop.kind == kind; }) != nullptr;
    }

    void set_tick(std::chrono::nanoseconds period) noexcept { waiter_.set_tick(period); }

    /// From now on a process whose masks are `untouched` gets its signals without a `signal` stop, in such a
    /// way that none is lost if we are killed. That costs a system call at each stop.
    void pass_signals_at_once() noexcept { waiter_.peek_at_signals(); }

    /// Reports once more each `syscall_entry` and `signal` at which a thread in this address space stands.
    void repeat_stops(Pid pid);

    // Stopping threads

    /// Until threads are next resumed, no thread in this address space runs an instruction. System calls
    /// whose entry was seen go on undisturbed. Returns whether any thread was running.
    bool hold(Pid pid);

    /// Would `hold` have any thread to stop?
    bool is_running(Pid pid) const;

    /// Stops the threads in system calls too, as far as they can be stopped.
    void stop_all(Pid pid);

    /// Stops one thread, even in a system call. Returns false if it is still in the kernel after `limit`.
    bool interrupt(Tid tid, std::chrono::nanoseconds limit);

    /// Keeps a stopped thread stopped while the others are resumed, until this is called again with false.
    void park(Tid tid, bool parked);

    // Stops at system calls, and traps that force a signal. ptrace/signal_repair.hpp says what those need.

    /// From now on the process stops at every system call, and its masks are `tracked`. Stops all its
    /// threads; with `spare_blocked`, not those still in a system call whose entry was seen.
    void enable_syscall_stops(Pid pid, bool spare_blocked = false);
    /// The stops alone. Holds the threads.
    void observe_syscalls(Pid pid);
    void stop_observing_syscalls(Pid pid);

    /// Would `Masks::inferred` be right for the masks and the action of SIGTRAP as they are now?
    bool can_infer_masks(Pid pid) const;
    /// For a held process for which that is so, and will stay so until `enable_syscall_stops`.
    void infer_masks(Pid pid);
    /// For a held process with no slots that force a signal. Removes any breakpoint that is left, as from
    /// before a fork.
    void leave_masks_alone(Pid pid);

    Masks masks(Pid pid) const;
    bool observes_syscalls(Pid pid) const;
    /// For any reason. A new process does so for its first few.
    bool stops_at_syscalls(Pid pid) const;

    // Traps

    /// Will `set_slots` use ptrace/stop_events.hpp? If not, its traps force SIGTRAP, as breakpoints and
    /// single steps do. The answer turns to no for good when the threads become too many for the limit on
    /// open files.
    bool has_stop_events();

    /// Takes effect before the thread's next instruction. Throws `Error` if its debug registers are in use.
    void set_slots(Tid tid, std::span<const arch::Slot> slots);
    /// A register that `set_slots` no longer needs stays taken until this call or the detach, and without
    /// stop events until the thread ends.
    void free_spare_registers(Tid tid);

    /// A breakpoint instruction. Returns false if there is no code at `address`.
    bool insert_breakpoint(Pid pid, Address address);
    void remove_breakpoint(Pid pid, Address address);

    // One stopped thread

    /// Null, or nothing, unless the thread is stopped.
    const Tracee* stopped(Tid tid) const;
    std::optional<arch::Registers> registers(Tid tid) const;
    void set_registers(Tid tid, const arch::Registers& registers);

    /// The signal that the thread is to get when it is resumed; 0 if there is none.
    int signal_to_deliver(Tid tid) const;
    /// Has the thread take the `signal` at which it stands, and stops it again before its next instruction.
    void deliver_signal(Tid tid);

    /// Has the thread fork, with these CLONE_ flags. The child is stopped with the thread's registers, and is
    /// reported as `born`.
    std::optional<Pid> fork(Tid tid, std::uint64_t flags);

    // The parts that a client uses directly

    EventBreakpoints& event_breakpoints() noexcept { return event_breakpoints_; }
    Injector& injector() noexcept { return injector_; }
    SignalRepair& signals() noexcept { return signals_; }
    Stepper& stepper() noexcept { return stepper_; }
    SequenceStepper& sequences() noexcept { return sequences_; }
    Userfaults& userfaults() noexcept { return userfaults_; }
    ProtectionKeys& keys() noexcept { return keys_; }
    SyscallControl& syscalls() noexcept { return syscalls_; }
    const SyscallControl& syscalls() const noexcept { return syscalls_; }

private:
    // Each part uses only those before it, except that the waiter hands wait statuses to the last three.
    ThreadTable table_;
    StopQueue stops_;
    Waiter waiter_;
    EventBreakpoints event_breakpoints_{table_, stops_};
    ProtectionKeys keys_{table_};
    Injector injector_{table_, waiter_};
    SignalRepair signals_{table_, injector_};
    Stepper stepper_{table_, stops_, waiter_, injector_};
    SequenceStepper sequences_{table_, stops_, waiter_, injector_, stepper_};
    Resumer resumer_{table_, stops_, waiter_, signals_, stepper_, sequences_};
    SyscallControl syscalls_{table_, stops_, waiter_, resumer_};
    Userfaults userfaults_{table_, stops_, waiter_, stepper_, resumer_};
    Detacher detacher_{table_, stops_, waiter_, injector_, signals_};
    StatusDecoder decoder_{table_,   stops_,   waiter_,  injector_,
                           signals_, stepper_, resumer_, event_breakpoints_};

    /// How many threads can have stop events; unset until `has_stop_events` has been asked.
    std::optional<std::size_t> most_threads_with_events_;
};

}  // namespace trapline::trace
