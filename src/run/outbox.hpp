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
/// Records travel in batches, so that a hit costs no lock, no allocation and no system call. While the
/// host is behind, the batches are compressed, so that a million hits can wait for a slow disk.
class Outbox {
public:
    Outbox(int socket, SharedState& shared);

    // For the session's thread.

    void push(const Record& record);
    void push(const Hit& hit);
    /// The host adds it to the next `Summary`.
    void push(const Site& site);
    /// Lets the host have what has been pushed.
    void publish();
    /// Has the host fallen so far behind that a program that can wait should?
    bool is_behind() const noexcept {
        return published_ - shared_.records_read >= most_unread && !abandoned_ && !ended_;
    }
    /// Is there no room for more records?
    bool is_full() const noexcept { return unsent_size_ >= most_unsent && is_behind(); }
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
    template <typename Item>
    void push_into(Message kind, const Item& item);
    bool post_packed(std::string_view records);

    static constexpr std::uint64_t most_unread = 16'384;
    static constexpr std::size_t most_unsent = 48 << 20;
    static constexpr std::size_t batch_size = 256;

    int socket_;
    SharedState& shared_;
    os::Descriptor wakeup_;
    std::atomic<bool> abandoned_ = false;

    bool ended_ = false;
    Encoder batch_;
    Message kind_of_batch_ = Message::records;
    std::size_t in_batch_ = 0;
    std::uint64_t published_ = 0;
    std::string packed_;

    std::mutex mutex_;
    std::deque<std::string> unsent_;
    std::atomic<std::size_t> unsent_size_ = 0;  ///< In bytes.
    std::size_t sent_of_first_ = 0;
};

/// A non-blocking eventfd. Throws `Error`.
os::Descriptor open_eventfd();

}  // namespace trapline::run
