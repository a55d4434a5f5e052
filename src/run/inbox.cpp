#include "run/inbox.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zstd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <new>
#include <utility>

#include "base/codes.hpp"
#include "os/clock.hpp"

namespace trapline::run {
namespace {

bool is_readable_by(int fd, std::uint64_t deadline_ns) noexcept {
    constexpr std::uint64_t second = 1000 * os::millisecond;
    for (;;) {
        const std::uint64_t left_ns = deadline_ns - std::min(deadline_ns, os::now_ns());
        const timespec left{static_cast<time_t>(left_ns / second), static_cast<long>(left_ns % second)};
        pollfd source{fd, POLLIN, 0};
        const int count = ppoll(&source, 1, &left, nullptr);
        if (count >= 0 || errno != EINTR) return count > 0;
    }
}

std::string_view unpack(std::string_view packed, std::string& buffer) {
    buffer.resize(ZSTD_getFrameContentSize(packed.data(), packed.size()));
    if (ZSTD_decompress(buffer.data(), buffer.size(), packed.data(), packed.size()) != buffer.size())
        throw std::bad_alloc();
    return buffer;
}

}  // namespace

bool Inbox::read_all(void* into, std::size_t size) const noexcept {
    for (std::size_t done = 0; done < size;) {
        const ssize_t count =
            TEMP_FAILURE_RETRY(recv(helper_.socket(), static_cast<char*>(into) + done, size - done, 0));
        if (count <= 0) return false;
        done += count;
    }
    return true;
}

void Inbox::read_last_byte() noexcept {
    char last = 0;
    if (std::exchange(owes_last_byte_, false)) read_all(&last, 1);
}

std::optional<Message> Inbox::receive() {
    MessageHeader header;
    if (!read_all(&header, sizeof header)) return {};
    if (buffer_.size() < header.body_size) buffer_.resize(header.body_size);
    if (!read_all(buffer_.data(), header.body_size)) return {};
    body_ = {buffer_.data(), header.body_size};
    owes_last_byte_ = true;
    return header.kind;
}

bool Inbox::receive_records(std::optional<std::chrono::nanoseconds> timeout) {
    const std::uint64_t deadline_ns =
        timeout ? os::now_ns() + std::max<std::int64_t>(timeout->count(), 0) : 0;
    while (!has_record() && !has_ended_) {
        if (timeout && !is_readable_by(helper_.socket(), deadline_ns)) return false;
        // If there is no memory for a message, the rest of the stream cannot be read.
        has_ended_ = true;
        const std::optional<Message> kind = receive();
        was_packed_ = kind == Message::packed_records;
        if (was_packed_) body_ = unpack(body_, unpacked_);
        has_ended_ = !kind || kind == Message::end;
        if (!kind) {
            failure_ = helper_.explain_early_end();
        } else if (kind == Message::records || was_packed_) {
            unread_ = body_;
        } else if (kind == Message::sites) {
            for (std::string_view rest = body_; !rest.empty();) sites_.push_back(decoder_.take_site(rest));
            read_last_byte();
        } else if (kind == Message::slow_work) {
            read_last_byte();
            if (on_slow_work_) on_slow_work_(body_);
        } else if (!body_.empty()) {
            failure_ = Decoder::decode_error(body_);
        }
    }
    return true;
}

void Inbox::complete(Summary& summary) {
    if (!sites_.empty()) summary.sites = std::exchange(sites_, {});
    if (hits_skipped_ != 0)
        add_gap(summary, Code("hits-counted-only").name(),
                fmt::format("the run had to end at once, so {} of the hits have no record", hits_skipped_));
}

const Record& Inbox::take() {
    decoder_.take(unread_, record_);
    // The summary must not wait behind a million hits.
    for (; was_packed_ && has_record() && std::holds_alternative<Hit>(record_) &&
           helper_.shared().controls.stop_now;
         ++hits_skipped_, ++records_read_)
        decoder_.take(unread_, record_);
    if (auto* summary = std::get_if<Summary>(&record_)) complete(*summary);
    ++records_read_;
    if (unread_.empty()) {
        helper_.shared().records_read = records_read_;
        read_last_byte();
    }
    return record_;
}

void Inbox::throw_failure() {
    if (const auto failure = std::exchange(failure_, {})) throw Error(*failure);
}

std::optional<int> Inbox::next_command_status(int interruption) {
    read_last_byte();
    std::array<pollfd, 2> sources{{{helper_.socket(), POLLIN, 0}, {interruption, POLLIN, 0}}};
    TEMP_FAILURE_RETRY(poll(sources.data(), sources.size(), -1));
    if (sources[0].revents == 0 || receive() != Message::command_status) return {};
    int status = 0;
    std::memcpy(&status, body_.data(), sizeof status);
    return status;
}

}  // namespace trapline::run
