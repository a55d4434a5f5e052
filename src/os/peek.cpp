#include "os/peek.hpp"

#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "os/permissions.hpp"
#include "os/proc.hpp"

namespace trapline::os {

std::size_t peek(Tid thread, Address address, std::span<std::byte> into) noexcept {
    std::size_t done = 0;
    while (done < into.size()) {
        // An aligned word never straddles the end of a mapping.
        const std::size_t skip = (address + done) % sizeof(long);
        errno = 0;
        const long word = ptrace(PTRACE_PEEKDATA, thread.value, address + done - skip, nullptr);
        if (errno != 0) break;
        const std::size_t count = std::min(sizeof word - skip, into.size() - done);
        std::memcpy(into.data() + done, reinterpret_cast<const std::byte*>(&word) + skip, count);
        done += count;
    }
    return done;
}

Peeker::Peeker(Tid thread) : thread_(thread) {
    unsigned long message = 0;
    if (ptrace(PTRACE_GETEVENTMSG, thread.value, nullptr, &message) == 0) return;
    if (ptrace(PTRACE_SEIZE, thread.value, nullptr, nullptr) != 0)
        throw explain_ptrace_refusal(errno, thread);
    ptrace(PTRACE_INTERRUPT, thread.value, nullptr, nullptr);

    siginfo_t info{};
    TEMP_FAILURE_RETRY(waitid(P_PID, thread.value, &info, WSTOPPED | WEXITED | WNOWAIT | __WALL));
    if (info.si_code != CLD_TRAPPED) {
        // Its parent learns of its end only once the tracer has; but our own child's status is not ours to
        // take.
        const bool is_our_child = process_of(thread) == Pid(thread.value) &&
                                  status_field(thread, "PPid") == std::to_string(getpid());
        if (!is_our_child) waitpid(thread.value, nullptr, WNOHANG | __WALL);
        throw explain_ptrace_refusal(ESRCH, thread);
    }
    attached_ = true;
    if (info.si_status >> 8 == 0) pending_signal_ = info.si_status;
}

Peeker::~Peeker() {
    if (attached_) ptrace(PTRACE_DETACH, thread_.value, nullptr, pending_signal_);
}

std::size_t Peeker::read(Address address, std::span<std::byte> into) const {
    const std::size_t count = peek(thread_, address, into);
    if (count < into.size() && errno != EIO && errno != EFAULT) throw explain_ptrace_refusal(errno, thread_);
    return count;
}

}  // namespace trapline::os
