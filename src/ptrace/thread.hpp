// The tracer's record of each thread, process and address space.
#pragma once

#include <sys/ptrace.h>

#include <memory>
#include <optional>
#include <vector>

#include "arch/tracing.hpp"
#include "ptrace/breakpoints.hpp"
#include "ptrace/critical_section.hpp"
#include "ptrace/death_guard.hpp"
#include "ptrace/debug_registers.hpp"
#include "ptrace/event_sites.hpp"
#include "ptrace/protection_keys.hpp"
#include "ptrace/short_write.hpp"
#include "ptrace/signal_action.hpp"
#include "ptrace/signal_repair.hpp"
#include "ptrace/single_stepper.hpp"
#include "ptrace/stop.hpp"
#include "ptrace/syscall_restart.hpp"
#include "ptrace/tracee.hpp"

namespace trapline::trace {

/// The ptrace options of every thread.
constexpr unsigned trace_options = PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK |
                                   PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;

struct UserfaultChannel;

/// What `Userfaults` keeps for one thread.
struct UserfaultState {
    enum class Phase {
        none,
        faulted,  ///< We have interrupted it, and expect it to stop before the instruction.
        waiting,  ///< It has faulted in the kernel, and cannot stop until the page is opened.
        woken,    ///< The page has been opened since.
    };

    Phase phase = Phase::none;
    Address address = 0;
    std::optional<SystemCall> syscall;
    std::optional<arch::Registers> before_signal;  ///< While it is taking a signal.
    bool delays_exit = false;
    int runs_in_vain = 0;        ///< How often in a row a signal has come before its instruction.
    std::uint64_t inner_id = 0;  ///< In its own pid namespace; 0 until it is needed.
};

/// An address space. After vfork, more than one process uses it.
struct Space {
    Breakpoints breakpoints;
    Address syscall_instruction = 0;  ///< The one that the `Injector` uses; 0 until it needs one.
    Address scratch = 0;              ///< See `Injector::set_scratch_memory`.
    bool has_keys = false;            ///< See `ProtectionKeys::set_allocated`.
    std::vector<Thread*> threads;
    std::weak_ptr<UserfaultChannel> userfaults;
    EventSites events;
};

struct Process {
    Pid pid;
    std::shared_ptr<Space> space;
    Masks masks = Masks::untouched;
    bool observes_syscalls = false;
    /// It stops at so many more system calls in any case, since it is new.
    unsigned early_syscalls = 0;
    bool suspended = false;    ///< In a group-stop.
    TrapActions trap_actions;  ///< Known only while the masks are `tracked`.
    std::shared_ptr<DeathGuard> death_guard;

    /// Are its threads resumed with PTRACE_SYSCALL?
    bool stops_at_syscalls() const noexcept {
        return observes_syscalls || masks == Masks::tracked || early_syscalls != 0;
    }
    bool forces_signals() const noexcept { return masks != Masks::untouched; }

    /// Before anything of ours is made to send it SIGSTOP. Throws `Error` if descriptors have run out.
    void guard_against_our_death() {
        if (death_guard) return;
        death_guard = std::make_shared<DeathGuard>(pid);
        if (suspended) death_guard->set_armed(false);
    }
};

struct Thread {
    enum class State {
        stopped,
        running,
        in_kernel,  ///< It runs or sleeps in a system call, and will stop before its next instruction.
        listening,  ///< In a group-stop, after PTRACE_LISTEN. It too will stop before its next instruction.
        gone,
    };

    /// The kind of ptrace-stop.
    enum class Place {
        signal,          ///< A signal-delivery-stop.
        interrupt,       ///< PTRACE_EVENT_STOP. Like the former, it is within the kernel's check for signals.
        syscall_entry,   ///< A syscall-enter-stop.
        inside_syscall,  ///< The PTRACE_EVENT stop of clone, fork, vfork or exec.
        syscall_exit,    ///< A syscall-exit-stop.
        exit,            ///< PTRACE_EVENT_EXIT.
    };

    Tracee tracee;
    std::shared_ptr<Process> process;

    // Whether it runs, and where it stands.
    State state = State::running;
    Place place = Place::interrupt;  ///< While it is stopped.
    bool interrupted = false;        ///< We have sent PTRACE_INTERRUPT, and it has not stopped yet.
    bool unstoppable = false;        ///< It is in a sleep that PTRACE_INTERRUPT does not end, as in vfork.
    bool parked = false;             ///< See `Tracer::park`.
    bool group_stopped = false;
    /// We have interrupted its system call, and follow the restarted call to its exit. The thread is then
    /// `in_kernel`, so that holding the process again does not disturb it.
    bool follows_next_syscall = false;
    int signal = 0;  ///< To deliver when it resumes.
    siginfo_t last_signal{};
    std::optional<SystemCall> syscall;     ///< From its syscall-enter-stop to its syscall-exit-stop.
    std::optional<SystemCall> substitute;  ///< What the kernel gets instead of `syscall`.

    // What each of the tracer's jobs keeps for it.
    DebugRegisters slots;
    ThreadRights rights;
    SignalState signals;
    StepState step;
    SequenceState sequence;
    UserfaultState userfault;
    SyscallRestarter restart;
    ShortWriteResumer short_write;

    Tid tid() const noexcept { return tracee.tid(); }
    Space& space() const noexcept { return *process->space; }
    bool is_stopped() const noexcept { return state == State::stopped; }

    /// Can we have it run a system call or an instruction?
    bool is_usable() const noexcept {
        const bool enters_foreign_syscall = place == Place::syscall_entry && syscall && syscall->number < 0;
        return is_stopped() && place != Place::inside_syscall && place != Place::exit &&
               !enters_foreign_syscall;
    }

    /// Must it be stepped over its next instruction, which would trap again, before it is resumed?
    bool must_step_over_slot() const noexcept {
        return (step.at_slot != 0 || step.in_kernel_step) && process->forces_signals() && is_usable() &&
               place != Place::syscall_entry && !restart.is_restart_pending();
    }

    /// Is this the signal-delivery-stop for the SIGSTOP of one of our traps? Ask once for each stop.
    bool claim_stop_signal(WaitStatus status) noexcept {
        return status.signal_to_deliver() == SIGSTOP && slots.events().claim(tracee.signal_info());
    }

    /// Before it runs any instruction: writes the changes to its debug registers and key rights.
    void apply_settings() {
        slots.apply(tid());
        rights.apply(tracee, space().has_keys);
    }

    /// At a signal-delivery-stop or PTRACE_EVENT_STOP, where it may have run since its last stop.
    void note_progress() {
        restart.note_progress(tracee);
        step.in_kernel_step |= !step.stepping && arch::is_stepped_by_kernel(tid());
    }
};

}  // namespace trapline::trace
