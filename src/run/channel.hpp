// What passes between the helper, which runs a session, and its host, which reads the records.
//
// The helper sends messages over a stream socket. Each is a header, a body, and one last byte. The host
// leaves that byte in the socket until it has used up the body, so that the socket stays readable for as long
// as there is a record to take. The host sends nothing: it writes to shared memory, and shuts the socket down
// when it will read no more.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

#include "run/controls.hpp"

namespace trapline::run {

enum class Message : std::uint32_t {
    records,         ///< The body is from `Encoder`.
    packed_records,  ///< The same, compressed by zstd.
    sites,           ///< From `Encoder` too: some of the sites of the summary, which comes later.
    slow_work,       ///< The body is the text for `on_slow_work`.
    end,             ///< No more records follow. The body is empty, or an encoded error.
    command_status,  ///< Only after `end`. The body is an `int` from `waitpid`.
};

struct MessageHeader {
    Message kind = Message::end;
    std::uint32_t body_size = 0;
};

/// The whole of one message.
inline std::string frame(Message kind, std::string_view body) {
    const MessageHeader header{kind, static_cast<std::uint32_t>(body.size())};
    std::string message;
    message.reserve(sizeof header + body.size() + 1);
    message.append(reinterpret_cast<const char*>(&header), sizeof header).append(body).push_back('\0');
    return message;
}

/// Mapped into both processes, and written by the host but for the last member.
struct SharedState {
    Controls controls;
    std::atomic<std::uint64_t> records_read = 0;
    std::atomic<bool> helper_stays = false;  ///< See `RunLog::release_host`.
};

}  // namespace trapline::run
