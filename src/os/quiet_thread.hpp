#pragma once

#include <csignal>
#include <system_error>
#include <thread>
#include <utility>

#include "trapline/error.hpp"

namespace trapline::os {

/// Starts a thread with every signal blocked, so that the program's signals reach its own threads.
template <class Function>
std::jthread start_quiet_thread(Function function) {
    struct Blocked {
        sigset_t before{};
        Blocked() {
            sigset_t all;
            sigfillset(&all);
            pthread_sigmask(SIG_SETMASK, &all, &before);
        }
        ~Blocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    } const blocked;
    try {
        return std::jthread(std::move(function));
    } catch (const std::system_error& error) {
        throw Error::from_errno(error.code().value(), "starting a thread", "raise the limit: ulimit -u");
    }
}

}  // namespace trapline::os
