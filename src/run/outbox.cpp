#include "run/outbox.hpp"

#include <sys/eventfd.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

namespace trapline::run {

os::Descriptor open_eventfd() {
    os::Descriptor event(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
    if (!event) throw Error::from_errno(errno, "cannot create an eventfd", "raise the limit: ulimit -n");
    return event;
}

Outbox::Outbox(int socket, SharedState& shared) : socket_(socket), shared_(shared), wakeup_(open_eventfd()) {}

void Outbox::push(const Record& record) {
    batch_.add(record);
    if (++in_batch_ >= batch_size) publish();
}

void Outbox::push(const Hit& hit) {
    batch_.add(hit);
    if (++in_batch_ >= batch_size) publish();
}

void Outbox::publish() {
    if (in_batch_ == 0) return;
    if (!ended_) post(Message::records, batch_.bytes());
    batch_.clear();
    published_ += std::exchange(in_batch_, 0);
}

void Outbox::end(std::string_view body) {
    publish();
    if (!std::exchange(ended_, true)) post(Message::end, body);
}

void Outbox::post(Message kind, std::string_view body) {
    std::string message = frame(kind, body);
    {
        const std::lock_guard lock(mutex_);
        unsent_.push_back(std::move(message));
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
        unsent_.pop_front();
        sent_of_first_ = 0;
    }
    unsent_.clear();
    return false;
}

}  // namespace trapline::run
