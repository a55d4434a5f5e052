#include "arch/kernel/syscall_table.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "arch/kernel/syscall_rows.hpp"

namespace trapline::arch::kernel {
namespace {

// clang-format off
std::vector<SyscallRow> syscalls_without_buffers() {
    return {{{
        SYS_close, SYS_lseek, SYS_brk, SYS_sched_yield, SYS_msync, SYS_shmget, SYS_shmat, SYS_shmdt, SYS_dup,
        SYS_dup3, SYS_getpid, SYS_socket, SYS_shutdown, SYS_listen, SYS_exit, SYS_exit_group, SYS_kill,
        SYS_tkill, SYS_tgkill, SYS_semget, SYS_msgget, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_ftruncate,
        SYS_fchdir, SYS_fchmod, SYS_fchown, SYS_umask, SYS_getuid, SYS_getgid, SYS_setuid, SYS_setgid,
        SYS_geteuid, SYS_getegid, SYS_setpgid, SYS_getppid, SYS_setsid, SYS_setreuid, SYS_setregid,
        SYS_setresuid, SYS_setresgid, SYS_getpgid, SYS_setfsuid, SYS_setfsgid, SYS_getsid, SYS_personality,
        SYS_getpriority, SYS_setpriority, SYS_sched_getscheduler, SYS_sched_get_priority_max,
        SYS_sched_get_priority_min, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_sync, SYS_syncfs,
        SYS_gettid, SYS_readahead, SYS_epoll_create1, SYS_set_tid_address, SYS_set_robust_list, SYS_fadvise64,
        SYS_timer_getoverrun, SYS_timer_delete, SYS_ioprio_set, SYS_ioprio_get, SYS_inotify_init1,
        SYS_inotify_rm_watch, SYS_unshare, SYS_tee, SYS_sync_file_range, SYS_timerfd_create, SYS_eventfd2,
        SYS_fallocate, SYS_setns, SYS_membarrier, SYS_pkey_alloc, SYS_pkey_free, SYS_pidfd_open,
        SYS_pidfd_getfd, SYS_close_range, SYS_userfaultfd}, {}}};
}

std::vector<SyscallRow> file_syscalls() {
    return {
        {{SYS_read, SYS_pread64, SYS_getdents64, SYS_flistxattr}, {fills(1, 2)}},
        {{SYS_write, SYS_pwrite64}, {drains(1, 2)}},
        {{SYS_readv, SYS_preadv, SYS_preadv2}, {transfers(ParameterShape::vector, Access::write)}},
        {{SYS_writev, SYS_pwritev, SYS_pwritev2}, {transfers(ParameterShape::vector, Access::read)}},
        {{SYS_truncate, SYS_chdir, SYS_chroot, SYS_memfd_create, SYS_mq_unlink}, {named_by(0)}},
        {{SYS_openat, SYS_mkdirat, SYS_mknodat, SYS_fchownat, SYS_unlinkat, SYS_fchmodat, SYS_faccessat,
          SYS_faccessat2, SYS_inotify_add_watch, SYS_fremovexattr}, {named_by(1)}},
        {{SYS_removexattr, SYS_lremovexattr}, {named_by(0), named_by(1)}},
        {{SYS_renameat, SYS_renameat2, SYS_linkat}, {named_by(1), named_by(3)}},
        {{SYS_symlinkat}, {named_by(0), named_by(2)}},
        {{SYS_openat2}, {named_by(1), takes_array(2, 3)}},
        {{SYS_fstat}, {gives(1, size_of::stat)}},
        {{SYS_newfstatat}, {named_by(1), gives(2, size_of::stat)}},
        {{SYS_statx}, {named_by(1), gives(4, size_of::statx)}},
        {{SYS_statfs}, {named_by(0), gives(1, size_of::statfs)}},
        {{SYS_fstatfs}, {gives(1, size_of::statfs)}},
        {{SYS_listxattr, SYS_llistxattr}, {named_by(0), fills(1, 2)}},
        {{SYS_readlinkat}, {named_by(1), fills(2, 3)}},
        {{SYS_getxattr, SYS_lgetxattr}, {named_by(0), named_by(1), fills(2, 3)}},
        {{SYS_fgetxattr}, {named_by(1), fills(2, 3)}},
        {{SYS_setxattr, SYS_lsetxattr}, {named_by(0), named_by(1), takes_array(2, 3)}},
        {{SYS_fsetxattr}, {named_by(1), takes_array(2, 3)}},
        {{SYS_utimensat}, {named_by(1), takes(2, size_of::timer)}},
        {{SYS_getcwd, SYS_getrandom}, {fills(0, 1)}},
        {{SYS_pipe2}, {gives(0, 8)}},
        {{SYS_sendfile}, {updates(2, 8)}},
        {{SYS_splice, SYS_copy_file_range}, {updates(1, 8), updates(3, 8)}},
    };
}

std::vector<SyscallRow> waiting_syscalls() {
    return {
        {{SYS_ppoll},
         {updates_array(0, 1, size_of::poll_entry), updates(2, size_of::time), takes(3, size_of::signal_set)}},
        {{SYS_pselect6},
         {descriptor_set(1), descriptor_set(2), descriptor_set(3), updates(4, size_of::time)}},
        {{SYS_epoll_ctl}, {takes(3, size_of::epoll_event)}},
        {{SYS_epoll_pwait}, {fills(1, 2, size_of::epoll_event), takes(4, size_of::signal_set)}},
        {{SYS_epoll_pwait2},
         {fills(1, 2, size_of::epoll_event), takes(3, size_of::time), takes(4, size_of::signal_set)}},
        {{SYS_nanosleep}, {takes(0, size_of::time), may_give(1, size_of::time)}},
        {{SYS_clock_nanosleep}, {takes(2, size_of::time), may_give(3, size_of::time)}},
        {{SYS_wait4}, {gives(1, 4, 1), gives(3, size_of::usage, 1)}},
        {{SYS_waitid}, {may_give(2, size_of::signal_info), may_give(4, size_of::usage)}},
        {{SYS_semop}, {takes_array(1, 2, size_of::semaphore_step)}},
        {{SYS_semtimedop}, {takes_array(1, 2, size_of::semaphore_step), takes(3, size_of::time)}},
        {{SYS_mq_timedsend}, {takes_array(1, 2), takes(4, size_of::time)}},
        {{SYS_mq_timedreceive}, {fills(1, 2), gives(3, 4), takes(4, size_of::time)}},
        {{SYS_mq_getsetattr}, {takes(1, size_of::queue), gives(2, size_of::queue)}},
    };
}

std::vector<SyscallRow> socket_syscalls() {
    return {
        {{SYS_connect, SYS_bind}, {takes_array(1, 2)}},
        {{SYS_accept, SYS_accept4, SYS_getsockname, SYS_getpeername}, {gives_sized(1)}},
        {{SYS_socketpair}, {gives(3, 8)}},
        {{SYS_setsockopt}, {takes_array(3, 4)}},
        {{SYS_getsockopt}, {gives_sized(3)}},
        {{SYS_sendto}, {drains(1, 2), takes_array(4, 5)}},
        {{SYS_recvfrom}, {fills(1, 2), gives_sized(4)}},
        {{SYS_sendmsg}, {transfers(ParameterShape::message, Access::read)}},
        {{SYS_recvmsg}, {transfers(ParameterShape::message, Access::write)}},
        {{SYS_sendmmsg}, {transfers(ParameterShape::messages, Access::read)}},
        {{SYS_recvmmsg}, {transfers(ParameterShape::messages, Access::write), updates(4, size_of::time)}},
    };
}

std::vector<SyscallRow> process_syscalls() {
    return {
        {{SYS_rt_sigaction}, {takes(1, size_of::signal_action), gives(2, size_of::signal_action)}},
        {{SYS_rt_sigprocmask}, {takes(1, size_of::signal_set), gives(2, size_of::signal_set)}},
        {{SYS_rt_sigpending}, {gives(0, size_of::signal_set)}},
        {{SYS_rt_sigsuspend}, {takes(0, size_of::signal_set)}},
        {{SYS_rt_sigtimedwait},
         {takes(0, size_of::signal_set), gives(1, size_of::signal_info), takes(2, size_of::time)}},
        {{SYS_rt_sigqueueinfo, SYS_pidfd_send_signal}, {takes(2, size_of::signal_info)}},
        {{SYS_rt_tgsigqueueinfo}, {takes(3, size_of::signal_info)}},
        {{SYS_sigaltstack}, {takes(0, size_of::stack), gives(1, size_of::stack)}},
        {{SYS_signalfd4}, {takes(1, size_of::signal_set)}},
        {{SYS_getitimer, SYS_timer_gettime, SYS_timerfd_gettime}, {gives(1, size_of::timer)}},
        {{SYS_setitimer}, {takes(1, size_of::timer), gives(2, size_of::timer)}},
        {{SYS_timer_settime, SYS_timerfd_settime}, {takes(2, size_of::timer), gives(3, size_of::timer)}},
        {{SYS_timer_create}, {takes(1, size_of::signal_event), gives(2, 4)}},
        {{SYS_clock_gettime, SYS_clock_getres, SYS_sched_rr_get_interval}, {gives(1, size_of::time)}},
        {{SYS_clock_settime}, {takes(1, size_of::time)}},
        {{SYS_gettimeofday}, {gives(0, size_of::time), gives(1, 8)}},
        {{SYS_adjtimex}, {updates(0, size_of::clock_state)}},
        {{SYS_times}, {gives(0, 32)}},
        {{SYS_uname}, {gives(0, size_of::names)}},
        {{SYS_sysinfo}, {gives(0, size_of::system)}},
        {{SYS_getrusage}, {gives(1, size_of::usage)}},
        {{SYS_getrlimit}, {gives(1, size_of::limit)}},
        {{SYS_setrlimit}, {takes(1, size_of::limit)}},
        {{SYS_prlimit64}, {takes(2, size_of::limit), gives(3, size_of::limit)}},
        {{SYS_getgroups}, {fills(1, 0, 4)}},
        {{SYS_setgroups}, {takes_array(1, 0, 4)}},
        {{SYS_getresuid, SYS_getresgid}, {gives(0, 4), gives(1, 4), gives(2, 4)}},
        {{SYS_getcpu}, {gives(0, 4), gives(1, 4)}},
        {{SYS_get_robust_list}, {gives(1, 8), gives(2, 8)}},
        {{SYS_sched_setparam}, {takes(1, 4)}},
        {{SYS_sched_getparam}, {gives(1, 4)}},
        {{SYS_sched_setscheduler}, {takes(2, 4)}},
        {{SYS_sched_setaffinity}, {takes_array(2, 1)}},
        {{SYS_sched_getaffinity}, {fills(2, 1)}},
        {{SYS_process_vm_readv}, {transfers(ParameterShape::vector, Access::write), takes_array(3, 4, size_of::piece)}},
        {{SYS_process_vm_writev}, {transfers(ParameterShape::vector, Access::read), takes_array(3, 4, size_of::piece)}},
    };
}

RequestRows requests_by_syscall() {
    constexpr long get_terminal2 = 0x802c542a, set_terminal2 = 0x402c542b;
    return {
        {SYS_ioctl, {
            {{FIOCLEX, FIONCLEX, TCSBRK, TCFLSH, TCXONC, TIOCSCTTY, TIOCNOTTY}, {}},
            {{TCGETS}, {gives(2, size_of::terminal)}},
            {{TCSETS, TCSETSW, TCSETSF}, {takes(2, size_of::terminal)}},
            {{get_terminal2}, {gives(2, size_of::terminal + 8)}},
            {{set_terminal2, set_terminal2 + 1, set_terminal2 + 2}, {takes(2, size_of::terminal + 8)}},
            {{TIOCGWINSZ}, {gives(2, 8)}},
            {{TIOCSWINSZ}, {takes(2, 8)}},
            {{TIOCGPGRP, TIOCGSID, FIONREAD, TIOCOUTQ}, {gives(2, 4)}},
            {{UFFDIO_API}, {updates(2, sizeof(uffdio_api))}},
            {{UFFDIO_REGISTER}, {updates(2, sizeof(uffdio_register))}},
            {{TIOCSPGRP, FIONBIO, FIOASYNC}, {takes(2, 4)}}}},
        {SYS_fcntl, {
            {{F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD, F_GETFL, F_SETFL, F_GETOWN, F_SETOWN, F_GETSIG,
              F_SETSIG, F_GETLEASE, F_SETLEASE, F_GETPIPE_SZ, F_SETPIPE_SZ, F_GET_SEALS, F_ADD_SEALS}, {}},
            {{F_GETLK, F_OFD_GETLK}, {updates(2, size_of::lock)}},
            {{F_SETLK, F_SETLKW, F_OFD_SETLK, F_OFD_SETLKW}, {takes(2, size_of::lock)}}}},
        {SYS_prctl, {
            {{PR_SET_PDEATHSIG, PR_GET_DUMPABLE, PR_SET_DUMPABLE, PR_CAPBSET_READ, PR_SET_NO_NEW_PRIVS,
              PR_GET_NO_NEW_PRIVS, PR_SET_TIMERSLACK, PR_SET_PTRACER, PR_SET_SYSCALL_USER_DISPATCH}, {}},
            {{PR_SET_NAME}, {named_by(1)}},
            {{PR_GET_NAME}, {gives(1, 16)}}}},
    };
}
// clang-format on

/// By syscall and request; the request is -1 for a syscall that has none.
using SyscallTable = std::map<std::pair<long, long>, std::vector<Parameter>>;

SyscallTable make_syscall_table() {
    SyscallTable table;
    for (const auto rows : {syscalls_without_buffers, file_syscalls, waiting_syscalls, socket_syscalls,
                            process_syscalls, own_syscalls})
        for (const SyscallRow& row : rows())
            for (const long number : row.numbers) table[{number, -1}] = row.parameters;
    RequestRows requests = requests_by_syscall();
    requests.merge(own_requests());
    for (const auto& [number, rows] : requests)
        for (const SyscallRow& row : rows)
            for (const long request : row.numbers) table[{number, request}] = row.parameters;
    return table;
}

const std::vector<Parameter>* look_up_syscall(long number, long request) {
    static const SyscallTable table = make_syscall_table();
    const auto found = table.find({number, request});
    return found == table.end() ? nullptr : &found->second;
}

}  // namespace

const std::vector<Parameter>* parameters_of(long number) {
    return look_up_syscall(number, -1);
}

const std::vector<Parameter>* parameters_of(long number, std::uint32_t request) {
    return look_up_syscall(number, request);
}

bool takes_option(long number) {
    static const RequestRows own = own_requests();
    return number == SYS_prctl || own.contains(number);
}

}  // namespace trapline::arch::kernel
