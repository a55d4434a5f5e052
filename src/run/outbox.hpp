// The helper's end of the channel.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>

#include "os/descriptor.hpp"
#include "run/channel.hpp"
#include "run/codec.hpp"

namespace trapline::run {

/// It never waits for the host. What the socket has no room for is kept, and another thread sends it later.
/// Records travel in batches, so that a hit costs no lock, no allocation and no system call.
class Outbox {
public:
    Outbox(int socket, SharedState& shared);

    // For the session's thread.

    void push(const Record& record);
    void push(const Hit& hit);
    /// Lets the host have what has been pushed.
    void publish();
    /// Has the host fallen so far behind that hits should wait or be dropped?
    bool is_full() const noexcept {
        return published_ - shared_.records_read >= most_unread && !abandoned_ && !ended_;
    }
    /// Publishes, and posts the `end` with this body. Later records, and a later `end`, are dropped.
    void end(std::string_view body = {});
    SharedState& shared() const noexcept { return shared_; }

    // For any thread.

    void post(Message kind, std::string_view body);
    /// Sends as much as the socket has room for. Is anything left?
    bool send_more();
    /// An eventfd that is signalled when `post` leaves something for `send_more`.
    int wakeup() const noexcept { return wakeup_.get(); }
    /// The host will read no more, so everything is discarded from now on.
    void abandon() noexcept { abandoned_ = true; }
    bool is_abandoned() const noexcept { return abandoned_; }

private:
    static constexpr std::uint64_t most_unread = 16'384;
    static constexpr std::size_t batch_size = 256;

    int socket_;
    SharedState& shared_;
    os::Descriptor wakeup_;
    std::atomic<bool> abandoned_ = false;

    bool ended_ = false;
    Encoder batch_;
    std::size_t in_batch_ = 0;
    std::uint64_t published_ = 0;

    std::mutex mutex_;
    std::deque<std::string> unsent_;
    std::size_t sent_of_first_ = 0;
};

/// A non-blocking eventfd. Throws `Error`.
os::Descriptor open_eventfd();

}  // namespace trapline::run
