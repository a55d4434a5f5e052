#include "arch/tracing.hpp"

#include <elf.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/i386.hpp"
#include "base/text.hpp"
#include "os/descriptor.hpp"
#include "os/proc.hpp"

namespace trapline::arch {

std::span<const std::byte> syscall_instruction_of(const ThreadState& state) noexcept {
    if (abi_of(state.registers()) == Abi::i386) return i386::syscall_instruction;
    return syscall_instruction;
}

long entered_syscall_number(Tid thread, std::uint32_t audit_arch, std::uint64_t number) noexcept {
    if (is_native_syscall(audit_arch)) return static_cast<long>(number);
    const auto state = ThreadState::load(thread);
    return state && abi_of(state->registers()) == Abi::i386 ? state->syscall_number() : -1;
}

std::uint64_t first_syscall_argument(const ThreadState& state) noexcept {
    const Registers registers = state.registers();
    return abi_of(registers) == Abi::i386 ? i386::first_syscall_argument(registers)
                                          : first_argument(registers);
}

std::optional<InterruptedSyscall> read_blocked_syscall(Tid thread) {
    // The number, the arguments, the stack pointer and the ip; or "running".
    const std::string text = os::read_file(os::proc_path(thread.value, "syscall")).value_or("");
    const auto fields = split(std::string_view(text).substr(0, text.find('\n')), ' ');
    InterruptedSyscall blocked;
    if (fields.size() != blocked.arguments.size() + 3) return {};
    const auto hex = [](std::string_view field) { return parse_unsigned(field.substr(2), 16).value_or(0); };
    blocked.number = static_cast<long>(parse_unsigned(fields.front()).value_or(-1));
    for (std::size_t i = 0; i < blocked.arguments.size(); ++i) blocked.arguments[i] = hex(fields[i + 1]);
    blocked.return_address = hex(fields.back());

    const auto program = os::Descriptor::open(os::proc_path(thread.value, "exe"), O_RDONLY);
    unsigned char elf_class = ELFCLASSNONE;
    if (pread(program.get(), &elf_class, 1, EI_CLASS) == 1 && elf_class == ELFCLASS32)
        blocked.number = i386::syscall_from_kernel(blocked.number);
    return blocked;
}

bool sets_signal_mask(long number) noexcept {
    return number == SYS_rt_sigprocmask || number == SYS_rt_sigreturn || i386::is_old_mask_syscall(number);
}

bool sets_action_in_old_form(long number) noexcept {
    return i386::is_old_action_syscall(number);
}

std::array<Address, 2> mask_halves_after_handler(const Registers& registers) noexcept {
    if (abi_of(registers) == Abi::i386) return i386::mask_after_handler(registers);
    const Address mask = mask_after_handler(registers);
    return {mask, mask + 4};
}

}  // namespace trapline::arch
