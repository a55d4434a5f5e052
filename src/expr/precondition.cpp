// What a condition asks of the registers, and of the memory that they lead to, at one instruction.
#include <algorithm>
#include <bit>

#include "arch/registers.hpp"
#include "expr/term.hpp"

namespace trapline::expr {
namespace {

class NoMemory final : public Memory {
    std::size_t read_some(Address /*address*/, std::span<std::byte> /*into*/) override { return 0; }
};

bool is_integer(const Place& shape) {
    return shape.type && shape.type->is_scalar() && shape.type->kind != debuginfo::Type::Kind::floating &&
           shape.type->size - 1 < sizeof(std::uint64_t);
}

/// A place that follows from the registers: `offset` bytes into the value of `operand`, or past the address
/// that it holds.
struct Whereabouts {
    arch::Operand operand;
    std::uint64_t offset = 0;
    bool is_in_memory = true;
};

/// Finds the `arch::Operand` that a term stands for.
class OperandFinder {
public:
    /// Where a frame's variable is shows in what its finder makes of two sets of registers. Each register
    /// differs between them by an odd amount of its own, so only a register plus a constant moves as it does.
    OperandFinder(debuginfo::AddressSpace& space, Address code) {
        debuginfo::Unwinder unwinder;
        for (std::uint64_t set = 0; set < walks_.size(); ++set) {
            arch::Registers registers;
            for (std::uint64_t i = 0; i < registers.general.size(); ++i)
                registers.general[i] = (i + 1) << 32 | set * (i << 16 | 0xfff);
            registers.set_ip(code);
            unwinder.unwind(space, registers, {}, walks_[set], true);
        }
    }

    /// The term's value is `typed_integer` of the operand's bits.
    std::optional<arch::Operand> value_of(const Term& term) const {
        if (!is_integer(term.shape)) return {};
        if (term.kind == Term::Kind::register_value) return register_of(term);
        if (term.kind == Term::Kind::returned) return result_of(term);
        if (term.kind == Term::Kind::load) return contents_of(term.operands[0]);
        if (term.kind != Term::Kind::conversion) return term.is_object() ? contents_of(term) : std::nullopt;
        auto operand = value_of(term.operands[0]);
        const auto bits = static_cast<unsigned>(term.shape.type->size * 8);
        if (!operand || operand->bits < bits || term.has_type(debuginfo::Type::Kind::boolean)) return {};
        operand->bits = bits;
        return operand;
    }

private:
    static std::optional<arch::Operand> register_of(const Term& term) {
        constexpr std::uint64_t mark = 0x0807060504030201;
        const auto bits = static_cast<unsigned>(term.number);
        for (int index = 0; index < arch::Registers::count; ++index) {
            arch::Registers registers;
            registers.general[index] = mark;
            if (arch::register_named(registers, term.word) == mark << (64 - bits) >> (64 - bits))
                return arch::Operand{.base = index, .bits = bits};
        }
        return {};
    }

    static std::optional<arch::Operand> result_of(const Term& term) {
        const auto bits = static_cast<unsigned>(term.shape.type->size * 8);
        if (std::countr_one(term.number) < static_cast<int>(bits) ||
            term.has_type(debuginfo::Type::Kind::boolean))
            return {};
        return arch::Operand{.base = arch::result_register(), .bits = bits};
    }

    std::optional<arch::Operand> contents_of(const Term& object) const {
        auto place = place_of(object);
        const std::uint64_t size = object.size();
        const bool is_bit_field = object.shape.bit_size != 0;
        if (!place || !is_integer(object.shape) || size - 1 >= sizeof(std::uint64_t) ||
            (!is_bit_field && size != object.shape.type->size))
            return {};
        arch::Operand& operand = place->operand;
        if (place->is_in_memory)
            operand.loads.push_back({std::exchange(place->offset, 0), size});
        else if (place->offset > sizeof(std::uint64_t) - size)
            return {};
        operand.shift = static_cast<unsigned>(place->offset * 8) + object.shape.bit_offset;
        operand.bits = is_bit_field ? object.shape.bit_size : static_cast<unsigned>(size * 8);
        return object.shape.bit_offset + operand.bits <= size * 8 ? std::optional(operand) : std::nullopt;
    }

    std::optional<Whereabouts> place_of(const Term& object) const {
        if (object.kind == Term::Kind::fixed) return Whereabouts{.offset = object.number};
        if (object.kind == Term::Kind::found) return variable_of(object);
        if (object.kind == Term::Kind::pointee) {
            const auto pointer = value_of(object.operands[0]);
            return pointer && pointer->bits == 64 ? std::optional(Whereabouts{*pointer}) : std::nullopt;
        }
        const bool has_fixed_index = object.kind == Term::Kind::element && object.operands.size() == 2 &&
                                     object.operands[1].kind == Term::Kind::constant;
        if (object.kind != Term::Kind::part && !has_fixed_index) return {};
        const auto times = has_fixed_index ? integer_of(object.operands[1].constant.value) : 1;
        auto place = place_of(object.operands[0]);
        if (!place || !times) return {};
        place->offset += *times * object.number;
        return place;
    }

    std::optional<Whereabouts> variable_of(const Term& object) const {
        if (object.home != Term::Home::stack) return {};
        NoMemory memory;
        std::vector<Range> awaited;
        const debuginfo::Storage first = object.find({memory, &walks_.front()}, awaited);
        const debuginfo::Storage second = object.find({memory, &walks_.back()}, awaited);
        if (first.in_register) return Whereabouts{{.base = first.in_register}, 0, false};
        if (first.bytes || second.bytes || !first.address || !second.address) return {};
        for (int index = 0; index < arch::Registers::count; ++index) {
            const std::uint64_t from = walks_.front().registers.front().registers.general[index];
            const std::uint64_t to = walks_.back().registers.front().registers.general[index];
            if (from != to && *second.address - *first.address == to - from)
                return Whereabouts{{.base = index}, *first.address - from};
        }
        return {};
    }

    std::array<debuginfo::RawStack, 2> walks_;
};

void add_tests(const OperandFinder& finder, const Term& condition, const Term& term,
               arch::Precondition& tests) {
    const auto operand = finder.value_of(term);
    if (!operand) {
        for (const Term& each : term.operands) add_tests(finder, condition, each, tests);
        return;
    }
    const debuginfo::Type& type = *term.shape.type;
    const auto is_same = [&](const Term& other) {
        return finder.value_of(other) == operand && other.shape.type->name == type.name;
    };
    const auto intervals = intervals_where_possible(condition, is_same, type, operand->bits);
    if (!intervals) return;
    arch::OperandTest test{*operand, *intervals};
    if (std::ranges::count(tests, test) == 0) tests.push_back(std::move(test));
}

/// For a comparison of two operands, with C's conversions.
std::optional<arch::OperandTest> comparison_of(const OperandFinder& finder, const Term& term) {
    const auto left = finder.value_of(term.operands[0]);
    const auto right = finder.value_of(term.operands[1]);
    if (!left || !right) return {};
    const debuginfo::Type& left_type = *term.operands[0].shape.type;
    const debuginfo::Type& right_type = *term.operands[1].shape.type;
    const auto relation =
        static_cast<arch::Comparison::Relation>(static_cast<int>(term.op) - static_cast<int>(Operator::less));
    arch::Comparison comparison{relation, *right, left_type.is_signed, right_type.is_signed,
                                left_type.is_signed};
    if (left_type.is_signed != right_type.is_signed) {
        if (left->bits != left_type.size * 8 || right->bits != right_type.size * 8) return {};
        constexpr unsigned int_bits = 32;
        const unsigned signed_bits = left_type.is_signed ? left->bits : right->bits;
        const unsigned unsigned_bits = left_type.is_signed ? right->bits : left->bits;
        comparison.is_signed = unsigned_bits < std::max(signed_bits, int_bits);
        if (unsigned_bits == int_bits && signed_bits < int_bits) return {};
        if (unsigned_bits == signed_bits && !comparison.is_signed)
            comparison.extends_sign = comparison.extends_sign_of_other = false;
    }
    return arch::OperandTest{.operand = *left, .comparison = comparison};
}

arch::Precondition tests_for(const OperandFinder& finder, const Term& condition);

/// For each comparison of two operands that must hold, and each `||` that no one operand decides.
void add_compound_tests(const OperandFinder& finder, const Term& term, arch::Precondition& tests) {
    if (term.kind != Term::Kind::binary) return;
    if (term.op == Operator::logical_and) {
        for (const Term& each : term.operands) add_compound_tests(finder, each, tests);
    } else if (term.op == Operator::logical_or) {
        arch::Precondition plain;
        add_tests(finder, term, term, plain);
        if (!plain.empty()) return;
        arch::Precondition left = tests_for(finder, term.operands[0]);
        const arch::Precondition right = tests_for(finder, term.operands[1]);
        if (left.empty() || right.empty()) return;
        left.front().or_else.push_back(right.front());
        tests.push_back(std::move(left.front()));
    } else if (auto test = is_comparison(term.op) ? comparison_of(finder, term) : std::nullopt) {
        tests.push_back(std::move(*test));
    }
}

arch::Precondition tests_for(const OperandFinder& finder, const Term& condition) {
    arch::Precondition tests;
    add_tests(finder, condition, condition, tests);
    add_compound_tests(finder, condition, tests);
    return tests;
}

}  // namespace

arch::Precondition precondition_of(const Term& condition, debuginfo::AddressSpace& space, Address code) {
    if (arch::word_size(space.abi()) != sizeof(Address)) return {};
    return tests_for(OperandFinder(space, code), condition);
}

}  // namespace trapline::expr
