// Recordings as one run: merged in order of time, selected from again, and summed up again.
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "base/codes.hpp"
#include "base/text.hpp"
#include "expr/evaluate.hpp"
#include "report/findings.hpp"
#include "report/recording.hpp"
#include "report/wording.hpp"
#include "select/digest.hpp"
#include "select/groups.hpp"
#include "select/selector.hpp"

namespace trapline {
namespace {

class NoMemory final : public Memory {
public:
    std::size_t read_some(Address /*address*/, std::span<std::byte> /*into*/) override { return 0; }
};

/// One file, and the run in it that is being read.
struct ReplaySource {
    ReplaySource(const std::string& path, report::RecordParser& parser) : recording(path, parser) {}

    report::Recording recording;
    std::uint64_t shift_ns = 0;              ///< Added to its times, modulo 2^64, it gives the merged run's.
    std::uint64_t time_ns = 0;               ///< Of its latest record, shifted.
    std::unique_ptr<select::Digest> digest;  ///< Null between runs.
    bool has_every_hit = true;
    std::uint64_t hits = 0;
    std::uint64_t lost = 0;
    std::string hunt;
    std::vector<Finding> findings;
};

/// The runs that hunted for one thing.
struct Hunts {
    double weight = 0;
    std::vector<Finding> findings;  ///< Each share is multiplied by the weight of its run.
};

void add_once(std::vector<std::string>& texts, const std::string& text) {
    if (!text.empty() && std::ranges::find(texts, text) == texts.end()) texts.push_back(text);
}

}  // namespace

class Replay::State {
public:
    State(const std::vector<std::string>& paths, const Selection& selection)
        : selection_(selection), selector_(selection), last_(selection) {
        if (paths.empty()) throw Error(Error::Kind::usage, "there is no recording to read");
        if (!selection.condition.empty()) condition_.emplace(expr::parse_expression(selection.condition));
        for (const std::string& path : paths) sources_.emplace_back(path, parser_);
        settle_options();
        pending_.emplace_back(merge_starts());
        for (ReplaySource& source : sources_) enqueue(source);
    }

    const Record* next() {
        for (;;) {
            if (!pending_.empty()) {
                delivered_ = std::move(pending_.front());
                pending_.pop_front();
                return &delivered_;
            }
            if (ReplaySource* taken = std::exchange(taken_, nullptr)) {
                taken->recording.advance();
                enqueue(*taken);
            } else if (!queue_.empty()) {
                std::ranges::pop_heap(queue_, is_later);
                taken_ = queue_.back();
                queue_.pop_back();
                if (take(*taken_)) return taken_->recording.current();
            } else if (!std::exchange(finished_, true)) {
                finish();
            } else {
                return nullptr;
            }
        }
    }

    const SinkOptions& options() const noexcept { return options_; }

    std::optional<double> share_read() const {
        double read = 0;
        double size = 1;
        for (const ReplaySource& source : sources_) {
            const auto own_size = source.recording.lines().size();
            if (!own_size) return {};
            read += static_cast<double>(source.recording.lines().bytes_read());
            size += static_cast<double>(*own_size);
        }
        return std::min(read / size, 1.0);
    }

private:
    static bool is_later(const ReplaySource* one, const ReplaySource* other) {
        return one->time_ns > other->time_ns;
    }

    bool filters() const {
        return selection_.changes_only || condition_ || !selection_.from.empty() ||
               !selection_.not_from.empty();
    }

    void settle_options() {
        options_ = {.summary_only = true,
                    .last_hits = true,
                    .by = selection_.by.value_or(sources_.front().recording.options().by)};
        for (const ReplaySource& source : sources_) {
            const SinkOptions& own = source.recording.options();
            if (own.summary_only && (filters() || selection_.last || own.by != options_.by))
                throw Error(Error::Kind::usage,
                            source.recording.lines().name() +
                                " holds only a summary, so its hits cannot be picked or regrouped",
                            "give these options to `trapline watch`, or record without --summary-only");
            options_.summary_only &= own.summary_only;
            options_.last_hits &= own.last_hits;
        }
        options_.last_hits |= selection_.last.has_value();
    }

    Start merge_starts() {
        Start merged{.sees_kernel = true};
        std::vector<std::string> engines;
        std::vector<std::string> hosts;
        std::vector<std::string> hunts;
        for (ReplaySource& source : sources_) {
            const auto* start = std::get_if<Start>(source.recording.current());
            if (start == nullptr) continue;
            add_once(engines, start->engine);
            add_once(hosts, start->host);
            add_once(hunts, start->hunt);
            for (const WatchInfo& watch : start->watches)
                if (watch_indices_.try_emplace(watch.watch, watch_indices_.size()).second)
                    merged.watches.push_back(watch);
            merged.why |= start->why;
            merged.sees_kernel &= start->sees_kernel;
            if (merged.command.empty()) merged.command = start->command;
            merged.pids.insert(merged.pids.end(), start->pids.begin(), start->pids.end());
            if (merged.wall_time_ns != 0 && merged.wall_time_ns <= start->wall_time_ns) continue;
            merged.time_ns = start->time_ns;
            merged.wall_time_ns = start->wall_time_ns;
        }
        merged.engine = join(engines, "+");
        merged.host = join(hosts, ", ");
        merged.hunt = join(hunts, ", ");
        if (merged.wall_time_ns != 0) epoch_ns_ = merged.wall_time_ns - merged.time_ns;
        return merged;
    }

    /// Each machine has a monotonic clock of its own, so times are compared by way of the wall clock.
    void enqueue(ReplaySource& source) {
        Record* record = source.recording.current();
        if (record == nullptr) return end_run(source, nullptr);
        if (const auto* start = std::get_if<Start>(record); start && start->wall_time_ns != 0 && epoch_ns_)
            source.shift_ns = start->wall_time_ns - start->time_ns - *epoch_ns_;
        if (std::uint64_t* time_ns = report::time_of(*record); time_ns && *time_ns != 0)
            source.time_ns = *time_ns += source.shift_ns;
        queue_.push_back(&source);
        std::ranges::push_heap(queue_, is_later);
    }

    /// Is the source's current record to be delivered?
    bool take(ReplaySource& source) {
        Record& record = *source.recording.current();
        const bool is_start = std::holds_alternative<Start>(record);
        if (is_start) end_run(source, nullptr);
        if (is_start) source.hunt = std::get<Start>(record).hunt;
        if (!source.digest) begin_run(source);
        if (auto* hit = std::get_if<Hit>(&record)) return take_hit(source, *hit);
        if (auto* finding = std::get_if<Finding>(&record)) {
            source.findings.push_back(std::move(*finding));
            return false;
        }
        if (auto* moved = std::get_if<Moved>(&record); moved && moved->block_change && selection_.last) {
            last_.add(std::move(*moved));
            return false;
        }
        if (const auto* lost = std::get_if<Lost>(&record)) source.lost += lost->count;
        auto* summary = std::get_if<Summary>(&record);
        if (summary != nullptr) end_run(source, summary);
        return !is_start && summary == nullptr;
    }

    bool take_hit(ReplaySource& source, Hit& hit) {
        ++source.hits;
        hit.watch_index = watch_indices_.try_emplace(hit.watch, watch_indices_.size()).first->second;
        if (!selector_.accepts(hit, select::judge(condition_, {.memory = no_memory_, .hit = &hit})))
            return false;
        source.digest->add(hit);
        if (selection_.last) last_.add(hit);
        return !selection_.last;
    }

    void begin_run(ReplaySource& source) const {
        source.digest = std::make_unique<select::Digest>(Selection{.by = options_.by});
        source.has_every_hit =
            !source.recording.options().summary_only && !source.recording.options().last_hits;
        source.hits = source.lost = 0;
    }

    /// `recorded` is null if the run has no summary.
    void end_run(ReplaySource& source, Summary* recorded) {
        if (!source.digest) return;
        const std::string& name = source.recording.lines().name();
        Summary counted;
        std::exchange(source.digest, nullptr)->summarize(counted);
        total_.time_ns = std::max(total_.time_ns, source.time_ns);
        if (!source.hunt.empty() || !source.findings.empty()) end_hunt(source, recorded);
        if (recorded == nullptr) {
            total_.lost += source.lost;
            warn_of_gap("recording-cut-short",
                        fmt::format("{} was cut short: it ends after {}, with no summary", name,
                                    report::counted(source.hits, "whole hit")));
            return select::merge(total_, counted);
        }

        if (!total_.explanation) total_.explanation = std::move(recorded->explanation);
        total_.lost += recorded->lost;
        for (std::size_t i = 0; i < recorded->gaps.size(); ++i)
            add_gap(total_, recorded->gap_codes[i], recorded->gaps[i]);
        if (recorded->watched_share)
            total_.watched_share = std::min(total_.watched_share.value_or(1), *recorded->watched_share);
        if (recorded->exit && (!total_.exit || total_.exit->shell_status() == 0))
            total_.exit = recorded->exit;
        if (source.hits >= recorded->hits) return select::merge(total_, counted);

        // Only the recorded summary knows of hits that were never written.
        if ((!source.has_every_hit || source.hits == 0) && !filters() && recorded->by == options_.by) {
            for (Hit& hit : recorded->final_writes) hit.time_ns += source.shift_ns;
            return select::merge(total_, *recorded);
        }
        warn_of_gap("hits-not-recorded",
                    fmt::format("{} holds {} of its run's {}, and only those are counted", name,
                                report::grouped(source.hits), report::counted(recorded->hits, "hit")));
        select::merge(total_, counted);
    }

    /// Each run's shares count for as much as it has samples, among the hunts for the same thing.
    void end_hunt(ReplaySource& source, const Summary* recorded) {
        const std::uint64_t samples = recorded != nullptr ? recorded->samples.value_or(0) : 0;
        total_.samples = total_.samples.value_or(0) + samples;
        if (recorded != nullptr && total_.weighted_by != "time") total_.weighted_by = recorded->weighted_by;
        if (recorded != nullptr && recorded->coverage) add_coverage(*recorded->coverage);
        const double weight = std::max(static_cast<double>(samples), 1.0);
        Hunts& hunts = hunts_[source.hunt];
        hunts.weight += weight;
        for (Finding& finding : std::exchange(source.findings, {})) {
            finding.share *= weight;
            hunts.findings.push_back(std::move(finding));
        }
    }

    /// Recordings do not say which instructions they have in common, so the one that saw most stands for all.
    void add_coverage(Coverage coverage) {
        const Coverage before = total_.coverage.value_or(Coverage{.runs = 0});
        total_.coverage = before.shared > coverage.shared ? before : coverage;
        total_.coverage->runs = before.runs + coverage.runs;
        total_.coverage->left_out = std::max(before.left_out, coverage.left_out);
    }

    void warn_of_gap(Code code, const std::string& gap) {
        pending_.emplace_back(warning_of(code, gap));
        add_gap(total_, code.name(), gap);
    }

    void finish() {
        report::Findings findings(selection_);
        for (auto& [name, hunts] : hunts_) {
            for (Finding& finding : hunts.findings) {
                finding.share /= hunts.weight;
                findings.add(std::move(finding));
            }
        }
        for (Finding& finding : findings.ranked()) pending_.emplace_back(std::move(finding));
        for (Record& record : last_.take_last()) pending_.push_back(std::move(record));
        for (Notice& notice : selector_.warnings()) pending_.emplace_back(std::move(notice));
        if (const auto gap = selector_.gap()) warn_of_gap("condition-unknown", *gap);
        if (const auto gap = selector_.truncation_gap()) warn_of_gap("stack-truncated", *gap);
        total_.by = options_.by;
        pending_.emplace_back(std::move(total_));
    }

    Selection selection_;
    select::Selector selector_;
    select::Digest last_;  ///< Only keeps the last hits: each run counts for itself.
    std::optional<expr::Bound> condition_;
    NoMemory no_memory_;
    report::RecordParser parser_;
    std::deque<ReplaySource> sources_;
    std::vector<ReplaySource*> queue_;  ///< A heap, with the earliest current record on top.
    ReplaySource* taken_ = nullptr;
    std::map<std::string, std::size_t> watch_indices_;
    std::optional<std::uint64_t> epoch_ns_;  ///< The wall time at which the merged run's clock read 0.
    SinkOptions options_;
    std::deque<Record> pending_;
    Record delivered_;
    std::map<std::string, Hunts> hunts_;
    Summary total_;
    bool finished_ = false;
};

Replay::Replay(const std::vector<std::string>& paths, const Selection& selection)
    : state_(std::make_unique<State>(paths, selection)) {}
Replay::Replay(Replay&&) noexcept = default;
Replay& Replay::operator=(Replay&&) noexcept = default;
Replay::~Replay() = default;

const Record* Replay::next() {
    return state_->next();
}

SinkOptions Replay::sink_options() const {
    return state_->options();
}

std::optional<double> Replay::share_read() const {
    return state_->share_read();
}

}  // namespace trapline
