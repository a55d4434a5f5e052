#include "arch/abi.hpp"

#include <elf.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "arch/arm64/flow.hpp"
#include "arch/calls.hpp"

namespace trapline::arch {

std::optional<int> argument_register(std::size_t index, Abi /*abi*/) noexcept {
    return index < 8 ? std::optional(static_cast<int>(index)) : std::nullopt;
}

int result_register() noexcept {
    return 0;  // x0
}

std::optional<std::int64_t> return_slot_at_entry() noexcept {
    return {};
}

bool jumps_to(std::span<const std::byte> code, Address address, Address target, Abi abi) {
    return std::ranges::any_of(outline(code, address, abi).transfers,
                               [&](const Transfer& transfer) { return transfer.target == target; });
}

std::optional<Address> end_of_realignment(std::span<const std::byte> code, Address address, Abi /*abi*/) {
    for (std::uint32_t word = 0; code.size() >= sizeof word; code = code.subspan(sizeof word)) {
        std::memcpy(&word, code.data(), sizeof word);
        if (arm64::decode_branch(word, address)) break;
        address += sizeof word;
        if ((word & 0xff80001f) == 0x9200001f) return address;  // and sp, xN, #mask
    }
    return {};
}

std::int64_t program_tls_offset(Range segment, std::uint64_t alignment) noexcept {
    // The block follows two words at the thread pointer, and keeps the alignment that it has in the file.
    constexpr std::uint64_t header = 2 * sizeof(Address);
    return static_cast<std::int64_t>(header + (alignment > 1 ? (segment.begin - header) % alignment : 0));
}

std::int64_t library_tls_offset(std::int64_t recorded) noexcept {
    return recorded;
}

std::int64_t tls_vector_offset() noexcept {
    return 0;
}

std::int64_t musl_tls_vector_offset() noexcept {
    return -8;
}

std::optional<std::int64_t> returned_thread_offset(std::span<const std::byte> code) noexcept {
    constexpr std::uint32_t landing_pad = 0xd503245f;          // bti c
    constexpr std::uint32_t read_thread_pointer = 0xd53bd040;  // mrs x0, tpidr_el0
    constexpr std::uint32_t subtract = 0xd1000000;             // sub x0, x0, #N
    constexpr std::uint32_t immediate_bits = 0xfff << 10;
    constexpr std::uint32_t leave = 0xd65f03c0;  // ret
    std::array<std::uint32_t, 4> words{};
    std::memcpy(words.data(), code.data(), std::min(code.size(), sizeof words));
    const auto body = std::span(words).subspan(words[0] == landing_pad ? 1 : 0);
    if (body[0] != read_thread_pointer || (body[1] & ~immediate_bits) != subtract || body[2] != leave)
        return {};
    return -static_cast<std::int64_t>((body[1] & immediate_bits) >> 10);
}

bool is_indirect_relocation(std::uint64_t type, Abi /*abi*/) noexcept {
    return type == R_AARCH64_IRELATIVE;
}

}  // namespace trapline::arch
