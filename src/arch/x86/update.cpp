#include <bit>

#include "arch/decoder.hpp"
#include "arch/x86/instruction.hpp"

namespace trapline::arch {
namespace x86 {
namespace {

constexpr std::uint64_t result_flags = zero_flag | sign_flag | parity_flag;
constexpr std::uint64_t arithmetic_flags = result_flags | carry_flag | adjust_flag | overflow_flag;

/// A result, with the flags that the instruction defines and their values, apart from `result_flags`.
struct Computed {
    std::uint64_t value = 0;
    std::uint64_t defined = 0;
    std::uint64_t flags = 0;
};

constexpr std::uint64_t flag_if(std::uint64_t value, std::size_t bit, std::uint64_t flag) {
    return (value >> bit & 1) != 0 ? flag : 0;
}

Computed sum(std::uint64_t a, std::uint64_t b, std::size_t bits) {
    const std::uint64_t value = a + b;
    return {value, arithmetic_flags,
            flag_if((a & b) | ((a | b) & ~value), bits - 1, carry_flag) |
                flag_if((a ^ value) & (b ^ value), bits - 1, overflow_flag) |
                flag_if(a ^ b ^ value, 4, adjust_flag)};
}

Computed difference(std::uint64_t a, std::uint64_t b, std::size_t bits) {
    const std::uint64_t value = a - b;
    return {value, arithmetic_flags,
            flag_if((~a & b) | ((~a | b) & value), bits - 1, carry_flag) |
                flag_if((a ^ b) & (a ^ value), bits - 1, overflow_flag) |
                flag_if(a ^ b ^ value, 4, adjust_flag)};
}

Computed keeping_carry(Computed computed) {
    computed.defined &= ~carry_flag;
    return computed;
}

Computed shifted(Operation operation, std::uint64_t old, std::uint64_t operand, std::size_t bits) {
    const std::size_t count = operand & (bits == 64 ? 63 : 31);
    if (count == 0) return {old};
    const std::uint64_t defined = count < bits ? result_flags | carry_flag : result_flags;
    const std::uint64_t last_out = flag_if(old, count - 1, carry_flag);
    switch (operation) {
    case Operation::shift_left:
        return {old << count, defined, flag_if(old << (count - 1), bits - 1, carry_flag)};
    case Operation::shift_right:
        return {old >> count, defined, last_out};
    case Operation::shift_right_signed:
        return {static_cast<std::uint64_t>(sign_extend(old, bits / 8) >> count), defined, last_out};
    default:
        const bool leftwards = operation == Operation::rotate_left;
        const std::size_t left = (leftwards ? count : bits - count % bits) % bits;
        const std::uint64_t value = left == 0 ? old : old << left | old >> (bits - left);
        return {value, carry_flag, flag_if(value, leftwards ? 0 : bits - 1, carry_flag)};
    }
}

Computed compute(Operation operation, std::uint64_t old, std::uint64_t operand, std::size_t bits) {
    const std::uint64_t bit = std::uint64_t{1} << operand % bits;
    const std::uint64_t bit_was = flag_if(old, operand % bits, carry_flag);
    switch (operation) {
    case Operation::add:
        return sum(old, operand, bits);
    case Operation::subtract:
        return difference(old, operand, bits);
    case Operation::increment:
        return keeping_carry(sum(old, 1, bits));
    case Operation::decrement:
        return keeping_carry(difference(old, 1, bits));
    case Operation::negate:
        return difference(0, old, bits);
    case Operation::bit_and:
        return {old & operand, result_flags};
    case Operation::bit_or:
        return {old | operand, result_flags};
    case Operation::bit_xor:
        return {old ^ operand, result_flags};
    case Operation::bit_not:
        return {~old};
    case Operation::set_bit:
        return {old | bit, carry_flag, bit_was};
    case Operation::reset_bit:
        return {old & ~bit, carry_flag, bit_was};
    case Operation::flip_bit:
        return {old ^ bit, carry_flag, bit_was};
    default:
        return shifted(operation, old, operand, bits);
    }
}

/// The only old value that can have led to `result`, where there is just one.
std::optional<std::uint64_t> inverse(const Update& update, std::uint64_t result, std::size_t bits) {
    const auto by = [&](Operation other) { return compute(other, result, update.operand, bits).value; };
    switch (const auto operation = static_cast<Operation>(update.operation)) {
    case Operation::add:
        return by(Operation::subtract);
    case Operation::subtract:
        return by(Operation::add);
    case Operation::increment:
        return by(Operation::decrement);
    case Operation::decrement:
        return by(Operation::increment);
    case Operation::rotate_left:
        return by(Operation::rotate_right);
    case Operation::rotate_right:
        return by(Operation::rotate_left);
    case Operation::negate:
    case Operation::bit_xor:
    case Operation::bit_not:
    case Operation::flip_bit:
        return by(operation);
    case Operation::set_bit:
    case Operation::reset_bit:
        return by((update.flags & carry_flag) != 0 ? Operation::set_bit : Operation::reset_bit);
    default:
        return std::nullopt;
    }
}

}  // namespace
}  // namespace x86

std::optional<std::uint64_t> Update::apply(std::uint64_t old, std::size_t size) const noexcept {
    if (operation == 0 || size > 8 || !std::has_single_bit(size)) return std::nullopt;
    const std::uint64_t mask = x86::mask_of(size);
    x86::Computed computed =
        x86::compute(static_cast<x86::Operation>(operation), old & mask, operand, size * 8);

    const std::uint64_t value = computed.value & mask;
    computed.flags |= x86::flag_if(value, size * 8 - 1, x86::sign_flag);
    if (value == 0) computed.flags |= x86::zero_flag;
    if (std::popcount(value & 0xff) % 2 == 0) computed.flags |= x86::parity_flag;
    if (((computed.flags ^ flags) & computed.defined) != 0) return std::nullopt;
    return value;
}

std::optional<std::uint64_t> Update::undo(std::uint64_t result, std::size_t size) const noexcept {
    if (size > 8 || !std::has_single_bit(size)) return std::nullopt;
    const std::uint64_t mask = x86::mask_of(size);
    const auto old = x86::inverse(*this, result & mask, size * 8);
    return old && apply(*old, size) == (result & mask) ? std::optional(*old & mask) : std::nullopt;
}

}  // namespace trapline::arch
