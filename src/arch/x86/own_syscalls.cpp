// The system calls that later architectures have left out, and x86's own.
#include <asm/prctl.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>

#include "arch/kernel/syscall_rows.hpp"

namespace trapline::arch::kernel {

// clang-format off
std::vector<SyscallRow> own_syscalls() {
    return {
        {{SYS_dup2, SYS_pause, SYS_alarm, SYS_getpgrp, SYS_epoll_create, SYS_inotify_init, SYS_eventfd}, {}},
        {{SYS_getdents}, {fills(1, 2)}},
        {{SYS_open, SYS_access, SYS_mkdir, SYS_rmdir, SYS_creat, SYS_unlink, SYS_chmod, SYS_chown, SYS_lchown,
          SYS_mknod}, {named_by(0)}},
        {{SYS_rename, SYS_link, SYS_symlink}, {named_by(0), named_by(1)}},
        {{SYS_stat, SYS_lstat}, {named_by(0), gives(1, size_of::stat)}},
        {{SYS_readlink}, {named_by(0), fills(1, 2)}},
        {{SYS_utime}, {named_by(0), takes(1, size_of::time)}},
        {{SYS_utimes}, {named_by(0), takes(1, size_of::timer)}},
        {{SYS_futimesat}, {named_by(1), takes(2, size_of::timer)}},
        {{SYS_pipe, SYS_time}, {gives(0, 8)}},
        {{SYS_poll}, {updates_array(0, 1, size_of::poll_entry)}},
        {{SYS_select}, {descriptor_set(1), descriptor_set(2), descriptor_set(3), updates(4, size_of::time)}},
        {{SYS_epoll_wait}, {fills(1, 2, size_of::epoll_event)}},
        {{SYS_signalfd}, {takes(1, size_of::signal_set)}},
    };
}

RequestRows own_requests() {
    return {
        {SYS_arch_prctl, {
            {{ARCH_SET_FS, ARCH_SET_GS}, {}},
            {{ARCH_GET_FS, ARCH_GET_GS}, {gives(1, 8)}}}},
    };
}
// clang-format on

std::size_t child_id_argument() noexcept {
    return 3;
}

std::uint64_t restored_frame_size() noexcept {
    return offsetof(ucontext_t, uc_sigmask) + sizeof(std::uint64_t);
}

}  // namespace trapline::arch::kernel
