// Watching another program's memory: all that `trapline watch` does.
#pragma once

#include <chrono>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trapline/error.hpp"
#include "trapline/records.hpp"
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
    /// Told, on another thread, of what is about to take long, such as a download of debug information;
    /// and, with empty text, that it is done.
    std::function<void(std::string_view)> on_slow_work;
};

/// One run of watches, as a stream of records.
///
///     for (const Hit& hit : Watcher(pid, {"config->limit"})) std::cout << hit.stack.front().function;
///
/// The work is done on threads of its own, so a slow reader never stops the target under `bpf` or
/// `perf`. While it traces a process it wakes its own thread with SIGURG; other SIGURGs reach the
/// handler that the program had.
class Watcher {
public:
    /// Returns once the watches are in place or pending. Throws `Error`; then no command has run any
    /// code of its own, and nothing is left armed.
    Watcher(Target target, const std::vector<std::string>& specs, WatchOptions options = {});
    Watcher(Pid pid, const std::vector<std::string>& specs, WatchOptions options = {});
    Watcher(Watcher&&) noexcept;
    Watcher& operator=(Watcher&&) noexcept;
    /// Disarms and detaches. The program runs on.
    ~Watcher();

    /// Waits for the next record: `Start` first, `Summary` last, then null. The record is valid until
    /// the next call. Throws `Error`, after the summary, if the run failed.
    const Record* next();

    /// Would `next` return at once? If not, this is the moment to flush output.
    bool ready() const;

    /// Ends the watches without waiting for the program; the remaining records and the summary follow.
    /// Safe in a signal handler and from any thread.
    void stop() noexcept;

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

private:
    friend struct WatcherMaker;
    class Run;
    explicit Watcher(std::unique_ptr<Run> run) noexcept;
    std::unique_ptr<Run> run_;
};

}  // namespace trapline
