#include "arch/in_handler.hpp"

#include <algorithm>
#include <bit>
#include <csignal>
#include <cstring>
#include <utility>

#include "arch/arm64/load_store.hpp"

namespace trapline::arch {
namespace arm64 {
namespace {

/// The most that one load or store of a pair moves.
using Bytes = std::array<std::byte, 2 * vector_size>;

/// With the address in x2 and the data in x0 and x1, or in q0 and q1.
template <std::uint32_t Word>
void run_instruction(Address address, Bytes& data) noexcept {
    asm volatile(
        "mov x2, %[address]\n ldp x0, x1, [%[data]]\n ldp q0, q1, [%[data]]\n"
        "dmb ish\n .inst %c[word]\n dmb ish\n"
        ".if %c[word] & (1 << 26)\n stp q0, q1, [%[data]]\n .else\n stp x0, x1, [%[data]]\n .endif"
        :
        : [address] "r"(address), [data] "r"(data.data()), [word] "i"(std::uint64_t{Word})
        : "x0", "x1", "x2", "v0", "v1", "memory");
}

using Runner = void (*)(Address, Bytes&) noexcept;

/// For 1, 2, 4, 8, 16 and 32 bytes: `strb w0`, `strh w0`, `str w0`, `str x0`, `stp x0, x1` and `stp q0, q1`,
/// or with `Load` the loads.
template <std::uint32_t Load>
constexpr std::array<Runner, 6> plain_runners{
    run_instruction<0x39000040 | Load>, run_instruction<0x79000040 | Load>,
    run_instruction<0xb9000040 | Load>, run_instruction<0xf9000040 | Load>,
    run_instruction<0xa9000440 | Load>, run_instruction<0xad000440 | Load>};

/// For each `Atomic` and each of four sizes. The operand is in x1; x0 is what is expected, and gets the old
/// value.
template <std::size_t... Index>
constexpr auto atomic_runners(std::index_sequence<Index...> /*all*/) noexcept {
    constexpr auto word = [](std::uint32_t index) -> std::uint32_t {
        const bool compares = static_cast<Atomic>(index / 4 + 1) == Atomic::cas;
        return index % 4 << 30 | (compares ? 0x08e0fc41 : 0x38e10040 | index / 4 << 12);
    };
    return std::array<Runner, sizeof...(Index)>{run_instruction<word(Index)>...};
}

void set_data_register(ucontext_t& context, std::size_t number, std::uint64_t value) noexcept {
    if (number != zero_register) context.uc_mcontext.regs[number] = value;
}

void replay_atomic(const LoadStore& instruction, const General& registers, ucontext_t& context) noexcept {
    static constexpr auto runners = atomic_runners(std::make_index_sequence<4 * std::size_t(Atomic::cas)>());
    auto data = std::bit_cast<Bytes>(std::array<std::uint64_t, 4>{
        data_register(registers, instruction.result), data_register(registers, instruction.data[0])});
    const std::size_t index = (std::size_t(instruction.atomic) - 1) * 4 + std::countr_zero(instruction.size);
    runners[index](address_of(instruction, registers), data);
    set_data_register(context, instruction.result, std::bit_cast<std::array<std::uint64_t, 4>>(data).front());
}

void scatter_data(const LoadStore& instruction, const Bytes& data, std::span<std::byte> vectors,
                  ucontext_t& context) noexcept {
    for (std::size_t i = 0; i < instruction.count; ++i) {
        std::array<std::uint64_t, 2> value{};
        std::memcpy(value.data(), &data[i * instruction.size], instruction.size);
        if (instruction.signed_size != 0) value[0] = signed_field(value[0], 0, instruction.size * 8);
        if (instruction.signed_size == 4) value[0] &= UINT32_MAX;
        if (instruction.vector)
            std::memcpy(&vectors[instruction.data[i] * vector_size], value.data(), vector_size);
        else
            set_data_register(context, instruction.data[i], value[0]);
    }
}

bool replay_plain(const LoadStore& instruction, const General& registers, ucontext_t& context) noexcept {
    constexpr std::uint32_t load_bit = 1 << 22;
    const std::size_t size = instruction.total_size();
    const bool loads = instruction.access == Access::read;
    auto& saved = *reinterpret_cast<fpsimd_context*>(context.uc_mcontext.__reserved);
    if (!std::has_single_bit(size) || size > sizeof(Bytes) || (loads && instruction.structured) ||
        saved.head.magic != FPSIMD_MAGIC)
        return false;
    const auto vectors = std::as_writable_bytes(std::span(saved.vregs));
    Bytes data{};
    if (!loads) gather_data(instruction, registers, vectors, data);
    (loads ? plain_runners<load_bit> : plain_runners<0>)[std::countr_zero(size)](
        address_of(instruction, registers), data);
    if (instruction.writes_back)
        (instruction.base == zero_register ? context.uc_mcontext.sp
                                           : context.uc_mcontext.regs[instruction.base]) =
            base_after(instruction, registers);
    if (loads) scatter_data(instruction, data, vectors, context);
    return true;
}

}  // namespace
}  // namespace arm64

Address resume_address(const ucontext_t& context) noexcept {
    return context.uc_mcontext.pc;
}

Registers registers_in(const ucontext_t& context) noexcept {
    Registers registers{.flags = context.uc_mcontext.pstate};
    std::ranges::copy(context.uc_mcontext.regs, registers.general.begin());
    registers.set_sp(context.uc_mcontext.sp);
    registers.set_ip(context.uc_mcontext.pc);
    return registers;
}

bool replay_access(ucontext_t& context) noexcept {
    using Kind = arm64::LoadStore::Kind;
    const Registers registers = registers_in(context);
    const auto instruction =
        arm64::decode_load_store(*reinterpret_cast<const std::uint32_t*>(registers.ip()));
    if (!instruction) return false;
    if (instruction->kind == Kind::atomic && instruction->count == 1)
        arm64::replay_atomic(*instruction, registers.general, context);
    else if (instruction->kind != Kind::plain ||
             !arm64::replay_plain(*instruction, registers.general, context))
        return false;
    context.uc_mcontext.pc += arm64::instruction_size;
    context.uc_mcontext.pstate &= ~arm64::branch_type_flags;
    return true;
}

}  // namespace trapline::arch
