// `ProcessMemory`'s method of last resort.
#include <fmt/format.h>

#include <cerrno>

#include "os/peek.hpp"
#include "os/permissions.hpp"
#include "os/proc.hpp"
#include "ptrace/while_stopped.hpp"
#include "trapline/error.hpp"

namespace trapline::os {

std::size_t stop_and_peek(Tid thread, Address address, std::span<std::byte> into) {
    std::size_t count = 0;
    const auto read = [&](const trace::Tracee& stopped) {
        count = peek(stopped.tid(), address, into);
        if (count < into.size() && errno != EIO && errno != EFAULT)
            throw explain_ptrace_refusal(errno, stopped.tid());
    };
    if (const trace::Tracee ours(thread); ours.state()) {
        read(ours);
        return count;
    }
    constexpr std::chrono::seconds time_to_stop(1);
    const Pid pid = process_of(thread).value_or(Pid(thread.value));
    for (const Tid each : threads_of(pid))
        if (is_alive(each) && trace::while_stopped(each, time_to_stop, read)) return count;
    if (!live_thread_of(pid)) throw explain_ptrace_refusal(ESRCH, thread);
    throw Error(Error::Kind::unsupported,
                fmt::format("cannot read process {} by ptrace: each of its threads is in a wait that a stop "
                            "would cut short or cannot end",
                            pid.value),
                "read it again later, or allow /proc/PID/mem or process_vm_readv", EAGAIN);
}

}  // namespace trapline::os
