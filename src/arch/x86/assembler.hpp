// Zydis's encoder, with labels.
#pragma once

#include <Zydis/Zydis.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "trapline/types.hpp"

namespace trapline::arch::x86 {

class Assembler {
public:
    struct Operand {
        Operand(ZydisRegister name) noexcept;
        Operand(std::int64_t number) noexcept;
        /// `size` bytes of memory.
        Operand(ZydisRegister base, std::int64_t offset, std::uint16_t size = 8,
                ZydisRegister index = ZYDIS_REGISTER_NONE, std::uint8_t scale = 1) noexcept;

        ZydisEncoderOperand encoded{};
    };

    enum class Label : std::size_t {};

    /// For code that will lie at `address`.
    explicit Assembler(Address address) noexcept : address_(address) {}

    Address here() const noexcept { return address_ + code_.size(); }
    std::size_t size() const noexcept { return code_.size(); }

    void emit(ZydisMnemonic mnemonic, std::initializer_list<Operand> operands = {},
              ZydisInstructionAttributes prefixes = 0);
    void append(std::span<const std::byte> bytes) { code_.insert(code_.end(), bytes.begin(), bytes.end()); }
    /// Appends an instruction whose 32 bits at `offset` are relative to its end, and makes them lead to
    /// `target`.
    void append_relative(std::span<const std::byte> bytes, std::size_t offset, Address target);

    Label new_label();
    void bind(Label label) { labels_.at(static_cast<std::size_t>(label)) = here(); }
    void jump(ZydisMnemonic mnemonic, Label label);
    void jump_to(Address target, ZydisMnemonic mnemonic = ZYDIS_MNEMONIC_JMP);

    /// Nothing if an instruction has no encoding, or a target is out of reach.
    std::optional<std::vector<std::byte>> finish() &&;

private:
    struct Jump {
        std::size_t end = 0;
        Label label{};
    };

    void encode(const ZydisEncoderRequest& request);
    void emit_near_jump(ZydisMnemonic mnemonic);
    void set_distance(std::size_t offset, std::size_t end, Address target);

    Address address_;
    std::vector<std::byte> code_;
    std::vector<Address> labels_;
    std::vector<Jump> jumps_;
    bool has_failed_ = false;
};

}  // namespace trapline::arch::x86
