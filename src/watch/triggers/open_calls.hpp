// The function calls whose return a trigger waits for.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "watch/triggers/trigger.hpp"

namespace trapline::watch {

struct CallFrame {
    Address breakpoint = 0;  ///< Where we learnt of the call.
    Address returns_to = 0;  ///< 0 if the unwind tables did not lead to the caller.
    resolve::FunctionCall call;
    std::optional<arch::Hook> hook;  ///< For the breakpoint at its return.

    /// The call that `stack` starts in, from its frame at index `first`.
    static CallFrame in(const debuginfo::RawStack& stack, std::size_t first, Address breakpoint);

    /// For a thread at a breakpoint: is this the call that has just returned?
    bool has_returned(const trace::Stop& stop) const;
    /// Is it further out than `current`, on the same stack?
    bool encloses(const CallFrame& current) const;
    /// Exceptions and `longjmp` leave a call without a return. It cannot be where `current` is, or deeper.
    bool was_abandoned_by(const CallFrame& current) const;
};

/// Each thread's calls, oldest first, with a breakpoint where each returns to. `Payload` is what the trigger
/// needs at the return.
template <typename Payload>
class OpenCalls {
public:
    /// A forked child has only the calls of the thread that forked, and needs `set_breakpoints`.
    OpenCalls forked(Tid creator, Tid child) const {
        OpenCalls copy;
        if (const auto found = by_thread_.find(creator); found != by_thread_.end())
            for (const Entry& each : found->second)
                copy.by_thread_[child].push_back({each.frame, each.payload});
        return copy;
    }

    void set_breakpoints(const control::Paused& paused, run::RunLog& log) {
        for (auto& [thread, entries] : by_thread_)
            for (Entry& each : entries) each.set_breakpoint(paused, thread, log);
    }

    bool empty() const {
        return std::ranges::all_of(by_thread_, [](const auto& each) { return each.second.empty(); });
    }
    std::size_t depth(Tid thread) { return by_thread_[thread].size(); }

    void open(const control::Paused& paused, Tid thread, CallFrame frame, Payload payload, run::RunLog& log) {
        by_thread_[thread].push_back({std::move(frame), std::move(payload)});
        by_thread_[thread].back().set_breakpoint(paused, thread, log);
    }

    /// For a thread at a breakpoint: closes one call that has returned there, and gives `on_abandoned` the
    /// calls that it had made and that never returned.
    std::optional<Payload> close_returned(const trace::Stop& stop, const auto& on_abandoned) {
        std::vector<Entry>& entries = by_thread_[stop.tid];
        const auto latest = std::find_if(entries.rbegin(), entries.rend(),
                                         [&](const Entry& each) { return each.frame.has_returned(stop); });
        if (latest == entries.rend()) return {};
        Entry done = std::move(*latest);
        entries.erase(std::prev(latest.base()));
        done.frame.breakpoint = 0;
        close_abandoned(stop.tid, done.frame, on_abandoned);
        return std::move(done.payload);
    }

    void close_abandoned(Tid thread, const CallFrame& current, const auto& on_abandoned) {
        std::vector<Entry>& entries = by_thread_[thread];
        for (std::size_t i = entries.size(); i-- > 0 && !entries[i].frame.encloses(current);) {
            if (!entries[i].frame.was_abandoned_by(current)) continue;
            on_abandoned(entries[i].payload);
            entries.erase(entries.begin() + static_cast<std::ptrdiff_t>(i));
        }
    }

    void close_all(Tid thread) { by_thread_.erase(thread); }

private:
    struct Entry {
        CallFrame frame;
        Payload payload;
        control::Change at_return;

        void set_breakpoint(const control::Paused& paused, Tid thread, run::RunLog& log) {
            if (frame.returns_to != 0)
                at_return = add_breakpoint(paused, frame.returns_to, log,
                                           {.thread = thread, .recurs = true, .hook = frame.hook});
        }
    };

    std::map<Tid, std::vector<Entry>> by_thread_;
};

}  // namespace trapline::watch
