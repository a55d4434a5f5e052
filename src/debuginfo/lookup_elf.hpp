// What name look-up needs from an ELF file besides its symbols.
#pragma once

#include <gelf.h>

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "debuginfo/module.hpp"

namespace trapline::debuginfo {

/// Is there DWARF in the mapped file itself, so that no other need be found or unpacked?
bool has_own_dwarf(const Module& module);

/// Empty if it has none.
std::string_view soname_of(const Module& module);

std::optional<std::uint64_t> dynamic_value(const Module& module, std::int64_t tag);

std::optional<GElf_Phdr> tls_segment_of(const Module& module);

/// The bytes of the file at `range`; empty if it has not all of them.
std::span<const std::byte> bytes_at(const Module& module, Range range);

/// The contents of a section that is not compressed; empty if there is none.
std::span<const std::byte> section_named(Elf* elf, std::string_view name);

/// Does the module leave it to the dynamic linker to find `symbol`, so that an earlier definition wins?
bool binds_dynamically(const Module& module, std::string_view symbol);

/// The words that receive the choice of the indirect function whose resolver is at `resolver`.
std::vector<Address> slots_resolved_by(const Module& module, Address resolver);

}  // namespace trapline::debuginfo
