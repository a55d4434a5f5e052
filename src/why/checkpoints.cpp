#include "why/checkpoints.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "os/perf_event.hpp"
#include "os/proc.hpp"

namespace trapline::why {
namespace {

constexpr std::uint64_t ticks_in_a_span = 16;
constexpr std::uint64_t shortest_tick_ns = 10'000;
constexpr std::size_t most_checkpoints = 256;
/// In the worst case a checkpoint comes to own a copy of all the program's memory.
constexpr std::uint64_t most_bytes_in_forks = std::uint64_t{2} << 30;

/// Harmless if it should ever be delivered.
constexpr int tick_signal = SIGURG;

/// Interrupts a thread after each period of its own processor time. Without it the ticks come from the
/// controller's timer, and are late when the machine is busy.
std::optional<os::PerfEvent> open_ticks(Tid thread, std::uint64_t period_ns) {
    perf_event_attr attributes{
        .type = PERF_TYPE_SOFTWARE, .size = sizeof attributes, .config = PERF_COUNT_SW_TASK_CLOCK};
    attributes.sample_period = period_ns;
    attributes.exclude_kernel = attributes.exclude_hv = 1;
    try {
        os::PerfEvent event(attributes, {thread, {}});
        event.signal_at_overflow(thread, tick_signal);
        return event;
    } catch (const Error&) {
        return {};
    }
}

/// A copy's writes to such memory would reach the other copies, or a file.
bool writes_shared_memory(Pid pid) {
    return std::ranges::any_of(os::mappings_of(pid), [](const os::Mapping& mapping) {
        return mapping.shared && (mapping.protection & PROT_WRITE) != 0;
    });
}

std::uint64_t resident_bytes(Pid pid) {
    constexpr int field = 24;
    return os::stat_field(os::main_thread(pid), field).value_or(0) * os::page_size();
}

/// One rerun to a target, which forks at intervals.
class ForkingRun {
public:
    /// Adds each fork to `forks`. There are none after `span_ns`.
    ForkingRun(Command& command, const Subject& subject, const Moment& target, std::uint64_t span_ns,
               std::set<Pid>& forks)
        : command_(command),
          tracer_(command.controller.tracer()),
          rerun_(command, subject, target),
          target_(target),
          span_ns_(span_ns),
          period_ns_(std::max(std::min(span_ns, target.distance_ns) / ticks_in_a_span, shortest_tick_ns)),
          forks_(forks) {
        journal_ = target.from != nullptr ? target.from->journal : std::make_shared<Journal>();
    }

    /// The forks from which a copy can reach the target, with counts and times since `target.from`.
    std::vector<Checkpoint> run() {
        find_thread();
        while (!rerun_.has_passed(target_)) {
            const auto stop = rerun_.advance(std::chrono::nanoseconds(period_ns_ * (ticks_ ? 4 : 1)));
            if (const auto thread = find_thread(); thread && judge(stop, *thread) && is_due()) fork(*thread);
        }
        ticks_.reset();
        length_ns_ = rerun_.time_ns() - forking_ns_;
        // A copy must also get through the steps.
        rerun_.reach(target_);
        return std::move(made_);
    }

    /// After `run`: the processor time to the target.
    std::uint64_t length_ns() const noexcept { return length_ns_; }

private:
    std::optional<Tid> find_thread() {
        const control::Process* process = rerun_.execution().subject();
        if (process == nullptr) return {};
        for (const Tid thread : tracer_.threads(process->pid)) {
            const Execution::Member* member = rerun_.execution().member(thread);
            if (member == nullptr || member->key != target_.thread) continue;
            if (std::exchange(ticked_, thread) != thread) ticks_ = open_ticks(thread, period_ns_);
            return thread;
        }
        return {};
    }

    bool is_due() const {
        const std::uint64_t now = rerun_.time_ns();
        return !rerun_.has_passed(target_) && now >= due_ns_ && now < span_ns_;
    }

    /// Drops the forks whose copies could not get past this stop. Returns whether the thread could be forked
    /// now.
    bool judge(const std::optional<trace::Stop>& stop, Tid thread) {
        using enum trace::Stop::Kind;
        if (!stop) return true;
        if (stop->pid != rerun_.process().pid) return false;
        if (stop->kind == signal && stop->signal == tick_signal &&
            trace::Tracee(stop->tid).signal_info().si_code > 0) {
            tracer_.signals().suppress(stop->tid);
            return stop->tid == thread;
        }
        // The end of a count.
        if (signal_at(*stop) == SIGSTOP) return false;
        const bool can_pass =
            stop->tid == thread &&
            (stop->kind == debug_trap || stop->kind == syscall_exit || rerun_.has_passed(target_) ||
             (stop->kind == syscall_entry && Inputs::can_replay(stop->syscall, rerun_.process().memory)));
        if (!can_pass) drop(made_.size());
        return can_pass && stop->kind == syscall_exit && !trace::asks_for_restart(stop->syscall.result);
    }

    void drop(std::size_t count) {
        std::set<Pid> pids;
        for (std::size_t i = 0; i < count; ++i) pids.insert(made_[i].pid);
        made_.erase(made_.begin(), made_.begin() + static_cast<std::ptrdiff_t>(count));
        // Waiting for their ends would resume this rerun, so `Checkpoints` does that later.
        for (const Pid pid : pids) {
            tracer_.park(os::main_thread(pid), false);
            kill(pid.value, SIGKILL);
        }
    }

    /// A fork has only the one thread, so the others must be asleep, and stay so until the target.
    void fork(Tid thread) {
        const Pid pid = rerun_.process().pid;
        command_.controller.hold(pid);
        const auto asleep = tracer_.syscalls().in_progress(pid);
        if (tracer_.has_waiting() || rerun_.execution().has_waiting() || tracer_.stopped(thread) == nullptr ||
            asleep.size() + 1 != tracer_.threads(pid).size())
            return;
        const std::uint64_t now = rerun_.time_ns();
        due_ns_ = now + period_ns_ * 3 / 4;
        if (writes_shared_memory(pid)) return;
        if (ticks_) ticks_->disable();
        if (const auto child = rerun_.execution().fork(thread)) {
            forks_.insert(*child);
            if (target_.from == nullptr) rerun_.execution().inputs().record_all(*journal_);
            made_.push_back({*child, target_.thread, journal_, rerun_.execution().inputs().cursor(), nullptr,
                             rerun_.count(target_.event, target_.thread), now - forking_ns_});
        }
        const std::size_t most =
            std::clamp<std::uint64_t>(most_bytes_in_forks / (resident_bytes(pid) + 1), 2, ticks_in_a_span);
        if (made_.size() > most) drop(1);
        const std::uint64_t spent = rerun_.time_ns() - now;
        forking_ns_ += spent;
        due_ns_ += spent;
        if (span_ns_ != UINT64_MAX) span_ns_ += spent;
        // The run is longer than it was thought to be.
        if (++count_ % (2 * ticks_in_a_span) == 0) ticks_ = open_ticks(thread, period_ns_ *= 2);
        if (ticks_) ticks_->enable();
    }

    Command& command_;
    trace::Tracer& tracer_;
    Rerun rerun_;
    Moment target_;
    std::uint64_t span_ns_;
    std::uint64_t period_ns_;
    std::set<Pid>& forks_;
    std::shared_ptr<Journal> journal_;
    std::optional<os::PerfEvent> ticks_;
    Tid ticked_;
    std::uint64_t due_ns_ = period_ns_ * 3 / 4;
    std::uint64_t count_ = 0;
    std::vector<Checkpoint> made_;

    std::uint64_t forking_ns_ = 0;
    std::uint64_t length_ns_ = 0;
};

}  // namespace

Moment CheckpointSeries::target_from(const Checkpoint* checkpoint) const {
    Moment moment = target;
    if (checkpoint == target.from) return moment;
    moment.from = checkpoint;
    moment.count -= checkpoint->count;
    moment.distance_ns -= std::min(moment.distance_ns, checkpoint->time_ns);
    return moment;
}

const Checkpoint* CheckpointSeries::previous(const Checkpoint* checkpoint) const {
    const auto place = std::ranges::find(checkpoints, checkpoint);
    return place == checkpoints.begin() ? target.from : *std::prev(place);
}

Checkpoints::~Checkpoints() {
    command_.kill_all(forks_);
}

bool Checkpoints::add_to(CheckpointSeries& series, const Checkpoint* from, std::uint64_t span_ns) {
    if (!is_allowed_ || checkpoints_.size() >= most_checkpoints) return false;
    std::vector<Checkpoint> made;
    {
        ForkingRun run(command_, subject_, series.target_from(from), span_ns, forks_);
        made = run.run();
        if (series.checkpoints.empty()) series.target.distance_ns = run.length_ns();
    }
    // Each checkpoint that is kept costs a rerun whenever an event is sought before it.
    for (const std::size_t from_end : {1, 4, 9}) {
        if (from_end > made.size()) break;
        Checkpoint& kept = checkpoints_.emplace_back(made[made.size() - from_end]);
        kept.series = &series;
        kept.count += from != series.target.from ? from->count : 0;
        kept.time_ns += from != series.target.from ? from->time_ns : 0;
        series.checkpoints.push_back(&kept);
    }
    std::ranges::stable_sort(series.checkpoints, {}, &Checkpoint::time_ns);
    std::set<Pid> spare = std::exchange(forks_, {});
    for (const Checkpoint& kept : checkpoints_) forks_.insert(spare.extract(kept.pid));
    command_.kill_all(spare);
    return !made.empty();
}

std::optional<Moment> Checkpoints::approach(const Moment& moment) {
    auto series = std::ranges::find_if(
        series_, [&](const CheckpointSeries& each) { return each.target.is_same(moment); });
    if (series == series_.end()) {
        series_.push_back({moment});
        series = std::prev(series_.end());
        // The first try learns the true distance, which the stops of earlier reruns have stretched.
        if (!add_to(*series, moment.from, UINT64_MAX) && series->target.distance_ns < moment.distance_ns / 4)
            add_to(*series, moment.from, UINT64_MAX);
    }
    return series->checkpoints.empty() ? std::nullopt
                                       : std::optional(series->target_from(series->checkpoints.back()));
}

bool Checkpoints::add_before(const Checkpoint& later) {
    CheckpointSeries& series = *later.series;
    const Checkpoint* earlier = series.previous(&later);
    const std::uint64_t span_ns = later.time_ns - (earlier != series.target.from ? earlier->time_ns : 0);
    if (span_ns > 2 * shortest_tick_ns && !indivisible_.contains(&later) &&
        add_to(series, earlier, span_ns) && series.previous(&later) != earlier)
        return true;
    indivisible_.insert(&later);
    return false;
}

}  // namespace trapline::why
