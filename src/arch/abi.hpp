// What the ABI fixes about calls and thread-local storage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "arch/width.hpp"
#include "trapline/types.hpp"

namespace trapline::arch {

/// The DWARF number of the register in which integer or pointer argument `index` arrives, if one does.
std::optional<int> argument_register(std::size_t index) noexcept;

/// Where a call leaves its return address, from the canonical frame address; nothing if in a register.
std::optional<std::int64_t> return_slot_at_entry() noexcept;

/// Does a direct jump in `code`, which is whole instructions loaded at `address`, lead to `target`?
bool jumps_to(std::span<const std::byte> code, Address address, Address target, Width width);

/// For the function `code` at `address`, which aligns its stack before it branches or calls: the first
/// instruction from which its stack pointer stays still.
std::optional<Address> end_of_realignment(std::span<const std::byte> code, Address address, Width width);

/// From the thread pointer to the program's own thread-local block, given its PT_TLS segment.
std::int64_t program_tls_offset(Range segment, std::uint64_t alignment) noexcept;

/// From the thread pointer to a block for which glibc has recorded `l_tls_offset`.
std::int64_t library_tls_offset(std::int64_t recorded) noexcept;

/// From the thread pointer to the pointer to the thread's vector of thread-local blocks.
std::int64_t tls_vector_offset() noexcept;

/// Is it the relocation that stores what an indirect function's resolver chose?
bool is_indirect_relocation(std::uint64_t type) noexcept;

}  // namespace trapline::arch
