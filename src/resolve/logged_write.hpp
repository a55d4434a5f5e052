// A write that a trampoline has made and logged. No debug register has seen it, and its values are exact.
#pragma once

#include <memory>
#include <string>

#include "resolve/watched_range.hpp"
#include "select/repeats.hpp"

namespace trapline::resolve {

struct LoggedWrite {
    const std::shared_ptr<WatchedRange>& watched;
    Tid tid;
    std::uint64_t time_ns = 0;
    Address word = 0;  ///< Aligned.
    std::uint64_t before = 0;
    std::uint64_t after = 0;
};

/// What else a hit needs.
struct LoggedDetail {
    Address ip = 0;
    const std::string* instruction = nullptr;
    Range touched;
    Access access = Access::write;
    int cpu = -1;
    const Stack& stack;
    bool stack_truncated = false;
    const select::Repeats& repeats;
};

}  // namespace trapline::resolve
