#include "arch/restoring_syscall.hpp"

#include <sys/syscall.h>

#include <csignal>

namespace trapline::arch {
namespace {

/// A register's number in DWARF and in an instruction.
struct SyscallRegister {
    int dwarf;
    unsigned encoded;
};

class SyscallCode {
public:
    static constexpr SyscallRegister rax{0, 0}, rcx{2, 1}, rdx{1, 2}, rsi{4, 6}, rdi{5, 7}, r8{8, 8},
        r9{9, 9}, r10{10, 10}, r11{11, 11};

    void syscall() { bytes.insert(bytes.end(), syscall_instruction.begin(), syscall_instruction.end()); }

    /// `movabs $value, %target`
    void load(SyscallRegister target, std::uint64_t value) {
        append({0x48 | target.encoded >> 3, 0xb8 | (target.encoded & 7)});
        append_word(value);
    }

    /// Jumps over `value`, and has `lea` put its address into rsi.
    void point_rsi_at(std::uint64_t value) {
        append({0xeb, sizeof value});
        append_word(value);
        append({0x48, 0x8d, 0x35, 0xf1, 0xff, 0xff, 0xff});
    }

    /// `jmp *0(%rip)`, and the address.
    void jump(Address target) {
        append({0xff, 0x25, 0, 0, 0, 0});
        append_word(target);
    }

    std::vector<std::byte> bytes;

private:
    void append(std::initializer_list<unsigned> values) {
        for (const unsigned value : values) bytes.push_back(static_cast<std::byte>(value));
    }

    void append_word(std::uint64_t word) {
        for (int shift = 0; shift < 64; shift += 8) bytes.push_back(static_cast<std::byte>(word >> shift));
    }
};

}  // namespace

std::vector<std::byte> restoring_syscall(const ThreadState& resumed, std::uint64_t mask) {
    if (!resumed.is_native()) return {};
    const Registers registers = resumed.registers();
    SyscallCode code;
    code.syscall();
    code.load(SyscallCode::rax, SYS_rt_sigprocmask);
    code.load(SyscallCode::rdi, SIG_SETMASK);
    code.point_rsi_at(mask);
    code.load(SyscallCode::rdx, 0);
    code.load(SyscallCode::r10, sizeof mask);
    code.syscall();
    for (const SyscallRegister each :
         {SyscallCode::rax, SyscallCode::rcx, SyscallCode::rdx, SyscallCode::rsi, SyscallCode::rdi,
          SyscallCode::r8, SyscallCode::r9, SyscallCode::r10, SyscallCode::r11})
        code.load(each, registers.general.at(each.dwarf));
    code.jump(registers.ip());
    return std::move(code.bytes);
}

}  // namespace trapline::arch
