// The decoder on random bytes.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <cstring>
#include <utility>

#include "arch/abi.hpp"
#include "arch/machine.hpp"
#include "arch/trampoline.hpp"

namespace trapline::testing {
namespace {

template <typename Property>
void check_property(Property property) {
    rc::detail::TestParams parameters;
    parameters.seed = 1;
    parameters.maxSuccess = 300;
    const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
    std::ostringstream message;
    rc::detail::printResultMessage(result, message);
    EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}

/// Random bytes behind the prefixes and escapes that lead to each of the opcode maps.
Image random_instruction(std::mt19937_64& generator) {
    static const std::vector<std::vector<int>> prefixes{{},     {},     {},     {0x66}, {0xf2},
                                                        {0xf3}, {0xf0}, {0x67}, {0x64}};
    const auto any = [&](int mask = 0xff) { return static_cast<int>(generator()) & mask; };
    std::vector<int> bytes = prefixes[generator() % prefixes.size()];
    const int map = 1 + any() % 3;
    switch (generator() % 4) {
    case 0:
        bytes = {0xc4, any(0xe0) | map, any() | (any(1) != 0 ? 0x78 : 0)};
        break;
    case 1:
        bytes = {0x62, any(0xf0) | map, any() | 0x7c, any(0x67) | 8};
        break;
    default:
        if (any(1) != 0) bytes.push_back(0x40 | any(0xf));
        if (any(1) != 0) break;
        bytes.push_back(0x0f);
        if (map != 1 && any(1) != 0) bytes.push_back(map == 2 ? 0x38 : 0x3a);
    }
    bytes.push_back(any());
    bytes.push_back(any(0x7f));  // A memory operand with a short displacement or none.
    while (bytes.size() < 15) bytes.push_back(any());
    Image image;
    for (const int byte : bytes) image.push_back(static_cast<std::byte>(byte));
    return image;
}

TEST(RandomInstructions, AreExplainedAndForeseenAsTheProcessorRunsThem) {
    Machine machine;
    std::mt19937_64 generator(3);
    const Moment scrambled = machine.random(generator);
    const arch::Slot slot = slot_at(word_address, Access::read_write);
    for (int explained = 0; explained < 1500;) {
        Moment start = scrambled;
        for (int i = 0; i < arch::x86::rip; ++i) {
            start.registers.general[i] = generator() % 4 == 0 ? generator() % 8 : word_address;
        }
        Snapshot code(code_address, random_instruction(generator));
        arch::Preview preview;
        if (!arch::Decoder(code).preview(start.registers, start.vectors, preview)) continue;
        const auto operands = std::span(preview.operands).first(preview.operand_count);
        if (std::ranges::none_of(operands, [&](auto each) { return each.range.overlaps(slot.range); }))
            continue;
        // Random targets lead nowhere, and after `mov ss` a trap comes one instruction late.
        if (::testing::Value(*preview.text, ::testing::ContainsRegex("call|jmp|ret|mov ss"))) continue;

        code.bytes.resize(preview.length);
        SCOPED_TRACE(fmt::format("{} ({:02x})", *preview.text, fmt::join(code.bytes, " ")));
        machine.load(code.bytes);
        Execution execution = machine.run(start, slot);
        if (!execution.end || execution.traps.empty()) continue;
        ASSERT_EQ(falsehood_in(preview, start, *execution.end), "");

        code.functions = {{code_address, code_address + preview.length + 1}};
        Moment& trap = execution.traps.back();
        arch::Effect effect;
        ASSERT_TRUE(arch::Decoder(code).explain(trap.registers, slot, trap.data, trap.vectors, effect));
        ASSERT_EQ(effect.instruction, code_address);
        ASSERT_EQ(falsehood_in(effect, slot, start.data, trap.data), "");
        ++explained;
    }
}

TEST(RandomBytes, NeverGiveAnEffectThatContradictsItself) {
    check_property([](std::uint64_t seed, bool has_function, bool at_the_top) {
        std::mt19937_64 generator(seed);
        Snapshot code(at_the_top ? -Address{160} : code_address, Image(159));
        for (std::byte& byte : code.bytes) byte = static_cast<std::byte>(generator());
        if (has_function)
            code.functions = {{code.address + generator() % 64, code.address + generator() % 160}};
        const Image vectors(generator() % 3000, std::byte{0xa5});
        const Address word = at_the_top ? -Address{16} : 0;
        arch::Decoder decoder(code);
        for (int trial = 0; trial < 8; ++trial) {
            arch::Registers registers{.flags = generator(), .thread_pointer = generator() % 2 * 8};
            for (auto& each : registers.general) each = word + generator() % 3 * 8;
            registers.set_ip(code.address + generator() % 170);
            const arch::Slot slot = slot_at(word, trial % 2 == 0 ? Access::write : Access::read_write);
            arch::Preview preview;
            if (decoder.preview(registers, vectors, preview)) RC_ASSERT(preview.length - 1 < 15U);

            arch::Effect effect;
            if (!decoder.explain(registers, slot, code, vectors, effect) || effect.spurious) continue;
            RC_ASSERT(*effect.text == *decoder.text_at(effect.instruction));
            RC_ASSERT(writes(effect.access) || reads(slot.access));
            const Range touched = effect.touched.value_or(Range{});
            RC_ASSERT(touched.empty() || touched.overlaps(slot.range));
            RC_ASSERT(touched.end == ~Address{0} ||
                      std::cmp_less_equal(std::bit_width(effect.before.known | effect.after.known),
                                          touched.size()));
        }
    });
}

TEST(ApxInstructions, AreUnknown) {
    const auto text_of = [](const std::vector<int>& bytes) {
        Snapshot code(code_address, {});
        for (const int byte : bytes) code.bytes.push_back(static_cast<std::byte>(byte));
        arch::Decoder decoder(code);
        const auto text = decoder.text_at(code_address);
        return text ? *text : "unknown";
    };
    EXPECT_EQ(text_of({0x48, 0x89, 0x07}), "mov qword ptr [rdi], rax");
    EXPECT_EQ(text_of({0xd5, 0x48, 0x89, 0x07}), "unknown");              // mov [rdi], r16
    EXPECT_EQ(text_of({0x62, 0xf4, 0xf4, 0x18, 0x01, 0x07}), "unknown");  // add rcx, [rdi], rax
}

TEST(Frames, AreMadeOnceTheStackIsAlignedOrFoundAlignedEnough) {
    const auto end_of = [](std::vector<std::uint8_t> code) {
        code.insert(code.end(),
                    {0x48, 0x83, 0xec, 0x40, 0x31, 0xc0, 0xc3});  // sub rsp, 64; xor eax, eax; ret
        return arch::end_of_realignment(std::as_bytes(std::span(code)), 100, arch::Abi::native);
    };
    EXPECT_EQ(end_of({0x48, 0x89, 0xe5, 0x48, 0x83, 0xe4, 0xe0}), 111U);  // mov rbp, rsp; and rsp, -32
    EXPECT_EQ(end_of({0x48, 0x89, 0xe5, 0x53}), 108U);                    // mov rbp, rsp; push rbx
    EXPECT_EQ(end_of({0x53}), std::nullopt);
}

TEST(Jumps, LeadToTheirTargetsAndChangeOnlyTheInstruction) {
    check_property([] {
        const auto length = *rc::gen::inRange<std::size_t>(2, 9);
        const auto bytes = *rc::gen::container<std::vector<std::uint8_t>>(
            15, rc::gen::resize(100, rc::gen::arbitrary<std::uint8_t>()));
        const Address begin = *rc::gen::element<Address>(0x401000, 0x7f0000001234);
        const Range site{begin, begin + length};
        for (const arch::JumpForm& form : arch::jump_forms(site, std::as_bytes(std::span(bytes)))) {
            for (const Address target : {form.reach.begin, form.reach.end - 1}) {
                const std::vector<std::byte> jump = arch::encode_jump(site, form, target);
                RC_ASSERT(jump.size() <= length);
                std::vector<std::uint8_t> code = bytes;
                std::memcpy(code.data(), jump.data(), jump.size());
                std::int32_t distance = 0;
                std::memcpy(&distance, &code[form.bytes.size() - 4], 4);
                RC_ASSERT(code[form.bytes.size() - 5] == 0xe9);
                RC_ASSERT(form.bytes.end + static_cast<Address>(std::int64_t{distance}) == target);
            }
        }
    });
}

TEST(Slots, CoverARangeExactlyWithAlignedPieces) {
    check_property([](std::uint8_t offset, std::uint8_t length) {
        const Range range{offset, offset + length % 48U};
        const auto slots = arch::slots_for(range, Access::read);
        Address next = range.begin;
        for (const arch::Slot& slot : slots) {
            RC_ASSERT(slot.range.begin == next && slot.access == Access::read_write);
            RC_ASSERT(arch::slot_width % slot.range.size() == 0U && next % slot.range.size() == 0U);
            next = slot.range.end;
        }
        RC_ASSERT(next == range.end || (next < range.end && slots.size() == arch::slot_count + 1));
    });
}

}  // namespace
}  // namespace trapline::testing
