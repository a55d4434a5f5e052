// The call stacks of another process.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trapline/error.hpp"
#include "trapline/stack.hpp"

namespace trapline {

/// One thread, at one moment.
struct Backtrace {
    Tid tid;
    std::string comm;
    Stack stack;
    bool stack_truncated = false;  ///< The outermost frame was not reached.
    std::string problem;           ///< Why there is no stack; empty if there is one.
};

/// Stops one thread at a time, only while its registers and up to 8 MiB of its stack are copied. Debug
/// information is read afterwards, and kept for the next call.
class Backtracer {
public:
    /// Throws `Error` if there is no such process, or it may not be read. `pid` may be any of its threads'
    /// ids.
    explicit Backtracer(Pid pid);
    Backtracer(Backtracer&&) noexcept;
    Backtracer& operator=(Backtracer&&) noexcept;
    ~Backtracer();

    /// Throws `Error` if the thread has ended, is not of this process, or may not be traced.
    Backtrace of(Tid thread);

    /// Of every thread that is still there, in the order of their ids.
    std::vector<Backtrace> all();

private:
    struct State;
    std::unique_ptr<State> state_;
};

}  // namespace trapline
