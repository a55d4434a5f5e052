// The host's end of the channel.
#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "run/codec.hpp"
#include "run/helper.hpp"

namespace trapline::run {

class Inbox {
public:
    using SlowWorkHandler = std::function<void(std::string_view)>;

    Inbox(Helper& helper, SlowWorkHandler on_slow_work)
        : helper_(helper), on_slow_work_(std::move(on_slow_work)) {}

    /// Waits until there is a record or the stream has ended. False if the time is up first.
    bool wait(std::optional<std::chrono::nanoseconds> timeout) {
        return has_record() || receive_records(timeout);
    }
    bool has_record() const noexcept { return !unread_.empty(); }

    /// There must be one. It is valid until the next call.
    const Record& take();

    /// Once the stream has ended: throws why the run failed, if it did, the first time.
    void throw_failure();

    /// Once the stream has ended: the command's next status from `waitpid`. Nothing if there will be none, or
    /// if `interruption` becomes readable.
    std::optional<int> next_command_status(int interruption);

private:
    bool receive_records(std::optional<std::chrono::nanoseconds> timeout);
    /// Reads a message up to its last byte. Nothing at the end of the socket.
    std::optional<Message> receive();
    void complete(Summary& summary);
    void read_last_byte() noexcept;
    bool read_all(void* into, std::size_t size) const noexcept;

    Helper& helper_;
    SlowWorkHandler on_slow_work_;

    std::string buffer_;
    std::string unpacked_;
    std::string_view body_;    ///< Of the latest message, in one of those two.
    std::string_view unread_;  ///< The records in `body_` that have not been taken.
    bool was_packed_ = false;
    bool owes_last_byte_ = false;

    Decoder decoder_;
    Record record_;
    std::vector<Site> sites_;  ///< Of the summary that is to come.
    std::uint64_t records_read_ = 0;
    std::uint64_t hits_skipped_ = 0;
    bool has_ended_ = false;
    std::optional<Error> failure_;
};

}  // namespace trapline::run
