// perf-prof's output, from the raw traps of a Watcher.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trapline/report.hpp"

namespace trapline::cli {

struct Breakpoint {
    Address address = 0;
    std::uint64_t length = 1;
    Access access = Access::write;
};

/// Which frames are shown.
struct Callchain {
    bool user = true;
    bool kernel = true;
};

/// One line for each trap; with `frames`, its registers and call chain follow.
std::unique_ptr<Sink> open_trap_lines(Output output, std::vector<Breakpoint> breakpoints,
                                      std::optional<Callchain> frames, bool verbose);

/// NAME.folded and NAME.html, rooted at the pid. Once the watch has begun, an earlier NAME.folded is kept as
/// NAME.folded.old.
std::unique_ptr<Sink> open_flame_graph(const std::string& name, Callchain frames);

}  // namespace trapline::cli
