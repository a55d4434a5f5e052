// arm64 has only the system calls that all architectures have.
#include <sys/ucontext.h>

#include <csignal>

#include "arch/kernel/syscall_rows.hpp"

namespace trapline::arch::kernel {

std::vector<SyscallRow> own_syscalls() {
    return {};
}

RequestRows own_requests() {
    return {};
}

std::size_t child_id_argument() noexcept {
    return 4;
}

std::uint64_t restored_frame_size() noexcept {
    return sizeof(siginfo_t) + offsetof(ucontext_t, uc_mcontext.pstate) + sizeof(std::uint64_t);
}

}  // namespace trapline::arch::kernel
