// All that a session tells its host: records, notices, and the reasons why the result may be incomplete.
#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/codes.hpp"
#include "trapline/records.hpp"

namespace trapline::run {

class Outbox;

/// The first record of a run that begins now, before its engine and its watches are known.
Start start_now(const Target& target);

/// Whatever it drops, it counts, and reports the count by the end.
class RunLog {
public:
    /// `host` is the process that reads the records.
    RunLog(Outbox& outbox, Pid host) noexcept;

    /// Is it this process or the host? Their accesses to kernel memory are the run's own work.
    bool is_ours(Pid pid) const noexcept { return pid == writer_ || pid == host_; }

    /// Delivers the first record, and then those that came before it.
    void start(Start start);
    bool has_started() const noexcept { return started_; }

    /// These never drop a record, so ask `is_full` first for a kind that has no end.
    void deliver(const Hit& hit);
    void deliver(Record record);
    /// For `Moved` and `Unseen`: delivers it, or only counts it while the log is full.
    void offer(Record record);
    /// Counts traps that could not be kept.
    void lost(std::uint64_t count) noexcept;
    std::uint64_t lost() const noexcept { return lost_; }

    /// Each text is given once. Past a limit for each code, further texts are only counted.
    void notice(Notice notice);
    void notice(Code code, std::string text) { notice(notice_of(code, std::move(text))); }
    /// For what cannot make the summary wrong. What can is a gap.
    void warn(Code code, std::string text) { notice(warning_of(code, std::move(text))); }
    /// An access may have been missed, for this reason. The summary is then not exact.
    void gap(Code code, const std::string& reason);
    /// A gap that the user should hear of at once.
    void warn_of_gap(Code code, const std::string& reason);
    /// For `WatchOptions::on_slow_work`. It reaches the host at once, and may be called from any thread.
    void slow_work(std::string_view what);

    /// Has the host fallen far behind?
    bool is_backlogged() const noexcept;
    /// Is it so far behind that there is no room for more records?
    bool is_full() const noexcept;
    /// Has the host died, or destroyed its `Run`? Then nothing more will be read.
    bool host_has_gone() const noexcept;
    /// Has the host called `Run::stop_now`?
    bool must_stop_now() const noexcept;
    /// Returns when the host is no longer far behind, or `give_up` is set.
    void await_host(const std::atomic<bool>& give_up = false);

    /// Lets the host have the records so far. Until then they may wait for a batch to fill.
    void publish();
    /// In place of the `sites` of the summary that `finish` is to get, so that they are never all in memory
    /// on both sides.
    void add_site(const Site& site);
    /// Delivers the counts of what was dropped, and then `summary` with its `lost` and its gaps.
    void finish(Summary summary);
    bool has_finished() const noexcept { return finished_; }

    /// Can the session go on after its host has ended?
    bool may_outlive_host() const noexcept { return writer_ != host_; }
    /// After `finish`: ends the stream of records, and lets the host go without waiting for the session.
    void release_host();

private:
    /// The distinct texts of one code.
    struct Texts {
        std::set<std::string> given;
        std::uint64_t left_out = 0;
        bool are_warnings = false;

        /// Is it new, and within the limit?
        bool admit(const std::string& text);
    };

    void report_lost();

    Outbox& outbox_;
    Pid writer_;
    Pid host_;
    bool started_ = false;
    bool finished_ = false;
    std::vector<Record> early_;
    std::map<std::string, Texts> notices_;
    std::map<std::string, Texts> gaps_;
    std::vector<std::pair<Code, std::string>> gaps_in_order_;
    std::uint64_t lost_ = 0;
    std::uint64_t lost_unreported_ = 0;
    std::uint64_t dropped_moved_ = 0;
    std::uint64_t dropped_unseen_ = 0;
};

}  // namespace trapline::run
