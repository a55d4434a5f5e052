// What every way of capturing accesses has in common. Several sources can run side by side, for one sink.
#pragma once

#include <string>

#include "base/codes.hpp"
#include "capture/events.hpp"

namespace trapline::capture {

/// Takes what the sources of one run capture. It is called on the thread that owns them.
class EventSink {
public:
    /// Each source's events come in order of time. The spans in `event` last until this returns. It may have
    /// other sources deliver, but must not change what any source covers.
    virtual void on_event(const Event& event) = 0;

    /// Accesses may have been missed, for this reason.
    virtual void on_gap(Code code, const std::string& reason) = 0;

    /// The bytes from `address` up have changed, and no access that the source has seen explains it.
    virtual void on_unseen(Pid /*pid*/, Address /*address*/, std::span<const std::byte> /*before*/,
                           std::span<const std::byte> /*after*/) {}

    /// After an access by a thread of this process, must its other threads stay held until threads are next
    /// resumed? That is slower, but lets a watch move before any thread uses the pointer that it follows.
    virtual bool needs_threads_held(Pid /*pid*/) { return false; }

    /// Does the thread's slot hold nothing but pointers on the way to watched data? Its traps make no hits.
    virtual bool holds_only_pointers(Pid /*pid*/, Tid /*thread*/, Range /*slot*/) { return false; }

protected:
    ~EventSink() = default;
};

/// A source only captures: src/resolve interprets its events. How it is told what to cover is up to each.
///
/// Only the `Engine` is polled for events. Any other source is a `control::Observer`, and delivers each
/// access while it handles the stop of the accessing thread. Destroying a source disarms it.
class Source {
public:
    explicit Source(EventSink& sink) noexcept : sink_(sink) {}
    Source(const Source&) = delete;
    virtual ~Source() = default;

protected:
    EventSink& sink() const noexcept { return sink_; }

private:
    EventSink& sink_;
};

}  // namespace trapline::capture
