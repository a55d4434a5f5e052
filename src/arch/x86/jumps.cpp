// Jumps that fit in the place of an instruction, however short that is.
#include <algorithm>
#include <cstring>

#include "arch/trampoline.hpp"

namespace trapline::arch {
namespace {

constexpr std::size_t jump_length = relay_size;
constexpr std::byte jump_opcode{0xe9};
/// It does nothing to a jump but move its end, so that other bytes serve as its distance.
constexpr std::byte code_segment_prefix{0x2e};

/// Well within what 32 bits reach, since a trampoline must also jump back from its own end.
constexpr std::int64_t longest_jump = (std::int64_t{1} << 31) - (1 << 16);

}  // namespace

Range jump_reach(Address from) noexcept {
    return {from - std::min<Address>(from, longest_jump), from + longest_jump};
}

std::vector<JumpForm> jump_forms(Range site, std::span<const std::byte> code) {
    std::vector<JumpForm> forms;
    const std::size_t length = site.size();
    const std::size_t most_prefixes = length < jump_length ? length - 1 : 0;
    for (std::size_t end = jump_length; end <= jump_length + most_prefixes && end <= code.size(); ++end) {
        std::int64_t lowest = -longest_jump;
        std::int64_t limit = longest_jump;
        if (end > length) {
            const std::size_t free_bits = 8 * (sizeof(std::int32_t) - (end - length));
            std::int32_t distance = 0;
            std::memcpy(&distance, &code[end - sizeof distance], sizeof distance);
            const std::int64_t fixed = std::int64_t{distance} >> free_bits << free_bits;
            lowest = std::max(lowest, fixed);
            limit = std::min(limit, fixed + (std::int64_t{1} << free_bits));
        }
        const auto from = static_cast<std::int64_t>(site.begin + end);
        lowest = std::max(lowest, -from);
        if (lowest < limit)
            forms.push_back({{site.begin, site.begin + end},
                             {static_cast<Address>(from + lowest), static_cast<Address>(from + limit)}});
    }
    return forms;
}

std::vector<std::byte> encode_jump(Range site, const JumpForm& form, Address target) {
    std::vector<std::byte> bytes(form.bytes.size() - jump_length, code_segment_prefix);
    bytes.push_back(jump_opcode);
    const std::uint64_t distance = target - form.bytes.end;
    for (int shift = 0; shift < 32 && bytes.size() < site.size(); shift += 8)
        bytes.push_back(static_cast<std::byte>(distance >> shift));
    return bytes;
}

}  // namespace trapline::arch
