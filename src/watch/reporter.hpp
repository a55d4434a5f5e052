// The accounts of one run: what is delivered, what is counted, and what may have been missed.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "digest/digest.hpp"
#include "watch/outbox.hpp"
#include "watch/request.hpp"

namespace trapline::watch {

class Reporter {
public:
    Reporter(const Request& request, Outbox& outbox);

    /// Notices from before this follow it.
    void start(Start start);

    /// Does it pass the filters that need nothing but the hit?
    bool wants(const Hit& hit) { return digest_.wants(hit); }
    /// A hit that has passed every filter. It is dropped and counted as lost if the reader is far behind,
    /// unless `keep` is set.
    void hit(const Hit& hit, bool keep);
    /// Have there been all the hits that were asked for?
    bool has_enough() const noexcept;
    /// With `--stop`: the process that made the hit, once there is one.
    std::optional<Pid> stopper() const noexcept { return stopper_; }

    void moved(std::size_t watch, Pid pid, std::optional<Address> address);
    void unseen(Unseen change);
    void lost(std::uint64_t count);
    void crash(Crash crash);
    bool has_crash() const noexcept { return has_crash_; }
    void suspended(int signal);

    /// Each text is given once.
    void notice(const std::string& text, bool warning = false);
    /// An access may have been missed, for this reason.
    void gap(const std::string& reason);

    void flush_last();
    void progress();
    /// Passes on what has been reported so far.
    void publish();
    /// Adds what it knows to `summary`, and delivers it.
    void finish(Summary summary);

private:
    const Request& request_;
    Outbox& outbox_;
    digest::Digest digest_;
    bool started_ = false;
    bool has_crash_ = false;
    std::optional<Pid> stopper_;
    std::vector<Notice> early_;
    std::set<std::string> said_;
    std::vector<std::string> gaps_;
    std::uint64_t lost_ = 0;
    std::uint64_t lost_unreported_ = 0;
};

}  // namespace trapline::watch
