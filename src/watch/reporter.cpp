#include "watch/reporter.hpp"

#include <fmt/format.h>

#include "base/text.hpp"
#include "os/clock.hpp"

namespace trapline::watch {

Reporter::Reporter(const Request& request, run::RunLog& log)
    : request_(request),
      log_(log),
      selector_(request.options.selection),
      digest_(request.options.selection),
      covered_(request.specs.size()),
      unplaced_reasons_(request.specs.size(),
                        request.at ? fmt::format("no arrival at {} made it", printable(request.options.at))
                                   : "no library or program had that name") {}

void Reporter::start(Start start) {
    roots_ = start.pids;
    log_.start(std::move(start));
}

void Reporter::placed(std::size_t watch, const expr::Place& place, std::uint64_t word_size) {
    unplaced_reasons_[watch].reset();
    covered_[watch] = {place, word_size};
}

void Reporter::set_unplaced_reason(std::size_t watch, std::string_view why) {
    if (unplaced_reasons_[watch]) unplaced_reasons_[watch] = why;
}

void Reporter::execed(Pid pid, const std::string& comm) {
    if (is_root(pid))
        log_.notice("exec-ends-watch",
                    fmt::format("process {} now runs {}, which ends its watches; --pending would follow it",
                                pid.value, printable(comm)));
}

void Reporter::hit(const Hit& hit, select::Verdict verdict, bool keep, const select::Repeats& repeats) {
    Covered& covered = covered_[hit.watch_index];
    // With --at it is the memory that is watched, whoever has it.
    if (!request_.at && expr::is_freed_by(covered.place, hit.stack)) {
        moved(hit.watch_index, hit.pid, {});
        covered.freed_in = hit.pid;
        return;
    }
    if (covered.place.type || hit.size != covered.word_size)
        return report_if_selected(hit, verdict, keep, repeats);
    Hit in_hex;
    report_if_selected(mapped_words_.show_in_hex(hit, in_hex) ? in_hex : hit, verdict, keep, repeats);
}

void Reporter::report_if_selected(const Hit& hit, select::Verdict verdict, bool keep,
                                  const select::Repeats& repeats) {
    if (has_enough() || !selector_.accepts(hit, verdict)) return;
    bool delivered = !request_.options.summary_only && !request_.options.selection.last;
    if (delivered && !keep && log_.is_full()) {
        if (request_.options.max_hits) return lost(1);
        delivered = false;
        ++counted_only_;
    }
    auto block = find_block_ ? find_block_(hit) : std::nullopt;
    if (!block) return take(hit, delivered, repeats);
    Hit in_block = hit;
    in_block.freed = !block->freed_at.empty();
    in_block.block = std::move(block);
    take(in_block, delivered, repeats);
}

bool Reporter::count(const Hit& hit, std::uint64_t count) {
    if (request_.condition || !selector_.accepts_all() || request_.options.max_hits || find_block_ ||
        covered_[hit.watch_index].place.container || has_enough())
        return false;
    digest_.add(hit, count);
    counted_only_ += count;
    return true;
}

void Reporter::take(const Hit& hit, bool is_delivered, const select::Repeats& repeats) {
    digest_.add(hit, repeats);
    if (is_delivered && repeats.count == 0) {
        log_.deliver(hit);
    } else if (is_delivered) {
        Hit folded = hit;
        folded.repeats = repeats.count;
        log_.deliver(folded);
    }
    if (request_.options.stop_at_hit) stopper_ = hit.pid;
}

bool Reporter::has_enough() const noexcept {
    return stopper_ || digest_.hits() == request_.options.max_hits || log_.host_has_gone() ||
           log_.must_stop_now();
}

void Reporter::moved(std::size_t watch, Pid pid, std::optional<Address> address) {
    if (!address && covered_[watch].freed_in == pid) return;
    if (log_.has_started() && !request_.options.summary_only && !request_.options.selection.last)
        log_.offer(Moved{request_.specs[watch].text, address, os::now_ns(), pid});
}

void Reporter::block_changed(std::size_t watch, Moved change) {
    if (has_enough() || request_.options.summary_only) return;
    change.watch = request_.specs[watch].text;
    request_.options.selection.last ? digest_.add(std::move(change)) : log_.offer(std::move(change));
}

void Reporter::unseen(Unseen change) {
    if (has_enough()) return;
    // Each trap can show such a change. They must not flood a run that leaves out most hits.
    constexpr std::uint64_t least_gap_ns = 100 * os::millisecond;
    const Selection& selection = request_.options.selection;
    if (request_.options.summary_only || selection.last || request_.condition) {
        std::uint64_t& due_ns = next_unseen_ns_[change.watch];
        if (change.time_ns < due_ns) return;
        due_ns = change.time_ns + least_gap_ns;
    }
    log_.offer(std::move(change));
}

void Reporter::lost(std::uint64_t count) {
    if (!has_enough()) log_.lost(count);
}

void Reporter::crash(Crash crash) {
    log_.deliver(std::move(crash));
    flush_last();
}

void Reporter::suspended(int signal) {
    if (stopper_) return;
    log_.deliver(Suspended{signal});
    log_.publish();
}

void Reporter::flush_last() {
    for (Record& record : digest_.take_last())
        if (!request_.options.summary_only) log_.deliver(std::move(record));
}

void Reporter::progress() {
    if (request_.options.progress && !log_.is_backlogged())
        log_.deliver(Progress{os::now_ns(), digest_.hits(), log_.lost(), digest_.sites()});
}

void Reporter::finish(Summary summary) {
    flush_last();
    if (const auto gap = selector_.gap()) log_.warn_of_gap("condition-unknown", *gap);
    if (const auto gap = selector_.truncation_gap()) log_.warn_of_gap("stack-truncated", *gap);
    if (counted_only_ != 0)
        log_.gap("hits-counted-only",
                 fmt::format("trapline fell behind, so {} of the hits were only counted: their records are "
                             "missing, and their values and callers may be",
                             counted_only_));
    for (Notice& warning : selector_.warnings()) log_.notice(std::move(warning));
    for (Notice& warning : digest_.warnings()) log_.notice(std::move(warning));
    for (std::size_t watch = 0; watch < unplaced_reasons_.size(); ++watch)
        if (unplaced_reasons_[watch])
            log_.warn_of_gap("never-watched",
                             fmt::format("'{}' was never watched: {}", printable(request_.specs[watch].text),
                                         *unplaced_reasons_[watch]));
    if (request_.until && !released_ && digest_.hits() != 0)
        log_.warn("until-unused",
                  fmt::format("--until released no watch: {} never {} the pointer that one was made through",
                              printable(request_.until->where),
                              request_.until->on_return ? "returned" : "got as its first argument"));
    digest_.summarize(summary, [this](const Site& site) { log_.add_site(site); });
    summary.time_ns = os::now_ns();
    log_.finish(std::move(summary));
}

}  // namespace trapline::watch
