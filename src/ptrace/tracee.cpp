#include "ptrace/tracee.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>

#include "arch/tracing.hpp"
#include "base/text.hpp"
#include "os/peek.hpp"
#include "os/permissions.hpp"
#include "os/proc.hpp"

namespace trapline::trace {

SignalMask status_mask(Tid tid, std::string_view key) {
    return parse_unsigned(os::status_field(tid, key).value_or(""), 16).value_or(0);
}

bool will_dump_core(Tid tid, int signal) {
    constexpr std::array dumping{SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                                 SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};
    return std::ranges::count(dumping, signal) != 0 &&
           ((status_mask(tid, "SigCgt") | status_mask(tid, "SigIgn")) & mask_of(signal)) == 0;
}

std::uint64_t innermost_id(Tid tid, std::string_view key) {
    const std::string ids = os::status_field(tid, key).value_or("");
    return parse_unsigned(std::string_view(ids).substr(ids.find_last_of(" \t") + 1)).value_or(0);
}

bool Tracee::seize(unsigned options) const {
    if (ptrace(PTRACE_SEIZE, tid_.value, nullptr, long{options}) == 0) return true;
    const int error_number = errno;
    // A thread that is on its way out is refused with EPERM.
    if (error_number == ESRCH || !os::is_alive(tid_)) return false;
    throw os::explain_ptrace_refusal(error_number, tid_);
}

bool Tracee::set_options(unsigned options) const noexcept {
    return ptrace(PTRACE_SETOPTIONS, tid_.value, nullptr, long{options}) == 0;
}

void Tracee::interrupt() const noexcept {
    ptrace(PTRACE_INTERRUPT, tid_.value, nullptr, nullptr);
}

bool Tracee::has_seccomp() const {
    return os::status_field(tid_, "Seccomp") != "0";
}

std::optional<WaitStatus> Tracee::wait(std::chrono::nanoseconds limit) const {
    using Clock = std::chrono::steady_clock;
    for (const auto began = Clock::now();;) {
        int status = 0;
        const int found = waitpid(tid_.value, &status, __WALL | WNOHANG);
        if (found > 0) return WaitStatus{found, status};
        const auto waited = Clock::now() - began;
        if (found < 0 || waited > limit) return {};
        if (waited < std::chrono::microseconds(200))
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(waited / 8);
    }
}

void Tracee::resume(int signal) const noexcept {
    ptrace(PTRACE_CONT, tid_.value, nullptr, long{signal});
}

void Tracee::resume_until_syscall(int signal) const noexcept {
    ptrace(PTRACE_SYSCALL, tid_.value, nullptr, long{signal});
}

void Tracee::step(int signal) const noexcept {
    ptrace(PTRACE_SINGLESTEP, tid_.value, nullptr, long{signal});
}

void Tracee::listen() const noexcept {
    ptrace(PTRACE_LISTEN, tid_.value, nullptr, nullptr);
}

bool Tracee::detach(int signal) const noexcept {
    return ptrace(PTRACE_DETACH, tid_.value, nullptr, long{signal}) == 0;
}

__ptrace_syscall_info Tracee::syscall_info() const noexcept {
    __ptrace_syscall_info info{};
    ptrace(PTRACE_GET_SYSCALL_INFO, tid_.value, sizeof info, &info);
    return info;
}

void Tracee::set_syscall(long number, const arch::SyscallArguments& arguments) const noexcept {
    auto now = state();
    if (!now) return;
    now->set_syscall_number(number);
    now->set_syscall_arguments(arguments);
    now->store(tid_);
}

void Tracee::set_exited_syscall(long number, const arch::SyscallArguments& arguments) const noexcept {
    auto now = state();
    if (!now) return;
    const std::int64_t result = now->syscall_result();
    now->set_syscall_number(number);
    now->set_syscall_arguments(arguments);
    now->set_syscall_result(result);
    now->store(tid_);
}

siginfo_t Tracee::signal_info() const noexcept {
    siginfo_t info{};
    ptrace(PTRACE_GETSIGINFO, tid_.value, nullptr, &info);
    return info;
}

void Tracee::set_signal_info(const siginfo_t& info) const noexcept {
    ptrace(PTRACE_SETSIGINFO, tid_.value, nullptr, &info);
}

unsigned long Tracee::event_message() const noexcept {
    unsigned long message = 0;
    ptrace(PTRACE_GETEVENTMSG, tid_.value, nullptr, &message);
    return message;
}

std::optional<SignalMask> Tracee::signal_mask() const noexcept {
    SignalMask mask = 0;
    if (ptrace(PTRACE_GETSIGMASK, tid_.value, sizeof mask, &mask) != 0) return {};
    return mask;
}

void Tracee::set_signal_mask(SignalMask mask) const noexcept {
    ptrace(PTRACE_SETSIGMASK, tid_.value, sizeof mask, &mask);
}

SequenceArea Tracee::sequence_area() const noexcept {
    __ptrace_rseq_configuration found{};
    ptrace(PTRACE_GET_RSEQ_CONFIGURATION, tid_.value, sizeof found, &found);
    return {{found.rseq_abi_pointer, found.rseq_abi_pointer + found.rseq_abi_size}, found.signature};
}

std::optional<SyscallDispatch> Tracee::syscall_dispatch() const noexcept {
    constexpr long get_configuration = 0x4211;  // PTRACE_GET_SYSCALL_USER_DISPATCH_CONFIG
    SyscallDispatch dispatch;
    if (syscall(SYS_ptrace, get_configuration, tid_.value, sizeof dispatch, &dispatch) != 0) return {};
    return dispatch;
}

void Tracee::set_syscall_dispatch(SyscallDispatch dispatch) const noexcept {
    constexpr long set_configuration = 0x4210;  // PTRACE_SET_SYSCALL_USER_DISPATCH_CONFIG
    constexpr std::uint64_t inclusive = 2;      // PR_SYS_DISPATCH_INCLUSIVE_ON
    // The kernel shows an inclusive range as the exclusive one that wraps around, and refuses that form.
    if (const Address end = dispatch.offset + dispatch.length; end < dispatch.offset)
        dispatch = {inclusive, dispatch.selector, end, -dispatch.length};
    syscall(SYS_ptrace, set_configuration, tid_.value, sizeof dispatch, &dispatch);
}

bool Tracee::has_unreported_trap() const noexcept {
    std::array<siginfo_t, 16> pending;
    __ptrace_peeksiginfo_args window{.off = 0, .flags = 0, .nr = pending.size()};
    for (long count = 0; (count = ptrace(PTRACE_PEEKSIGINFO, tid_.value, &window, pending.data())) > 0;
         window.off += count) {
        for (const siginfo_t& info : std::span(pending).first(count)) {
            // A trap unblocks its signal, so a signal that is still blocked has not come from a trap.
            if ((info.si_signo == SIGTRAP || info.si_signo == SIGSEGV) &&
                (signal_mask().value_or(0) & mask_of(info.si_signo)) == 0)
                return true;
        }
    }
    return false;
}

bool Tracee::peek(Address address, std::span<std::byte> into) const noexcept {
    return os::peek(tid_, address, into) == into.size();
}

bool Tracee::poke(Address address, std::span<const std::byte> bytes) const noexcept {
    for (std::size_t done = 0; done < bytes.size();) {
        const std::size_t skip = (address + done) % sizeof(long);
        const std::size_t count = std::min(sizeof(long) - skip, bytes.size() - done);
        long word = 0;
        const auto word_bytes = std::as_writable_bytes(std::span(&word, 1));
        if (count < sizeof word && !peek(address + done - skip, word_bytes)) return false;
        std::memcpy(&word_bytes[skip], &bytes[done], count);
        if (ptrace(PTRACE_POKEDATA, tid_.value, address + done - skip, word) != 0) return false;
        done += count;
    }
    return true;
}

arch::Registers Tracee::registers() const noexcept {
    const auto now = state();
    return now ? now->registers() : arch::Registers{};
}

arch::Abi Tracee::abi() const noexcept {
    return arch::abi_of(registers());
}

bool Tracee::is_syscall_instruction(Address address) const noexcept {
    const auto now = state();
    auto found = arch::syscall_instruction;
    return now && peek(address, found) && std::ranges::equal(found, arch::syscall_instruction_of(*now));
}

void Tracee::finish_kernel_step(int signal) const noexcept {
    // The kernel takes this step for its own, and does not report it.
    step(signal);
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    interrupt();
}

}  // namespace trapline::trace
