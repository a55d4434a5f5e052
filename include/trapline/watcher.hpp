// Watching another program's memory: all that `trapline watch` does.
#pragma once

#include <chrono>
#include <functional>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/error.hpp"
#include "trapline/records.hpp"
#include "trapline/run.hpp"
#include "trapline/types.hpp"

namespace trapline {

/// How traps are captured. docs/engines.md compares them.
enum class Engine { automatic, bpf, perf, ptrace };

/// "auto", "bpf", "perf" or "ptrace".
std::string_view to_string(Engine engine) noexcept;

/// docs/watching.md describes each under the option of `trapline watch` that is named here. Empty text means
/// "not given".
struct WatchOptions {
    Engine engine = Engine::automatic;
    Selection selection;
    std::vector<std::string> show;  ///< `--show`: expressions to record with each hit.
    std::string at;         ///< `--at`: `FUNC`, `FUNC:return` or `FILE:LINE`, where the SPECs are evaluated.
    std::string at_if;      ///< `--at-if`: a condition on the arrivals there.
    bool at_every = false;  ///< `--at-every`: add a watch at every arrival.
    std::string until;      ///< `--until`: `FUNC` or `FUNC:return`, which releases such a watch.
    bool pending = false;   ///< `--pending`: wait for names in later libraries and programs.
    bool no_aslr = false;   ///< `--no-aslr`: start the command without address randomisation.
    bool stop_at_hit = false;  ///< `--stop`: leave the process stopped at the first hit, untraced.
    std::optional<std::uint64_t> max_hits;             ///< `-n`
    std::optional<std::chrono::nanoseconds> duration;  ///< `-d`
    std::optional<double> budget;  ///< `--budget`: the slowdown allowed, as a share: 0.02 for 2%.
    bool registers = false;        ///< `--registers`: fill in `Hit::registers`.
    bool summary_only = false;     ///< `--summary-only`: count hits, and deliver none.
    bool progress = false;         ///< Deliver `Progress` records.
    bool exclude_user = false;     ///< Ignore accesses by user code.
    bool exclude_kernel = false;   ///< Ignore accesses by the kernel.
    /// The size in bytes of each kernel ring, a power of two; 0 lets the engine choose.
    std::size_t ring_size = 0;
    /// Told of what is about to take long, such as a download of debug information; and, with empty text,
    /// that it is done. It is called in this process, from the constructor, `next` or `ready`.
    std::function<void(std::string_view)> on_slow_work;
    /// As `trapline breakpoint` does: one `Hit` for each trap, not for each instruction, and without values.
    /// Its `ip` and stack are where the processor reported the trap, which on x86 is after the access.
    bool raw_traps = false;
    bool heap = false;  ///< `--heap`: fill in `Hit::block`, and deliver each `Moved::block_change`.
    std::vector<std::string> allocators;  ///< `--allocator`: each is `NEW,FREE`, and implies `heap`.
    bool patch = false;  ///< `--patch`: rewrite the instructions that hit most, so that they do not trap.
    std::optional<std::uint64_t> patch_after;  ///< `--patch-after`: the traps that it waits for.
    /// With `patch`: one `Hit` may stand for many, as thinned text allows. See `Hit::repeats`.
    bool fold_repeats = false;
};

/// One run of watches, as a stream of records.
///
///     for (const Hit& hit : Watcher(pid, {"config->limit"})) std::cout << hit.stack.front().function;
///
/// A slow reader never stops the target under `bpf` or `perf`: hits are then counted as lost.
class Watcher : public Run {
public:
    /// Returns once the watches are in place or pending. Throws `Error`; then no command has run any
    /// code of its own, and nothing is left armed.
    Watcher(Target target, const std::vector<std::string>& specs, WatchOptions options = {});
    Watcher(Pid pid, const std::vector<std::string>& specs, WatchOptions options = {});

    /// Delivers the hits that `Selection::last` holds so far. Safe in a signal handler and from any thread.
    void flush_last() noexcept;

    /// Iterates once over the hits alone, by calling `next`.
    class Iterator {
    public:
        using value_type = Hit;
        using difference_type = std::ptrdiff_t;

        const Hit& operator*() const noexcept { return *hit_; }
        const Hit* operator->() const noexcept { return hit_; }
        Iterator& operator++();
        void operator++(int) { ++*this; }
        bool operator==(std::default_sentinel_t /*end*/) const noexcept { return hit_ == nullptr; }

    private:
        friend Watcher;
        Watcher* watcher_ = nullptr;
        const Hit* hit_ = nullptr;
    };

    Iterator begin();
    static std::default_sentinel_t end() noexcept { return {}; }
};

}  // namespace trapline
