#pragma once

#include <atomic>

namespace trapline::run {

/// What the reader of a run asks of its session, which must look at them every few milliseconds.
struct Controls {
    std::atomic<bool> stop = false;
    std::atomic<bool> stop_now = false;    ///< Only with `stop`.
    std::atomic<bool> flush_last = false;  ///< The session clears it.
};

}  // namespace trapline::run
