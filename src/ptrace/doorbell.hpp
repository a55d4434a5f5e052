#pragma once

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "os/descriptor.hpp"

namespace trapline::trace {

/// Ends the `Ticker::wait` of the thread that made it, whenever a descriptor is readable. `waitpid` cannot
/// wait for descriptors, and a userfaultfd sends no signal, so another thread waits for them.
class Doorbell {
public:
    /// Throws `Error` if descriptors or threads have run out.
    Doorbell();
    Doorbell(const Doorbell&) = delete;
    ~Doorbell();

    /// Until it is closed. Throws `Error` if the kernel refuses.
    void add(int fd);

    bool is_ringing() const noexcept { return is_ringing_; }
    std::vector<int> readable() const;
    /// Once those have been read.
    void reset();

private:
    void listen();

    pthread_t waiter_ = pthread_self();
    os::Descriptor descriptors_;
    os::Descriptor end_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::atomic<bool> is_ringing_ = false;
    bool is_ending_ = false;
    std::jthread listener_;
};

}  // namespace trapline::trace
