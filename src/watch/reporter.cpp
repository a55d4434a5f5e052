#include "watch/reporter.hpp"

#include "os/clock.hpp"

namespace trapline::watch {
namespace {

/// Notices and gaps can name processes, of which there is no end.
constexpr std::size_t most_remarks = 100;

}  // namespace

Reporter::Reporter(const Request& request, Outbox& outbox)
    : request_(request), outbox_(outbox), digest_(request.options.select) {}

void Reporter::start(Start start) {
    outbox_.push(std::move(start));
    started_ = true;
    for (Notice& notice : std::exchange(early_, {})) outbox_.push(std::move(notice));
    outbox_.publish();
}

void Reporter::hit(const Hit& hit, bool keep) {
    if (has_enough()) return;
    const bool delivered = !request_.options.summary_only && !request_.options.select.last;
    if (delivered && !keep && outbox_.is_full()) return lost(1);
    digest_.add(hit);
    if (delivered) outbox_.push(hit);
    if (request_.options.stop) stopper_ = hit.pid;
}

bool Reporter::has_enough() const noexcept {
    return stopper_ || digest_.hits() == request_.options.max_hits;
}

void Reporter::moved(std::size_t watch, Pid pid, std::optional<Address> address) {
    if (started_ && !request_.options.summary_only && !request_.options.select.last && !outbox_.is_full())
        outbox_.push(Moved{request_.specs[watch].text, address, os::now_ns(), pid});
}

void Reporter::unseen(Unseen change) {
    if (!has_enough() && !outbox_.is_full()) outbox_.push(std::move(change));
}

void Reporter::lost(std::uint64_t count) {
    if (has_enough()) return;
    lost_ += count;
    lost_unreported_ += count;
}

void Reporter::crash(Crash crash) {
    has_crash_ = true;
    outbox_.push(std::move(crash));
    flush_last();
}

void Reporter::suspended(int signal) {
    if (stopper_) return;
    outbox_.push(Suspended{signal});
    publish();
}

void Reporter::notice(const std::string& text, bool warning) {
    if (said_.size() == most_remarks || !said_.insert(text).second) return;
    if (started_)
        outbox_.push(Notice{warning, text});
    else
        early_.push_back({warning, text});
}

void Reporter::gap(const std::string& reason) {
    if (gaps_.size() < most_remarks && std::ranges::count(gaps_, reason) == 0) gaps_.push_back(reason);
}

void Reporter::flush_last() {
    for (const Hit& hit : digest_.take_last())
        if (!request_.options.summary_only) outbox_.push(hit);
}

void Reporter::progress() {
    if (request_.options.progress && !outbox_.is_full())
        outbox_.push(Progress{os::now_ns(), digest_.hits(), lost_, digest_.sites()});
}

void Reporter::publish() {
    if (lost_unreported_ != 0 && !outbox_.is_full())
        outbox_.push(Lost{std::exchange(lost_unreported_, 0), os::now_ns()});
    outbox_.publish();
}

void Reporter::finish(Summary summary) {
    flush_last();
    if (lost_unreported_ != 0) outbox_.push(Lost{lost_unreported_, os::now_ns()});
    for (Notice& warning : digest_.warnings()) outbox_.push(std::move(warning));
    digest_.summarize(summary);
    summary.lost = lost_;
    summary.gaps = gaps_;
    summary.time_ns = os::now_ns();
    outbox_.push(std::move(summary));
    outbox_.publish();
}

}  // namespace trapline::watch
