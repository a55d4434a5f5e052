#include "hunt/meter.hpp"

#include <thread>
#include <utility>

#include "trapline/error.hpp"

namespace trapline::hunt {

Meter::Meter(std::uint32_t type, std::uint64_t config) noexcept {
    attributes_.type = type;
    attributes_.config = config;
    attributes_.read_format =
        PERF_FORMAT_GROUP | PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    attributes_.exclude_kernel = attributes_.exclude_hv = 1;
}

void Meter::start(Tid thread) {
    event_.reset();
    if (state_ == State::cannot) return;
    try {
        event_.emplace(attributes_, os::PerfEvent::Scope{thread, {}});
        std::this_thread::sleep_for(std::chrono::microseconds(50));
    } catch (const Error& error) {
        if (state_ == State::untried && error.error_number() != ESRCH) state_ = State::cannot;
    }
}

std::optional<double> Meter::rate() {
    constexpr std::size_t running_word = 2;
    constexpr std::size_t count_word = 3;
    if (const auto event = std::exchange(event_, {})) {
        const std::vector<std::uint64_t> words = event->read_group(1);
        if (words.size() > count_word && words[running_word] != 0 && words[count_word] != 0) {
            state_ = State::counts;
            return static_cast<double>(words[count_word]) / static_cast<double>(words[running_word]);
        }
        // Some virtual machines offer counters that stay at zero.
        if (state_ == State::untried) state_ = State::cannot;
    }
    return state_ == State::cannot ? std::optional(1.0) : std::nullopt;
}

}  // namespace trapline::hunt
