#include "arch/machine.hpp"

#include <cpuid.h>
#include <elf.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>

#include "support/build.hpp"
#include "support/process.hpp"
#include "trapline/error.hpp"

namespace trapline::testing {
namespace {

constexpr std::size_t shared_size = data_address + data_size - code_address;
constexpr std::byte int3{0xcc};

long checked(long result, const char* doing) {
    if (result == -1) throw Error::from_errno(errno, doing);
    return result;
}

std::string output_of(const std::vector<std::string>& command, const std::string& input = {}) {
    const Outcome outcome = run(command, input);
    if (outcome.status != 0) throw std::runtime_error(command[0] + ": " + outcome.err);
    return outcome.out;
}

/// The fields of `user_regs_struct` in the order of `Registers::general`.
std::array<unsigned long long*, arch::Registers::count> fields_of(user_regs_struct& r) {
    return {&r.rax, &r.rdx, &r.rcx, &r.rbx, &r.rsi, &r.rdi, &r.rbp, &r.rsp, &r.r8,
            &r.r9,  &r.r10, &r.r11, &r.r12, &r.r13, &r.r14, &r.r15, &r.rip};
}

std::uint64_t awkward_number(std::mt19937_64& generator) {
    const std::uint64_t edge = std::uint64_t{1} << ((8 << generator() % 4) - 1);
    switch (generator() % 4) {
    case 0:
        return generator() % 5 - 2;
    case 1:
        return edge + generator() % 3 - 1;
    default:
        return generator();
    }
}

/// Where the vector and mask registers lie in an XSAVE area, by their bits in its header.
const std::map<unsigned, Range>& vector_components() {
    static const auto components = [] {
        std::map<unsigned, Range> found{{1, {160, 416}}};
        for (const unsigned each : {2, 5, 6, 7}) {
            unsigned size = 0, offset = 0, unused = 0;
            __get_cpuid_count(0xd, each, &size, &offset, &unused, &unused);
            if (size != 0) found[each] = {offset, offset + size};
        }
        return found;
    }();
    return components;
}

std::string wrong_byte_in(const arch::Patch& patch, Snapshot& memory, const char* name) {
    for (std::size_t i = 0; i < arch::Patch::capacity; ++i) {
        if ((patch.known >> i & 1) == 0) continue;
        const auto truth = memory.try_read<std::byte>(patch.address + i);
        if (truth && truth != patch.bytes[i]) return fmt::format("byte {} of {}", i, name);
    }
    return {};
}

std::vector<Address> changed_bytes(const Snapshot& before, const Snapshot& after) {
    std::vector<Address> changed;
    for (std::size_t line = 0; line < data_size; line += 64) {
        if (std::memcmp(&before.bytes[line], &after.bytes[line], 64) == 0) continue;
        for (std::size_t i = line; i < line + 64; ++i) {
            if (before.bytes[i] != after.bytes[i]) changed.push_back(data_address + i);
        }
    }
    return changed;
}

Snapshot carried_out(const arch::Preview& preview, Snapshot data) {
    const auto at = [&](Address address) -> std::byte& { return data.bytes.at(address - data.address); };
    for (std::size_t i = 0; !preview.repeats && i < arch::Patch::capacity; ++i) {
        if (preview.stored.known >> i & 1) at(preview.stored.address + i) = preview.stored.bytes[i];
    }
    for (std::uint64_t n = 0; n < preview.count; ++n) {
        const std::uint64_t offset = (preview.downwards ? preview.count - 1 - n : n) * preview.element_size;
        auto element = preview.stored.bytes;
        for (std::size_t i = 0; preview.kind == arch::Preview::Kind::copy && i < preview.element_size; ++i) {
            element[i] = at(preview.operands[1].range.begin + offset + i);
        }
        for (std::size_t i = 0; i < preview.element_size; ++i) {
            at(preview.operands[0].range.begin + offset + i) = element[i];
        }
    }
    return data;
}

}  // namespace

Program assemble(const std::string& source) {
    const Scratch scratch;
    output_of({"as", "-o", scratch / "o"},
              fmt::format(".intel_syntax noprefix\n.set cell, {:#x}\n{}\n", word_address, source));
    output_of({"objcopy", "-O", "binary", "-j", ".text", scratch / "o", scratch / "bin"});
    Program program;
    std::ifstream file(scratch / "bin", std::ios::binary);
    for (char c = 0; file.get(c);) program.bytes.push_back(static_cast<std::byte>(c));
    std::istringstream symbols(output_of({"nm", scratch / "o"}));
    Address offset = 0;
    for (std::string type, name; symbols >> std::hex >> offset >> type >> name;) {
        if (type == "t") program.labels[name] = code_address + offset;
    }
    return program;
}

Snapshot::Snapshot(const Program& program) : address(code_address), bytes(program.bytes) {
    std::vector<Address> starts{address + bytes.size()};
    for (const auto& [name, at] : program.labels) {
        if (name.starts_with("f_")) starts.push_back(at);
    }
    std::ranges::sort(starts);
    for (std::size_t i = 1; i < starts.size(); ++i) functions.push_back({starts[i - 1], starts[i]});
}

std::size_t Snapshot::read_some(Address from, std::span<std::byte> into) {
    ++read_count;
    if (from - address >= bytes.size() || into.empty()) return 0;
    const std::size_t size = std::min(into.size(), bytes.size() - (from - address));
    std::memcpy(into.data(), &bytes[from - address], size);
    return size;
}

std::optional<Range> Snapshot::function_at(Address inside) {
    for (const Range function : functions) {
        if (function.contains(inside)) return function;
    }
    return std::nullopt;
}

Machine::Machine() {
    void* mapped =
        mmap(reinterpret_cast<void*>(code_address), shared_size, PROT_READ | PROT_WRITE | PROT_EXEC,
             MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    checked(reinterpret_cast<long>(mapped), "mapping the child's memory");
    shared_ = static_cast<std::byte*>(mapped);
    pid_ = static_cast<int>(checked(fork(), "fork"));
    if (pid_ == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        mprotect(shared_, data_address - code_address, PROT_READ | PROT_EXEC);
        ptrace(PTRACE_TRACEME, 0, 0, 0);
        __asm__ __volatile__("int3");
        _exit(1);
    }
    checked(waitpid(pid_, nullptr, 0), "waiting for the child");
    clean_vectors_.resize(16384);
    const Moment clean = capture();
    clean_vectors_ = clean.vectors;
    clean_registers_.flags = 0x202;
    clean_registers_.code_segment = clean.registers.code_segment;
    clean_registers_.stack_segment = clean.registers.stack_segment;
}

Machine::~Machine() {
    kill(pid_, SIGKILL);
    waitpid(pid_, nullptr, 0);
    munmap(shared_, shared_size);
}

void Machine::load(const Image& code) {
    if (code.size() >= data_address - code_address) throw std::length_error("too much code");
    std::memset(shared_, static_cast<int>(int3), data_address - code_address);
    std::memcpy(shared_, code.data(), code.size());
}

Moment Machine::blank() const {
    Moment moment{clean_registers_, clean_vectors_, Snapshot(data_address, Image(data_size))};
    moment.registers.general[arch::x86::rdi] = word_address;
    moment.registers.thread_pointer = word_address + 64;
    moment.registers.set_sp(stack_address);
    moment.registers.set_ip(code_address);
    for (const auto& [bit, range] : vector_components()) {
        std::memset(&moment.vectors[range.begin], 0, range.size());
        moment.vectors[512] |= std::byte{1} << bit;
    }
    return moment;
}

Moment Machine::random(std::mt19937_64& generator) const {
    using namespace arch::x86;
    Moment moment = blank();
    for (int i = 0; i < rip; ++i) {
        if (i != rdi && i != rsp) moment.registers.general[i] = awkward_number(generator);
    }
    moment.registers.flags |=
        generator() & (carry_flag | parity_flag | zero_flag | sign_flag | overflow_flag);
    const auto scramble = [&](Image& image, Range range) {
        for (Address at = range.begin; at < range.end; at += 8) {
            const std::uint64_t number = awkward_number(generator);
            std::memcpy(&image[at], &number, sizeof number);
        }
    };
    for (const auto& [bit, range] : vector_components()) scramble(moment.vectors, range);
    for (const Address middle : {word_address - data_address, stack_address - data_address}) {
        scramble(moment.data.bytes, {middle - 256, middle + 256});
    }
    return moment;
}

Moment Machine::capture() const {
    Moment moment{.vectors = Image(clean_vectors_.size()), .data = Snapshot(data_address, Image(data_size))};
    user_regs_struct raw{};
    checked(ptrace(PTRACE_GETREGS, pid_, 0, &raw), "reading registers");
    std::ranges::transform(fields_of(raw), moment.registers.general.begin(),
                           [](auto* field) { return *field; });
    moment.registers.flags = raw.eflags;
    moment.registers.code_segment = static_cast<std::uint16_t>(raw.cs);
    moment.registers.stack_segment = static_cast<std::uint16_t>(raw.ss);
    moment.registers.thread_pointer = raw.fs_base;

    iovec vectors{moment.vectors.data(), moment.vectors.size()};
    checked(ptrace(PTRACE_GETREGSET, pid_, NT_X86_XSTATE, &vectors), "reading vector registers");
    moment.vectors.resize(vectors.iov_len);
    std::memcpy(moment.data.bytes.data(), shared_ + (data_address - code_address), data_size);
    return moment;
}

void Machine::restore(const Moment& moment) {
    const arch::Registers& registers = moment.registers;
    user_regs_struct raw{.orig_rax = ~0ULL,
                         .cs = registers.code_segment,
                         .eflags = registers.flags,
                         .ss = registers.stack_segment,
                         .fs_base = registers.thread_pointer};
    const auto fields = fields_of(raw);
    for (std::size_t i = 0; i < fields.size(); ++i) *fields[i] = registers.general[i];
    checked(ptrace(PTRACE_SETREGS, pid_, 0, &raw), "writing registers");

    iovec vectors{const_cast<std::byte*>(moment.vectors.data()), moment.vectors.size()};
    checked(ptrace(PTRACE_SETREGSET, pid_, NT_X86_XSTATE, &vectors), "writing vector registers");
    std::memcpy(shared_ + (data_address - code_address), moment.data.bytes.data(), data_size);
}

Execution Machine::run(const Moment& start, const arch::Slot& slot) {
    restore(start);
    if (armed_ != slot) {
        const auto poke = [&](std::size_t number, std::uint64_t value) {
            checked(ptrace(PTRACE_POKEUSER, pid_, offsetof(user, u_debugreg) + number * 8, value), "arming");
        };
        const std::uint64_t length = slot.range.size() == 8 ? 2 : slot.range.size() - 1;
        poke(7, 1 | 1 << 16);  // One byte, at which any address is aligned.
        poke(0, slot.range.begin);
        poke(7, 1 | (slot.access == Access::write ? 1 : 3) << 16 | length << 18);
        armed_ = slot;
    }
    for (Execution execution;;) {
        checked(ptrace(PTRACE_CONT, pid_, 0, 0), "resuming the child");
        checked(waitpid(pid_, nullptr, 0), "waiting for the child");
        siginfo_t info{};
        checked(ptrace(PTRACE_GETSIGINFO, pid_, 0, &info), "asking why the child stopped");
        if (info.si_signo == SIGTRAP && info.si_code == TRAP_HWBKPT) {
            execution.traps.push_back(capture());
            continue;
        }
        if (info.si_signo == SIGTRAP && info.si_code == SI_KERNEL) {
            execution.end = capture();
            execution.end->registers.set_ip(execution.end->registers.ip() - sizeof int3);
        }
        return execution;
    }
}

std::string falsehood_in(const arch::Effect& effect, const arch::Slot& slot, Snapshot& before,
                         Snapshot& after) {
    for (const Address changed : changed_bytes(before, after)) {
        if (slot.range.contains(changed) && (!writes(effect.access) || effect.spurious)) return "the access";
        if (slot.range.contains(changed) && effect.touched && !effect.touched->contains(changed))
            return "the range";
    }
    if (effect.touched && !effect.spurious && !effect.touched->overlaps(slot.range)) return "the range";
    if (auto wrong = wrong_byte_in(effect.before, before, "before"); !wrong.empty()) return wrong;
    if (auto wrong = wrong_byte_in(effect.after, after, "after"); !wrong.empty()) return wrong;
    if (effect.update && effect.touched) {
        const std::size_t size = effect.touched->size();
        const auto old = before.try_read<std::uint64_t>(effect.touched->begin);
        const auto now = after.try_read<std::uint64_t>(effect.touched->begin);
        if (old && now && effect.update.apply(*old, size) != (*now & arch::x86::mask_of(size)))
            return "the update";
        const auto undone = now ? effect.update.undo(*now, size) : std::nullopt;
        if (old && undone && *undone != (*old & arch::x86::mask_of(size))) return "the update, undone";
    }
    return {};
}

std::string falsehood_in(const arch::Preview& preview, const Moment& before, const Moment& after) {
    const auto operands = std::span(preview.operands).first(preview.operand_count);
    for (const Address changed : changed_bytes(before.data, after.data)) {
        const auto writes_it = [&](const auto& each) {
            return writes(each.access) && each.range.contains(changed);
        };
        if (preview.complete && std::ranges::none_of(operands, writes_it)) return "the ranges";
    }
    if (preview.kind == arch::Preview::Kind::other) return {};
    if (!changed_bytes(carried_out(preview, before.data), after.data).empty()) return "what it stores";
    arch::Registers expected = after.registers;
    expected.flags &= ~arch::x86::resume_flag;
    return preview.registers_after(before.registers, preview.count) == expected ? ""
                                                                                : "the registers after it";
}

}  // namespace trapline::testing
