#include "arch/x86/origins.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "arch/x86/zydis.hpp"

namespace trapline::arch::x86 {
namespace {

/// Stands for one byte: below `first_name` it is that constant, otherwise the name of an unknown.
using Symbol = std::uint32_t;
using Symbols = std::vector<Symbol>;
constexpr Symbol first_name = 256;

Symbols constant_symbols(std::uint64_t value) {
    Symbols symbols(8);
    for (std::size_t i = 0; i < symbols.size(); ++i) symbols[i] = value >> 8 * i & 0xff;
    return symbols;
}

Symbols repeated(const Symbols& from, std::size_t element_size) {
    Symbols symbols(Patch::capacity);
    for (std::size_t i = 0; i < symbols.size(); ++i) symbols[i] = from[i % element_size];
    return symbols;
}

/// Runs instructions on symbols. It knows those that only move bytes about; any other gives new names to
/// what it writes.
class SymbolicMachine {
public:
    SymbolicMachine() {
        for (Symbols& each : general_) each = unknown(8);
        forget_vectors();
    }

    void run(const Decoded& decoded) {
        const ZydisDecodedOperand& first = decoded.written(0);
        const Source destination = source_of(first);
        if (destination.kind != Source::Kind::none && !decoded.is_masked()) {
            const auto result =
                destination.kind == Source::Kind::general ? general_result(decoded) : vector_result(decoded);
            if (result) return assign(decoded, destination, *result);
        }
        clobber(decoded);
    }

    /// Forgets whatever `decoded` may write.
    void clobber(const Decoded& decoded) {
        const std::uint32_t clobbers = clobbers_of(decoded);
        for (std::size_t i = 0; i < general_.size(); ++i) {
            if (clobbers >> i & 1) general_[i] = unknown(8);
        }
        bool names_registers = false;
        for (const ZydisDecodedOperand& operand : decoded.operands()) {
            const Source source = source_of(operand);
            if (source.kind == Source::Kind::vector && (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)) {
                vectors_[source.number] = unknown(Patch::capacity);
            }
            names_registers |= operand.type == ZYDIS_OPERAND_TYPE_REGISTER;
            if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.size > 512) forget_vectors();  // xrstor
        }
        if (!names_registers && decoded.info.encoding == ZYDIS_INSTRUCTION_ENCODING_VEX) {
            forget_vectors();  // vzeroupper
        }
    }

    /// Always `Patch::capacity` symbols.
    Symbols read(Source source) {
        Symbols symbols;
        if (source.kind == Source::Kind::immediate) symbols = constant_symbols(source.value);
        if (source.kind == Source::Kind::general) symbols = general_[source.number];
        if (source.kind == Source::Kind::vector) symbols = vectors_[source.number];
        symbols.erase(symbols.begin(),
                      symbols.begin() + std::min<std::size_t>(source.offset, symbols.size()));
        while (symbols.size() < Patch::capacity) symbols.push_back(next_name_++);
        return symbols;
    }

    /// Where `symbol` is now, as `Origin` numbers places.
    std::optional<std::uint16_t> place_of(Symbol symbol) const {
        if (symbol < first_name) return symbol;
        for (std::size_t i = 0; i < general_.size() * 8; ++i) {
            if (general_[i / 8][i % 8] == symbol) return first_name + i;
        }
        return std::nullopt;
    }

private:
    Symbols unknown(std::size_t size) {
        Symbols symbols(size);
        for (Symbol& symbol : symbols) symbol = next_name_++;
        return symbols;
    }

    void forget_vectors() {
        for (Symbols& each : vectors_) each = unknown(Patch::capacity);
    }

    Symbols operand(const Decoded& decoded, std::size_t n) { return read(source_of(decoded.written(n))); }

    /// The first `size` symbols, and then zeros.
    static Symbols widened(Symbols symbols, std::size_t size) {
        std::fill(symbols.begin() + static_cast<std::ptrdiff_t>(size), symbols.end(), 0);
        return symbols;
    }

    static bool same_register(const Decoded& decoded, std::size_t a, std::size_t b) {
        return decoded.written(a).type == ZYDIS_OPERAND_TYPE_REGISTER &&
               decoded.written(b).type == ZYDIS_OPERAND_TYPE_REGISTER &&
               decoded.written(a).reg.value == decoded.written(b).reg.value;
    }

    std::optional<Symbols> general_result(const Decoded& decoded) {
        const ZydisDecodedOperand& from = decoded.written(1);
        switch (decoded.info.mnemonic) {
        case ZYDIS_MNEMONIC_MOV:
            return operand(decoded, 1);
        case ZYDIS_MNEMONIC_MOVZX:
            return widened(operand(decoded, 1), from.size / 8);
        case ZYDIS_MNEMONIC_XOR:
        case ZYDIS_MNEMONIC_SUB:
            if (same_register(decoded, 0, 1)) return constant_symbols(0);
            return std::nullopt;
        case ZYDIS_MNEMONIC_LEA:
            if (from.mem.base == ZYDIS_REGISTER_RIP)
                return constant_symbols(decoded.end() + from.mem.disp.value);
            return std::nullopt;
        default:
            return std::nullopt;
        }
    }

    std::optional<Symbols> vector_result(const Decoded& decoded) {
        if (source_of(decoded.written(0)).kind != Source::Kind::vector) return std::nullopt;
        // An SSE instruction's destination is also its first input.
        const std::size_t a = decoded.info.encoding == ZYDIS_INSTRUCTION_ENCODING_LEGACY ? 0 : 1;
        const std::size_t b = a + 1;
        const auto filled_if_same = [&](Symbol symbol) -> std::optional<Symbols> {
            if (!same_register(decoded, a, b)) return std::nullopt;
            return Symbols(Patch::capacity, symbol);
        };
        // clang-format off
        switch (decoded.info.mnemonic) {
        case ZYDIS_MNEMONIC_PXOR: case ZYDIS_MNEMONIC_XORPS: case ZYDIS_MNEMONIC_XORPD:
        case ZYDIS_MNEMONIC_VPXOR: case ZYDIS_MNEMONIC_VXORPS: case ZYDIS_MNEMONIC_VXORPD:
        case ZYDIS_MNEMONIC_VPXORD: case ZYDIS_MNEMONIC_VPXORQ:
            return filled_if_same(0);
        case ZYDIS_MNEMONIC_PCMPEQB: case ZYDIS_MNEMONIC_PCMPEQD:
        case ZYDIS_MNEMONIC_VPCMPEQB: case ZYDIS_MNEMONIC_VPCMPEQD:
            return filled_if_same(0xff);
        case ZYDIS_MNEMONIC_MOVD: case ZYDIS_MNEMONIC_VMOVD:
            return widened(operand(decoded, 1), 4);
        case ZYDIS_MNEMONIC_MOVQ: case ZYDIS_MNEMONIC_VMOVQ:
            return widened(operand(decoded, 1), 8);
        case ZYDIS_MNEMONIC_MOVAPS: case ZYDIS_MNEMONIC_MOVAPD: case ZYDIS_MNEMONIC_MOVDQA:
        case ZYDIS_MNEMONIC_VMOVAPS: case ZYDIS_MNEMONIC_VMOVAPD: case ZYDIS_MNEMONIC_VMOVDQA:
            return operand(decoded, 1);
        case ZYDIS_MNEMONIC_VPBROADCASTB:
            return repeated(operand(decoded, 1), 1);
        case ZYDIS_MNEMONIC_VPBROADCASTW:
            return repeated(operand(decoded, 1), 2);
        case ZYDIS_MNEMONIC_VPBROADCASTD: case ZYDIS_MNEMONIC_VBROADCASTSS:
            return repeated(operand(decoded, 1), 4);
        case ZYDIS_MNEMONIC_VPBROADCASTQ: case ZYDIS_MNEMONIC_VBROADCASTSD:
            return repeated(operand(decoded, 1), 8);
        case ZYDIS_MNEMONIC_PUNPCKLBW: case ZYDIS_MNEMONIC_VPUNPCKLBW:
            return interleaved(operand(decoded, a), operand(decoded, b), 1);
        case ZYDIS_MNEMONIC_PUNPCKLWD: case ZYDIS_MNEMONIC_VPUNPCKLWD:
            return interleaved(operand(decoded, a), operand(decoded, b), 2);
        case ZYDIS_MNEMONIC_PUNPCKLDQ: case ZYDIS_MNEMONIC_VPUNPCKLDQ:
            return interleaved(operand(decoded, a), operand(decoded, b), 4);
        case ZYDIS_MNEMONIC_PUNPCKLQDQ: case ZYDIS_MNEMONIC_VPUNPCKLQDQ:
            return interleaved(operand(decoded, a), operand(decoded, b), 8);
        case ZYDIS_MNEMONIC_PSHUFD: case ZYDIS_MNEMONIC_VPSHUFD:
            return shuffled(operand(decoded, 1), decoded.written(2).imm.value.u);
        case ZYDIS_MNEMONIC_PINSRD: case ZYDIS_MNEMONIC_VPINSRD:
            return inserted(operand(decoded, a), operand(decoded, b), 4, decoded.written(b + 1).imm.value.u);
        case ZYDIS_MNEMONIC_PINSRQ: case ZYDIS_MNEMONIC_VPINSRQ:
            return inserted(operand(decoded, a), operand(decoded, b), 8, decoded.written(b + 1).imm.value.u);
        default:
            return std::nullopt;
        }
        // clang-format on
    }

    /// In each lane of 16 bytes, the elements of the low halves of `a` and `b` by turns.
    static Symbols interleaved(const Symbols& a, const Symbols& b, std::size_t size) {
        Symbols symbols(Patch::capacity);
        for (std::size_t i = 0; i < symbols.size(); ++i) {
            const std::size_t element = i % 16 / size;
            symbols[i] = (element % 2 == 0 ? a : b)[i / 16 * 16 + element / 2 * size + i % size];
        }
        return symbols;
    }

    static Symbols shuffled(const Symbols& from, std::uint64_t order) {
        Symbols symbols(Patch::capacity);
        for (std::size_t i = 0; i < symbols.size(); ++i) {
            symbols[i] = from[i / 16 * 16 + (order >> (i % 16 / 4 * 2) & 3) * 4 + i % 4];
        }
        return symbols;
    }

    static Symbols inserted(Symbols into, const Symbols& element, std::size_t size, std::uint64_t index) {
        std::copy_n(element.begin(), size, &into[index * size % 16]);
        return into;
    }

    void assign(const Decoded& decoded, Source destination, const Symbols& symbols) {
        const std::size_t size =
            ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, decoded.written(0).reg.value) / 8;
        const bool is_general = destination.kind == Source::Kind::general;
        Symbols& into = is_general ? general_[destination.number] : vectors_[destination.number];
        const bool zeroes_the_rest =
            is_general ? size == 4 : decoded.info.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY;
        if (zeroes_the_rest) std::ranges::fill(into, 0);
        std::copy_n(symbols.begin(), size, &into[destination.offset]);
    }

    Symbol next_name_ = first_name;
    std::array<Symbols, 16> general_;
    std::array<Symbols, 32> vectors_;
};

}  // namespace

Origin::Origin(std::span<const Decoded> block, Source source) {
    SymbolicMachine machine;
    for (const Decoded& decoded : block.first(block.size() - 1)) machine.run(decoded);
    const Symbols symbols = machine.read(source);
    machine.clobber(block.back());
    for (std::size_t i = 0; i < places_.size(); ++i) {
        if (const auto place = machine.place_of(symbols[i])) {
            places_[i] = *place;
            known_ |= std::uint64_t{1} << i;
        }
    }
}

Patch Origin::bytes(const Registers& after) const noexcept {
    const auto general = std::as_bytes(std::span(after.general));
    Patch patch{.known = known_};
    for (std::size_t i = 0, end = std::bit_width(known_); i < end; ++i) {
        patch.bytes[i] =
            places_[i] < first_name ? static_cast<std::byte>(places_[i]) : general[places_[i] - first_name];
    }
    return patch;
}

std::optional<std::uint64_t> Origin::number(const Registers& after, std::size_t size) const noexcept {
    if ((~known_ & low_bits(size)) != 0) return std::nullopt;
    std::uint64_t value = 0;
    std::memcpy(&value, bytes(after).bytes.data(), size);
    return value;
}

}  // namespace trapline::arch::x86
