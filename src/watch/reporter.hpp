// What a run of watches delivers of its hits, and what it sums up at the end.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "resolve/settings.hpp"
#include "run/run_log.hpp"
#include "select/digest.hpp"
#include "watch/mapped_words.hpp"
#include "watch/request.hpp"

namespace trapline::watch {

class Reporter final : public resolve::Output {
public:
    Reporter(const Request& request, run::RunLog& log);

    const Request& request() const noexcept { return request_; }

    /// Records from before this follow it.
    void start(Start start);

    /// Is it one of the processes that the run began with?
    bool is_root(Pid pid) const { return std::ranges::count(roots_, pid) != 0; }

    /// While the log is full, a hit that is selected is only counted, unless `keep` is set.
    void hit(const Hit& hit, select::Verdict verdict, bool keep, const select::Repeats& repeats) override;
    /// Counts so many hits of which only the watch, the thread and the instruction are known. Returns false
    /// if the run needs more than that to select them.
    bool count(const Hit& hit, std::uint64_t count);
    /// Have there been all the hits that were asked for, or will nobody wait for more?
    bool has_enough() const noexcept;
    /// With `--stop`: the process that made the hit, once there is one.
    std::optional<Pid> stopper() const noexcept { return stopper_; }

    /// The watch has had memory to cover. One that never has is a gap, for the latest reason given.
    void placed(std::size_t watch, const expr::Place& place, std::uint64_t word_size);
    void missed_calls(const std::string& why) { log_.warn_of_gap("inlined-calls", why); }
    void set_unplaced_reason(std::size_t watch, std::string_view why);
    /// `--until` has ended a watch. If it never does, the hits may be to memory that has been reused.
    void released() noexcept { released_ = true; }

    void execed(Pid pid, const std::string& comm);
    void moved(std::size_t watch, Pid pid, std::optional<Address> address);
    /// Its `watch` is filled in.
    void block_changed(std::size_t watch, Moved change);
    /// `find` gives each hit its `block`.
    void find_blocks_with(std::function<std::optional<HeapBlock>(const Hit&)> find) {
        find_block_ = std::move(find);
    }
    void unseen(Unseen change) override;
    void gap(Code code, const std::string& reason) override { log_.gap(code, reason); }
    void lost(std::uint64_t count);
    void crash(Crash crash);
    void suspended(int signal);

    void flush_last();
    void progress();
    /// Adds what it knows to `summary`, and delivers it.
    void finish(Summary summary);

private:
    /// What is known of the memory that a watch last covered.
    struct Covered {
        expr::Place place;
        std::uint64_t word_size = 0;
        std::optional<Pid> freed_in;  ///< It has been said to be gone there, before its container said so.
    };

    void report_if_selected(const Hit& hit, select::Verdict verdict, bool keep,
                            const select::Repeats& repeats);
    void take(const Hit& hit, bool is_delivered, const select::Repeats& repeats);

    const Request& request_;
    run::RunLog& log_;
    select::Selector selector_;
    select::Digest digest_;
    std::function<std::optional<HeapBlock>(const Hit&)> find_block_;
    bool released_ = false;
    std::uint64_t counted_only_ = 0;
    std::vector<Pid> roots_;
    std::vector<Covered> covered_;
    MappedWords mapped_words_;
    std::vector<std::optional<std::string>> unplaced_reasons_;
    std::map<std::string, std::uint64_t> next_unseen_ns_;  ///< By watch.
    std::optional<Pid> stopper_;
};

}  // namespace trapline::watch
