#include "trace/tracee.hpp"

#include <sys/ptrace.h>
#include <sys/wait.h>

#include <cerrno>
#include <cstring>
#include <future>
#include <thread>

#include "base/text.hpp"
#include "os/permissions.hpp"
#include "os/proc.hpp"
#include "trace/stop.hpp"

namespace trapline::trace {

SignalMask status_mask(Tid tid, std::string_view key) {
    return parse_unsigned(os::status_field(tid, key).value_or(""), 16).value_or(0);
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

std::optional<int> Tracee::wait(std::chrono::nanoseconds limit) const {
    using Clock = std::chrono::steady_clock;
    for (const auto began = Clock::now();;) {
        int status = 0;
        const int found = waitpid(tid_.value, &status, __WALL | WNOHANG);
        if (found > 0) return status;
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

void Tracee::resume_until_call(int signal) const noexcept {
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

bool Tracee::has_unreported_trap() const noexcept {
    std::array<siginfo_t, 16> pending;
    __ptrace_peeksiginfo_args window{.off = 0, .flags = 0, .nr = pending.size()};
    for (long count = 0; (count = ptrace(PTRACE_PEEKSIGINFO, tid_.value, &window, pending.data())) > 0;
         window.off += count) {
        for (const siginfo_t& info : std::span(pending).first(count)) {
            // A trap unblocks its signal, so one that is still blocked is the program's own affair.
            if ((info.si_signo == SIGTRAP || info.si_signo == SIGSEGV) &&
                (signal_mask().value_or(0) & mask_of(info.si_signo)) == 0)
                return true;
        }
    }
    return false;
}

bool Tracee::peek(Address address, std::span<std::byte> into) const noexcept {
    for (std::size_t done = 0; done < into.size();) {
        const std::size_t skip = (address + done) % sizeof(long);
        const std::size_t count = std::min(sizeof(long) - skip, into.size() - done);
        errno = 0;
        const long word = ptrace(PTRACE_PEEKDATA, tid_.value, address + done - skip, nullptr);
        if (errno != 0) return false;
        std::memcpy(&into[done], reinterpret_cast<const std::byte*>(&word) + skip, count);
        done += count;
    }
    return true;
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

bool Tracee::hide_interruption() const noexcept {
    auto now = state();
    if (!now || !now->is_native() || now->call_result() != -EINTR ||
        !arch::is_repeatable_wait(now->call_number()))
        return false;
    now->set_call_result(restart_unless_handled);
    return now->store(tid_);
}

bool while_stopped(Tid thread, std::chrono::nanoseconds limit,
                   const std::function<void(const Tracee&)>& work) {
    // Only a stopped thread can be detached, but the end of its tracer frees any.
    const auto trace = [&] {
        const Tracee tracee(thread);
        if (!tracee.seize(PTRACE_O_TRACEEXIT)) return false;
        tracee.interrupt();
        const auto status = tracee.wait(limit);
        if (!status || !WIFSTOPPED(*status)) return false;
        const int signal = *status >> 16 == 0 ? WSTOPSIG(*status) : 0;
        tracee.hide_interruption();
        try {
            work(tracee);
        } catch (...) {
            tracee.detach(signal);
            throw;
        }
        tracee.detach(signal);
        return true;
    };
    return std::async(std::launch::async, trace).get();
}

}  // namespace trapline::trace
