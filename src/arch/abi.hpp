// What a program's ABI fixes: its word size, its function calls and its thread-local storage.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "arch/processor.hpp"
#include "trapline/memory.hpp"
#include "trapline/types.hpp"

namespace trapline::arch {

/// The ABI of a traced program, which need not be ours. Code outside src/arch only passes it on.
enum class Abi : std::uint8_t {
    i386 = 4,  ///< A 32-bit x86 program. Compilers define `i386` as a macro only when they build one.
    native = 8,
};

inline constexpr std::array all_abis{Abi::i386, Abi::native};

/// For a little-endian ELF file with that `EI_CLASS` and `e_machine`; nothing if we cannot read such a file.
std::optional<Abi> abi_of_elf(unsigned char elf_class, std::uint16_t machine) noexcept;

constexpr Abi abi_with_word_size(std::size_t size) noexcept {
    return size == 4 ? Abi::i386 : Abi::native;
}

/// The bytes of a pointer, a `long` or a register.
constexpr std::size_t word_size(Abi abi) noexcept {
    return static_cast<std::size_t>(abi);
}

constexpr bool is_32_bit(Abi abi) noexcept {
    return word_size(abi) == 4;
}

constexpr std::size_t long_double_size(Abi abi) noexcept {
    return abi == Abi::i386 ? 12 : sizeof(long double);
}

/// What a word keeps of `value`.
constexpr std::uint64_t as_word(std::uint64_t value, Abi abi) noexcept {
    return abi == Abi::i386 ? static_cast<std::uint32_t>(value) : value;
}

constexpr std::int64_t as_signed_word(std::uint64_t value, Abi abi) noexcept {
    return abi == Abi::i386 ? static_cast<std::int32_t>(value) : static_cast<std::int64_t>(value);
}

inline std::optional<std::uint64_t> read_word(Memory& memory, Address address, Abi abi) {
    if (abi == Abi::i386) return memory.try_read<std::uint32_t>(address);
    return memory.try_read<std::uint64_t>(address);
}

/// The registers that a function must give back as it found them, by their indexes in `Registers::general`.
constexpr RegisterSet callee_saved_registers(Abi abi) noexcept {
    return abi == Abi::i386 ? 0xfU << 3 : preserved_registers;  // ebx, esi, edi and ebp
}

/// Is every argument pushed before its call, so that the stack pointer moves throughout a function's body?
constexpr bool pushes_arguments(Abi abi) noexcept {
    return abi == Abi::i386;
}

/// How many bytes of arguments a function may pop as it returns, as an i386 one that returns a struct does.
constexpr std::uint64_t most_popped_at_return(Abi abi) noexcept {
    return abi == Abi::i386 ? 256 : 0;
}

/// Does code learn its own address by calling a helper, such as `__x86.get_pc_thunk.bx`?
constexpr bool has_pc_thunks(Abi abi) noexcept {
    return abi == Abi::i386;
}

/// Do the unwind tables of glibc's string functions miscount a push?
constexpr bool has_miscounted_pushes(Abi abi) noexcept {
    return abi == Abi::i386;
}

/// The DWARF number of the register in which integer or pointer argument `index` arrives, if one does.
std::optional<int> argument_register(std::size_t index, Abi abi) noexcept;
/// Likewise for a function's integer result, in a native program.
int result_register() noexcept;

/// Where a call leaves its return address, from the canonical frame address; nothing if in a register.
std::optional<std::int64_t> return_slot_at_entry() noexcept;

/// Does a direct jump in `code`, which is whole instructions loaded at `address`, lead to `target`?
bool jumps_to(std::span<const std::byte> code, Address address, Address target, Abi abi);

/// For the function `code` at `address`, which aligns its stack before it branches or calls: the first
/// instruction from which its stack pointer stays still.
std::optional<Address> end_of_realignment(std::span<const std::byte> code, Address address, Abi abi);

/// From the thread pointer to the program's own thread-local block, given its PT_TLS segment.
std::int64_t program_tls_offset(Range segment, std::uint64_t alignment) noexcept;

/// From the thread pointer to a block for which glibc has recorded `l_tls_offset`.
std::int64_t library_tls_offset(std::int64_t recorded) noexcept;

/// From the thread pointer to the pointer to the thread's vector of thread-local blocks.
std::int64_t tls_vector_offset() noexcept;
std::int64_t musl_tls_vector_offset() noexcept;

/// N, if the function `code` does nothing but return the thread pointer plus N.
std::optional<std::int64_t> returned_thread_offset(std::span<const std::byte> code) noexcept;

/// Is it the relocation that stores what an indirect function's resolver chose?
bool is_indirect_relocation(std::uint64_t type, Abi abi) noexcept;

}  // namespace trapline::arch
