#include "arch/interruptions.hpp"

#include <sys/ioctl.h>
#include <sys/syscall.h>

#include <algorithm>

#include "arch/i386.hpp"

namespace trapline::arch {
namespace {

struct DisturbableRow {
    long native = -1;
    long for_i386 = -1;
    long with_64_bit_time = -1;  ///< A second number for i386.
    /// What i386's `socketcall` knows it by, and how many arguments that reads.
    std::uint64_t socket_call = 0;
    std::size_t argument_count = 0;
};

/// Not every processor has this system call.
#ifdef SYS_epoll_wait
constexpr long epoll_wait_number = SYS_epoll_wait;
#else
constexpr long epoll_wait_number = SYS_epoll_pwait;
#endif

constexpr auto disturbable_rows = std::to_array<DisturbableRow>({
    {SYS_read, 3},
    {SYS_write, 4},
    {SYS_readv, 145},
    {SYS_writev, 146},
    {SYS_pread64, 180},
    {SYS_preadv, 333},
    {SYS_preadv2, 378},
    {SYS_pwritev2, 379},
    {SYS_sendfile, 187, 239},  // The second takes a 64-bit offset.
    {SYS_splice, 313},
    {SYS_copy_file_range, 377},
    {SYS_getrandom, 355},
    {SYS_ioctl, 54},
    {SYS_connect, 362, -1, 3, 3},
    {SYS_accept, -1, -1, 5, 3},
    {SYS_accept4, 364, -1, 18, 4},
    {SYS_sendto, 369, -1, 11, 6},
    {SYS_sendto, -1, -1, 9, 4},
    {SYS_recvfrom, 371, -1, 12, 6},
    {SYS_recvfrom, -1, -1, 10, 4},
    {SYS_sendmsg, 370, -1, 16, 3},
    {SYS_recvmsg, 372, -1, 17, 3},
    {SYS_sendmmsg, 345, -1, 20, 4},
    {SYS_recvmmsg, 337, 417, 19, 5},
    {epoll_wait_number, 256},
    {SYS_epoll_pwait, 319},
    {SYS_epoll_pwait2, -1, 441},
    {SYS_rt_sigtimedwait, 177, 421},
    {SYS_semop},
    {SYS_semtimedop, -1, 420},
    {SYS_io_getevents, 247},
    {SYS_io_uring_enter, -1, 426},
});

template <typename Key>
const DisturbableRow* disturbable_row(Key key, Key DisturbableRow::*column) noexcept {
    const auto* const found = std::ranges::find(disturbable_rows, key, column);
    return found != disturbable_rows.end() ? found : nullptr;
}

std::optional<PortableSyscall> from_socketcall(const SyscallArguments& given, const WordReader& read) {
    const DisturbableRow* row =
        given[0] != 0 ? disturbable_row(given[0], &DisturbableRow::socket_call) : nullptr;
    if (row == nullptr) return {};
    PortableSyscall syscall{row->native, {}, Abi::i386, true};
    for (std::size_t i = 0; i < row->argument_count; ++i) {
        const auto word = read(given[1] + 4 * i, 4);
        if (!word) return {};
        syscall.arguments[i] = *word;
    }
    return syscall;
}

std::optional<PortableSyscall> from_ipc(const SyscallArguments& given) {
    const auto operation = static_cast<std::uint16_t>(given[0]);
    if (operation != 1 && operation != 4) return {};
    return PortableSyscall{operation == 1 ? SYS_semop : SYS_semtimedop,
                           {given[1], given[4], given[2], given[5]},
                           Abi::i386,
                           true};
}

}  // namespace

std::optional<PortableSyscall> disturbable_syscall(long number, const SyscallArguments& arguments,
                                                   const WordReader& read) {
    if (!i386::is_own_syscall(number)) {
        if (disturbable_row(number, &DisturbableRow::native) == nullptr) return {};
        return PortableSyscall{number, arguments};
    }
    SyscallArguments words{};
    std::ranges::transform(arguments, words.begin(), [](auto each) { return as_word(each, Abi::i386); });
    constexpr long socketcall = 102;
    constexpr long ipc = 117;
    const long theirs = i386::syscall_for_kernel(number);
    if (theirs == socketcall) return from_socketcall(words, read);
    if (theirs == ipc) return from_ipc(words);
    if (const DisturbableRow* row = disturbable_row(theirs, &DisturbableRow::for_i386))
        return PortableSyscall{row->native, words, Abi::i386, true};
    if (const DisturbableRow* row = disturbable_row(theirs, &DisturbableRow::with_64_bit_time))
        return PortableSyscall{row->native, words, Abi::i386, false};
    return {};
}

long own_number_of(const PortableSyscall& syscall) noexcept {
    if (syscall.abi == Abi::native) return syscall.number;
    const DisturbableRow& row = *disturbable_row(syscall.number, &DisturbableRow::native);
    const bool is_second = !syscall.has_32_bit_time && row.with_64_bit_time >= 0;
    return i386::syscall_from_kernel(is_second ? row.with_64_bit_time : row.for_i386);
}

bool is_repeatable_wait(const PortableSyscall& syscall) noexcept {
    if (syscall.number == SYS_ioctl)
        return static_cast<std::uint32_t>(syscall.arguments[1]) == TCSBRK && syscall.arguments[2] != 0;
    return syscall.number != SYS_getrandom && syscall.number != SYS_copy_file_range;
}

}  // namespace trapline::arch
