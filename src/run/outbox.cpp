#include "run/outbox.hpp"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <zstd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

namespace trapline::run {

os::Descriptor open_eventfd() {
    os::Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event) throw Error::from_errno(errno, "cannot create an eventfd", "raise the limit: ulimit -n");
    return event;
}

Outbox::Outbox(int socket, SharedState& shared) : socket_(socket), shared_(shared), wakeup_(open_eventfd()) {}

template <typename Item>
void Outbox::push_into(Message kind, const Item& item) {
    if (kind != kind_of_batch_) publish();
    kind_of_batch_ = kind;
    batch_.add(item);
    if (++in_batch_ >= batch_size) publish();
}

void Outbox::push(const Record& record) {
    push_into(Message::records, record);
}

void Outbox::push(const Hit& hit) {
    push_into(Message::records, hit);
}

void Outbox::push(const Site& site) {
    push_into(Message::sites, site);
}

/// Returns false if zstd has no memory.
bool Outbox::post_packed(std::string_view records) {
    packed_.resize(std::max(packed_.size(), ZSTD_compressBound(records.size())));
    const std::size_t size = ZSTD_compress(packed_.data(), packed_.size(), records.data(), records.size(), 1);
    if (ZSTD_isError(size) != 0) return false;
    post(Message::packed_records, std::string_view(packed_).substr(0, size));
    return true;
}

void Outbox::publish() {
    if (in_batch_ == 0) return;
    const bool is_posted = kind_of_batch_ == Message::records && is_behind() && post_packed(batch_.bytes());
    if (!is_posted && !ended_) post(kind_of_batch_, batch_.bytes());
    batch_.clear();
    if (kind_of_batch_ == Message::records) published_ += in_batch_;
    in_batch_ = 0;
}

void Outbox::end(std::string_view body) {
    publish();
    if (!std::exchange(ended_, true)) post(Message::end, body);
}

void Outbox::post(Message kind, std::string_view body) {
    std::string message = frame(kind, body);
    {
        const std::lock_guard lock(mutex_);
        unsent_size_ += unsent_.emplace_back(std::move(message)).size();
    }
    if (send_more()) eventfd_write(wakeup_.get(), 1);
}

bool Outbox::send_more() {
    const std::lock_guard lock(mutex_);
    while (!unsent_.empty() && !abandoned_) {
        const std::string_view rest = std::string_view(unsent_.front()).substr(sent_of_first_);
        const ssize_t count = send(socket_, rest.data(), rest.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
        if (count < 0) return true;
        sent_of_first_ += count;
        if (sent_of_first_ < unsent_.front().size()) return true;
        unsent_size_ -= sent_of_first_;
        unsent_.pop_front();
        sent_of_first_ = 0;
    }
    unsent_.clear();
    unsent_size_ = 0;
    return false;
}

}  // namespace trapline::run
