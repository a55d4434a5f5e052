// Starting and ending a helper, in the host.
//
// A tracer that dies leaves its breakpoints and protected pages behind, and they kill the target. So the
// tracer is not the program that uses the library, but a fork of it, which leaves the target cleanly when its
// host has gone. The helper cannot be another executable, since a static library has no file to run.
#pragma once

#include <memory>
#include <thread>

#include "os/descriptor.hpp"
#include "run/serve.hpp"

namespace trapline::run {

class Helper {
public:
    /// Where the host may trace the target and a child of the host may not, as under Yama with a target that
    /// is the host's own child, the helper is a thread, and a notice says so.
    explicit Helper(Job job);
    Helper(const Helper&) = delete;
    /// Returns once the helper has left the target and ended, or has said that it must stay.
    ~Helper();

    /// The host's end.
    int socket() const noexcept { return socket_.get(); }
    SharedState& shared() const noexcept { return *shared_; }

    /// For when the socket has ended too early. Reaps the helper.
    Error explain_early_end();

private:
    struct Unmap {
        void operator()(SharedState* shared) const noexcept;
    };

    /// Returns the helper's end.
    os::Descriptor connect();
    /// False, with nothing left running, if the process may not trace all that the host may.
    bool start_process();
    void start_thread();
    /// False if the helper stays behind.
    bool await_end() const noexcept;
    /// Its status, unless the host ignores SIGCHLD or has reaped the helper itself.
    std::optional<ExitStatus> reap() noexcept;

    Job job_;
    Pid host_;
    std::unique_ptr<SharedState, Unmap> shared_;
    os::Descriptor socket_;
    Pid process_;
    std::jthread thread_;
};

}  // namespace trapline::run
