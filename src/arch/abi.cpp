// What is worked out in the same way on every processor.
#include "arch/abi.hpp"

#include <elf.h>

#include <algorithm>
#include <bit>

#include "arch/registers.hpp"

namespace trapline::arch {

std::optional<Abi> abi_of_elf(unsigned char elf_class, std::uint16_t machine) noexcept {
    if (elf_class == ELFCLASS64) return Abi::native;
    if (elf_class == ELFCLASS32 && machine == EM_386) return Abi::i386;
    return {};
}

unsigned register_bits(std::string_view name, Abi abi) {
    Registers ones{.flags = ~std::uint64_t{0},
                   .code_segment = abi == Abi::i386 ? i386::code_segment : std::uint16_t{0xffff},
                   .stack_segment = 0xffff,
                   .thread_pointer = ~Address{0}};
    ones.general.fill(~std::uint64_t{0});
    const auto value = register_named(ones, name);
    return value ? std::max(8U, std::bit_ceil(static_cast<unsigned>(std::bit_width(*value)))) : 0;
}

std::uint64_t argument(const Registers& registers, Memory& stack, std::size_t index) {
    const Abi abi = abi_of(registers);
    if (const auto number = argument_register(index, abi)) return registers.general[*number];
    return read_word(stack, registers.sp() + (index + 1) * word_size(abi), abi).value_or(0);
}

}  // namespace trapline::arch
