// What this machine lets this user do.
#pragma once

#include <string>
#include <utility>
#include <vector>

namespace trapline {

/// The result of really trying something.
struct Check {
    std::string area;  ///< "engine", "counters", "memory" or "library".
    std::string name;  ///< Such as "bpf" or "instructions".
    bool works = false;
    std::string detail;  ///< Why it does not work, or how far it does; may be empty.
    std::string remedy;  ///< The smallest one; may be empty.
};

struct Diagnosis {
    /// What bears on the checks, by name: the kernel, perf_event_paranoid, Yama, seccomp, capabilities.
    std::vector<std::pair<std::string, std::string>> settings;
    std::vector<Check> checks;
};

/// Tries each engine with a watch that must fire, the counters, and each way to read memory, all on this
/// process and on children of its own.
Diagnosis diagnose();

}  // namespace trapline
