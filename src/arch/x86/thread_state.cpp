#include "arch/thread_state.hpp"

#include <asm/prctl.h>
#include <elf.h>
#include <linux/audit.h>
#include <sched.h>
#include <sys/ptrace.h>
#include <sys/reg.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include <cerrno>
#include <csignal>

#include "arch/i386.hpp"
#include "arch/x86/numbers.hpp"

namespace trapline::arch {
namespace {

/// The word of `user_regs_struct` for each general register, by DWARF number.
constexpr std::array<int, Registers::count> word_of_register{RAX, RDX, RCX, RBX, RSI, RDI, RBP, RSP, R8,
                                                             R9,  R10, R11, R12, R13, R14, R15, RIP};
constexpr std::array<int, 6> word_of_argument{RDI, RSI, RDX, R10, R8, R9};
constexpr std::array<int, 6> word_of_i386_argument{RBX, RCX, RDX, RSI, RDI, RBP};
constexpr std::uint64_t long_mode_segment = 0x33;

constexpr std::size_t status_register = 6;
constexpr std::size_t control_register = 7;

constexpr std::size_t debug_register_offset(std::size_t number) {
    return offsetof(user, u_debugreg) + number * sizeof(long);
}

bool poke_debug_register(Tid thread, std::size_t number, std::uint64_t value) {
    return ptrace(PTRACE_POKEUSER, thread.value, debug_register_offset(number), value) == 0;
}

std::uint64_t control_bits(std::span<const Slot> slots) {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < slots.size(); ++i) {
        const std::uint64_t size = slots[i].range.size();
        const std::uint64_t length = size == 8 ? 2 : size - 1;
        const std::uint64_t condition = slots[i].access == Access::execute ? 0
                                        : slots[i].access == Access::write ? 1
                                                                           : 3;
        bits |= (std::uint64_t{1} << (2 * i)) | ((condition | length << 2) << (16 + 4 * i));
    }
    return bits;
}

}  // namespace

std::optional<ThreadState> ThreadState::load(Tid thread) noexcept {
    ThreadState state;
    static_assert(sizeof state.words_ == sizeof(user_regs_struct));
    if (ptrace(PTRACE_GETREGS, thread.value, nullptr, state.words_.data()) != 0) return {};
    return state;
}

bool ThreadState::store(Tid thread) const noexcept {
    return ptrace(PTRACE_SETREGS, thread.value, nullptr, words_.data()) == 0;
}

Registers ThreadState::registers() const noexcept {
    Registers registers = from_pt_regs(words_);
    registers.thread_pointer = words_[FS_BASE];
    return registers;
}

void ThreadState::assign(const Registers& registers) noexcept {
    for (int i = 0; i < Registers::count; ++i) words_[word_of_register[i]] = registers.general[i];
    words_[EFLAGS] = registers.flags;
}

bool ThreadState::is_native() const noexcept {
    return words_[CS] == long_mode_segment;
}

void ThreadState::return_to_breakpoint(Address address) noexcept {
    words_[RIP] = address;
    words_[EFLAGS] |= x86::resume_flag;
}

long ThreadState::syscall_number() const noexcept {
    const auto number = static_cast<long>(words_[ORIG_RAX]);
    return words_[CS] == i386::code_segment ? i386::syscall_from_kernel(number) : number;
}

std::int64_t ThreadState::syscall_result() const noexcept {
    return static_cast<std::int64_t>(words_[RAX]);
}

void ThreadState::set_syscall_result(std::int64_t result) noexcept {
    words_[RAX] = result;
}

void ThreadState::set_syscall_arguments(const SyscallArguments& arguments) noexcept {
    const auto& places = words_[CS] == i386::code_segment ? word_of_i386_argument : word_of_argument;
    for (std::size_t i = 0; i < arguments.size(); ++i) words_[places[i]] = arguments[i];
}

void ThreadState::set_syscall_number(long number) noexcept {
    words_[ORIG_RAX] = words_[CS] == i386::code_segment ? i386::syscall_for_kernel(number) : number;
}

long ThreadState::next_syscall_number() const noexcept {
    return syscall_result();
}

void ThreadState::set_next_syscall_number(long number) noexcept {
    words_[RAX] = number;
}

void ThreadState::aim_at_syscall(Address address, long number) noexcept {
    words_[RIP] = address;
    words_[RAX] = words_[CS] == i386::code_segment ? i386::syscall_for_kernel(number) : number;
    words_[EFLAGS] |= x86::resume_flag;
    set_syscall_number(-1);
}

void ThreadState::rewind_syscall() noexcept {
    aim_at_syscall(words_[RIP] - syscall_instruction.size(), syscall_number());
}

SyscallClobbered::SyscallClobbered(Tid thread) : thread_(thread) {}

void SyscallClobbered::restore() const noexcept {}

bool is_breakpoint_code(int code) noexcept {
    return code == SI_KERNEL;
}

bool is_native_syscall(std::uint32_t audit_arch) noexcept {
    return audit_arch == AUDIT_ARCH_X86_64;
}

bool tells_of_thread_pointer(long number, const SyscallArguments& arguments) noexcept {
    return number == SYS_arch_prctl && arguments[0] == ARCH_SET_FS;
}

std::optional<std::uint64_t> clone_flags(long number, const SyscallArguments& arguments) noexcept {
    if (number == SYS_clone) return arguments[0];
    if (number == SYS_vfork || i386::is_vfork(number)) return CLONE_VM | CLONE_VFORK;
    if (number == SYS_fork) return 0;
    return {};
}

Address mask_after_handler(const Registers& registers) noexcept {
    return registers.sp() + sizeof(Address) + offsetof(ucontext_t, uc_sigmask);
}

int write_slots(Tid thread, std::span<const Slot> current, std::span<const Slot> wanted) noexcept {
    // The kernel checks a new address against the register's present length, and a register that is
    // turned off keeps its length. So a slot that does not fit its new address first shrinks to one byte.
    std::array<Slot, slot_count> shrunk{};
    bool has_shrunk = false;
    for (std::size_t i = 0; i < current.size(); ++i) {
        shrunk[i] = current[i];
        if (i < wanted.size() && wanted[i].range.begin % current[i].range.size() == 0) continue;
        shrunk[i].range.end = shrunk[i].range.begin + 1;
        has_shrunk = true;
    }
    if (has_shrunk &&
        !poke_debug_register(thread, control_register, control_bits(std::span(shrunk).first(current.size()))))
        return errno;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
        if (i < current.size() && wanted[i].range.begin == current[i].range.begin) continue;
        if (poke_debug_register(thread, i, wanted[i].range.begin)) continue;
        // An earlier tracer may have left the register with a length of its own.
        has_shrunk = true;
        constexpr std::uint64_t one_byte_writes = 0x1111'0000;
        const std::uint64_t all_so_far = 0x55 & x86::low_bits(2 * i + 2);
        if (errno != EINVAL || !poke_debug_register(thread, control_register, one_byte_writes | all_so_far) ||
            !poke_debug_register(thread, i, wanted[i].range.begin))
            return errno;
    }
    if (!has_shrunk && !current.empty() && control_bits(wanted) == control_bits(current)) return 0;
    return poke_debug_register(thread, control_register, control_bits(wanted)) ? 0 : errno;
}

unsigned fired_slots(Tid thread) noexcept {
    const long status =
        ptrace(PTRACE_PEEKUSER, thread.value, debug_register_offset(status_register), nullptr);
    return status == -1 ? 0 : static_cast<unsigned>(status & x86::low_bits(slot_count));
}

VectorState read_vectors(Tid thread, std::vector<std::byte>& buffer) {
    constexpr std::size_t through_avx512 = 2688;
    buffer.resize(through_avx512);
    iovec area{buffer.data(), buffer.size()};
    if (ptrace(PTRACE_GETREGSET, thread.value, NT_X86_XSTATE, &area) != 0) return {};
    return std::span(buffer).first(area.iov_len);
}

bool continues_string_instruction(const Registers& earlier, const Registers& later) noexcept {
    const auto left = [](const Registers& registers) { return registers.general[x86::rcx]; };
    const std::uint64_t advance = later.general[x86::rdi] - earlier.general[x86::rdi];
    const std::uint64_t steps = left(earlier) - left(later);
    constexpr std::uint64_t longest_string_instruction = 3;
    return later.ip() - earlier.ip() <= longest_string_instruction && left(later) < left(earlier) &&
           (advance == steps || advance == steps * sizeof(long));
}

}  // namespace trapline::arch
