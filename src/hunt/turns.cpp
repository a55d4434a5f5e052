#include "hunt/turns.hpp"

#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/descriptor.hpp"
#include "os/proc.hpp"

namespace trapline::hunt {
namespace {

/// Looks that are further apart were not made during one wait.
constexpr std::uint64_t longest_between_looks_ns = 5 * os::millisecond;

std::string thread_file(Tid tid, std::string_view name) {
    return os::read_file(
               os::proc_path(tid.value, "task/" + std::to_string(tid.value) + '/' + std::string(name)))
        .value_or("");
}

std::optional<std::uint64_t> first_number_in(std::string_view text) {
    return parse_unsigned(text.substr(0, text.find(' ')));
}

/// As /proc shows it: R, S and so on.
char state_of(Tid tid) {
    const std::string stat = thread_file(tid, "stat");
    const std::size_t name_end = stat.rfind(") ");
    return name_end != stat.npos ? stat[name_end + 2] : 'Z';
}

bool sleeps_for_a_time(Tid tid) {
    constexpr std::array<std::uint64_t, 3> sleeps{SYS_nanosleep, SYS_clock_nanosleep, SYS_restart_syscall};
    const auto syscall = first_number_in(thread_file(tid, "syscall"));
    return syscall && std::ranges::count(sleeps, *syscall) != 0;
}

}  // namespace

bool Turns::is_blocked(Tid tid) {
    return state_of(tid) == 'S' && (threads_[tid].slept_ns >= sleep_ns_ || !sleeps_for_a_time(tid));
}

bool Turns::is_over(Tid tid) {
    Turn& turn = threads_[tid];
    const char state = state_of(tid);
    // In a ptrace stop, it has something to tell.
    bool is_over = state != 't';
    if (state == 'R') is_over = has_run_enough(tid, turn);
    if (state == 'S' || state == 'D')
        is_over = has_slept_enough(turn, state == 'D' || sleeps_for_a_time(tid));
    turn.looked_ns = os::now_ns();
    return is_over;
}

bool Turns::has_slept_enough(Turn& turn, bool will_wake) {
    if (turn.ran_ns >= turn_ns_) turn.ran_ns.reset();
    if (!will_wake || turn.slept_ns >= sleep_ns_) return true;
    if (const std::uint64_t since_ns = os::now_ns() - turn.looked_ns; since_ns < longest_between_looks_ns) {
        turn.slept_ns += since_ns;
        elapsed_ns_ += since_ns;
    }
    return false;
}

bool Turns::has_run_enough(Tid tid, Turn& turn) {
    if (turn.ran_ns >= turn_ns_) return true;
    // A kernel may be built without these statistics.
    const std::uint64_t processor_ns = first_number_in(thread_file(tid, "schedstat")).value_or(os::now_ns());
    const std::uint64_t more_ns =
        turn.ran_ns ? std::min(processor_ns - turn.processor_ns, longest_between_looks_ns) : 0;
    turn.processor_ns = processor_ns;
    turn.ran_ns = turn.ran_ns.value_or(0) + more_ns;
    elapsed_ns_ += more_ns;
    return turn.ran_ns >= turn_ns_;
}

std::uint64_t Turns::take_elapsed_ns() noexcept {
    return std::exchange(elapsed_ns_, 0);
}

}  // namespace trapline::hunt
