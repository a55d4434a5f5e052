#include "ptrace/stop_events.hpp"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "arch/step_plan.hpp"
#include "os/fork.hpp"
#include "os/permissions.hpp"

namespace trapline::trace {
namespace {

/// A signal that became pending inside a system call could cut the call short, so only user code traps.
os::PerfEvent open_stop_event(Tid tid, const arch::Slot& slot) {
    perf_event_attr attributes = os::breakpoint_attributes(slot.range, slot.access);
    attributes.sample_period = 1;
    attributes.exclude_kernel = attributes.exclude_hv = 1;
    os::PerfEvent event(attributes, {tid, {}});
    event.signal_at_overflow(tid, SIGSTOP);
    return event;
}

/// The kernel sends a descriptor's signal to another user's process only for the machine's own root, whereas
/// CAP_SYS_PTRACE is enough to trace that process.
bool may_signal_every_tracee() {
    if (!os::has_capability(CAP_SYS_PTRACE)) return true;
    const std::string map = os::read_file("/proc/self/uid_map").value_or("4294967295");
    return geteuid() == 0 && map.find("4294967295") != std::string::npos;
}

/// Shared with the child of the trial, which stores each round's number in both.
struct TrialWords {
    volatile long watched;
    volatile long next;
};

constexpr long trial_rounds = 8;

/// The child opens the event itself, since a seccomp filter may kill for that.
[[noreturn]] void store_under_stop_event(TrialWords& words) noexcept {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0);  // Such a death is to leave no core file.
    try {
        const auto address = reinterpret_cast<Address>(&words.watched);
        const os::PerfEvent event = open_stop_event(Tid(gettid()), {{address, address + sizeof(long)}});
        for (long round = 1; round <= trial_rounds; ++round) {
            words.watched = round;
            words.next = round;
        }
    } catch (const Error&) {
        // The parent sees no stop.
    }
    _exit(0);
}

bool stops_come_in_time() {
    void* shared =
        mmap(nullptr, sizeof(TrialWords), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) return false;
    auto& words = *static_cast<TrialWords*>(shared);
    sigset_t mask;
    const Pid child = os::fork_with_signals_blocked(mask);
    if (child.value == 0) store_under_stop_event(words);

    long punctual = 0;
    for (int status = 0;
         TEMP_FAILURE_RETRY(waitpid(child.value, &status, WUNTRACED)) > 0 && WIFSTOPPED(status);) {
        const bool is_punctual = words.watched == punctual + 1 && words.next == punctual;
        punctual += is_punctual ? 1 : 0;
        kill(child.value, is_punctual ? SIGCONT : SIGKILL);
    }
    munmap(shared, sizeof(TrialWords));
    return punctual == trial_rounds;
}

}  // namespace

bool stop_events_work() {
    const char* setting = std::getenv("TRAPLINE_PERF_STOPS");
    // A trap that comes before its access must be followed by a single step, which forces a signal anyway.
    if ((setting != nullptr && std::string_view(setting) == "0") ||
        arch::needs_step_over(PERF_TYPE_BREAKPOINT))
        return false;
    static const bool works = may_signal_every_tracee() && stops_come_in_time();
    return works;
}

int StopEvents::assign(Tid tid, std::span<const arch::Slot> given, const CodeSlots& code) {
    std::vector slots(given.begin(), given.end());
    for (const auto& [address, probe] : code) slots.push_back({{address, address + 1}, Access::execute});
    const auto probe_for = [&](const arch::Slot& slot) {
        const auto found = slot.access == Access::execute ? code.find(slot.range.begin) : code.end();
        return found != code.end() && std::ranges::count(given, slot) == 0 ? found->second : nullptr;
    };
    std::erase_if(events_,
                  [&](const Event& each) { return each.probe && each.probe != probe_for(each.slot); });
    const auto is_spare = [&](const Event& each) {
        return !each.is_on || std::ranges::find(slots, each.slot) == slots.end();
    };
    for (const arch::Slot& slot : slots) {
        if (std::ranges::any_of(events_, [&](const Event& each) { return each.is_on && each.slot == slot; }))
            continue;
        // Moving one that is on saves turning it off.
        auto spare =
            std::ranges::find_if(events_, [&](const Event& each) { return each.is_on && is_spare(each); });
        if (spare == events_.end()) spare = std::ranges::find_if(events_, is_spare);
        if (spare != events_.end()) {
            spare->slot = slot;
            spare->is_on = true;
            if (const int error_number = spare->event.move(slot.range, slot.access, true))
                return error_number;
            continue;
        }
        try {
            events_.push_back({open_stop_event(tid, slot), slot});
        } catch (const Error& error) {
            return error.error_number();
        }
    }
    for (Event& each : events_) {
        if (is_spare(each) && std::exchange(each.is_on, false)) each.event.try_set_enabled(false);
        if (!each.is_on || each.probe) continue;
        each.probe = probe_for(each.slot);
        if (each.probe) each.filter = each.probe->filter(each.event);
    }
    return 0;
}

void StopEvents::close_spare() {
    std::erase_if(events_, [](const Event& each) { return !each.is_on; });
}

bool StopEvents::open_temporary(Tid tid, const arch::Slot& slot) {
    for (int attempt = 0; attempt < 2; ++attempt) {
        try {
            temporary_ = open_stop_event(tid, slot);
            return true;
        } catch (const Error&) {
            close_spare();
        }
    }
    return false;
}

void StopEvents::close_temporary() noexcept {
    if (temporary_ && temporary_->try_count() != 0) owes_signal_ = true;
    temporary_.reset();
}

StopEvents::Fired StopEvents::take_fired() {
    Fired fired;
    for (Event& each : events_) {
        const std::uint64_t count = each.is_on ? each.event.try_count() : 0;
        if (count <= each.count) continue;
        fired.slots.push_back(each.slot);
        if (!each.probe) fired.lost += count - each.count - 1;
        each.count = count;
        owes_signal_ = true;
    }
    return fired;
}

bool StopEvents::claim(const siginfo_t& signal) noexcept {
    // Only a BPF program sends SIGSTOP with SI_KERNEL to a thread that has been seized.
    if (signal.si_signo != SIGSTOP || (signal.si_code != POLL_IN && signal.si_code != SI_KERNEL))
        return false;
    // The event that is owed a stop may have been closed since.
    return std::exchange(owes_signal_, false) ||
           std::ranges::any_of(events_, [&](const Event& each) { return each.event.fd() == signal.si_fd; });
}

}  // namespace trapline::trace
