// What the caller of src/resolve supplies once for a run.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/codes.hpp"
#include "select/repeats.hpp"
#include "select/selector.hpp"
#include "trapline/records.hpp"

namespace trapline::resolve {

struct Settings {
    std::vector<std::string> watches;  ///< The text of each SPEC, by `WatchedRange::watch`.
    std::vector<std::string> show;     ///< The text of each `--show`.
    bool has_condition = false;
    bool judges_old = false;      ///< Does it depend on its old value whether a hit is reported?
    bool with_registers = false;  ///< Fill in `Hit::registers`.
    bool exclude_user = false;
    bool exclude_kernel = false;
    /// Pass each hit on while its thread is still stopped, rather than wait for traps that could cast doubt
    /// on its value.
    bool without_delay = false;
    bool only_sums = false;       ///< Nobody wants the hits one by one, so a hit may stand for its `Repeats`.
    bool whole_machine = false;   ///< Every process is watched, so all writes to kernel memory are seen.
    bool some_cpus_only = false;  ///< Accesses on the other CPUs go unseen.
};

/// Tells the time in nanoseconds, on the clock of `capture::Event::time_ns`.
using Clock = std::function<std::uint64_t()>;

/// Where the results go.
class Output {
public:
    /// Takes every hit, in order, for a `select::Selector` to decide on. If `keep` is set, the hit must not
    /// be dropped however slow the host is.
    virtual void hit(const Hit& hit, select::Verdict verdict, bool keep, const select::Repeats& repeats) = 0;
    virtual void unseen(Unseen change) = 0;
    virtual void gap(Code code, const std::string& reason) = 0;

protected:
    ~Output() = default;
};

}  // namespace trapline::resolve
