#include "run/run_log.hpp"

#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <thread>
#include <utility>

#include "os/clock.hpp"
#include "run/outbox.hpp"

namespace trapline::run {

bool RunLog::Texts::admit(const std::string& text) {
    // A text can name a process, and there is no end of those.
    constexpr std::size_t most_texts = 100;
    if (given.size() < most_texts) return given.insert(text).second;
    if (!given.contains(text)) ++left_out;
    return false;
}

RunLog::RunLog(Outbox& outbox, Pid host) noexcept : outbox_(outbox), writer_(getpid()), host_(host) {}

void RunLog::start(Start start) {
    started_ = true;
    deliver(std::move(start));
    for (Record& record : std::exchange(early_, {})) deliver(std::move(record));
    outbox_.publish();
}

void RunLog::deliver(const Hit& hit) {
    if (started_)
        outbox_.push(hit);
    else
        early_.emplace_back(hit);
}

void RunLog::deliver(Record record) {
    if (started_)
        outbox_.push(record);
    else
        early_.push_back(std::move(record));
}

void RunLog::offer(Record record) {
    if (is_full())
        ++(std::holds_alternative<Moved>(record) ? dropped_moved_ : dropped_unseen_);
    else
        deliver(std::move(record));
}

void RunLog::lost(std::uint64_t count) noexcept {
    lost_ += count;
    lost_unreported_ += count;
}

void RunLog::notice(Notice notice) {
    Texts& texts = notices_[notice.code];
    texts.are_warnings |= notice.warning;
    if (texts.admit(notice.text)) deliver(std::move(notice));
}

void RunLog::gap(Code code, const std::string& reason) {
    if (gaps_[code.name()].admit(reason)) gaps_in_order_.emplace_back(code, reason);
}

void RunLog::warn_of_gap(Code code, const std::string& reason) {
    warn(code, reason);
    gap(code, reason);
}

void RunLog::slow_work(std::string_view what) {
    outbox_.post(Message::slow_work, what);
}

bool RunLog::host_has_gone() const noexcept {
    return outbox_.is_abandoned();
}

bool RunLog::must_stop_now() const noexcept {
    return outbox_.shared().controls.stop_now;
}

bool RunLog::is_backlogged() const noexcept {
    return outbox_.is_behind();
}

bool RunLog::is_full() const noexcept {
    return outbox_.is_full();
}

void RunLog::await_host(const std::atomic<bool>& give_up) {
    if (is_backlogged()) outbox_.publish();
    while (is_backlogged() && !give_up && !must_stop_now())
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void RunLog::report_lost() {
    if (lost_unreported_ != 0) deliver(Lost{std::exchange(lost_unreported_, 0), os::now_ns()});
}

void RunLog::publish() {
    if (!is_full()) report_lost();
    outbox_.publish();
}

void RunLog::add_site(const Site& site) {
    if (started_) outbox_.push(site);
}

void RunLog::finish(Summary summary) {
    finished_ = true;
    if (must_stop_now())
        gap("ended-early", "the run had to end at once, so its last accesses may be missing");
    report_lost();
    if (dropped_moved_ + dropped_unseen_ != 0)
        warn("records-dropped",
             fmt::format(
                 "the output fell behind, so {} moves of a watch and {} changes with no hit were left out",
                 dropped_moved_, dropped_unseen_));
    for (const auto& [code, texts] : notices_)
        if (texts.left_out != 0)
            deliver(Notice{
                texts.are_warnings,
                fmt::format("{} more notices of the kind '{}' were left out", texts.left_out, code), code});
    for (const auto& [code, reason] : gaps_in_order_) add_gap(summary, code.name(), reason);
    for (const auto& [code, texts] : gaps_)
        if (texts.left_out != 0)
            add_gap(summary, code,
                    fmt::format("{} more gaps of the kind '{}' are not listed", texts.left_out, code));
    summary.lost = lost_;
    deliver(std::move(summary));
    outbox_.publish();
}

void RunLog::release_host() {
    outbox_.shared().helper_stays = true;
    outbox_.end();
}

Start start_now(const Target& target) {
    utsname system{};
    uname(&system);
    return {.command = target.command,
            .host = system.nodename,
            .time_ns = os::now_ns(),
            .wall_time_ns = os::now_ns(CLOCK_REALTIME)};
}

}  // namespace trapline::run
