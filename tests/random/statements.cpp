#include "random/statements.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace trapline::testing {
namespace {

using Maker = Statement::Maker;

/// Mostly on the members that are watched, or across their edges.
Extent random_extent(Choices& choices, int size, int alignment = 1) {
    const int offset =
        choices.one_in(10) ? choices.between(0, whole_record.size) : choices.between(33 - size, 63);
    return {std::clamp(offset, 0, whole_record.size - size) / alignment * alignment, size};
}

Extent random_scalar(Choices& choices, bool is_aligned) {
    const int size = choices.one_of({1, 2, 4, 8});
    return random_extent(choices, size, is_aligned ? size : 1);
}

std::string scalar_at(Extent extent) {
    return fmt::format("AT(uint{}_t, {})", 8 * extent.size, extent.offset);
}

std::string random_operand(Choices& choices) {
    const auto value = choices.one_of<std::uint64_t>({0, 1, ~0ULL, choices.bits() % 200, choices.bits()});
    return choices.one_in(2) ? fmt::format("{}ULL", value) : fmt::format("OPAQUE({}ULL)", value);
}

std::string random_noise(Choices& choices) {
    return fmt::format("noise + {}", choices.between(0, 256));
}

Statement store(Choices& choices) {
    const Extent to = random_scalar(choices, choices.one_in(2));
    return {fmt::format("{} = {}", scalar_at(to), random_operand(choices)), Maker::compiler, to, {}};
}

Statement load(Choices& choices) {
    const Extent from = random_scalar(choices, choices.one_in(2));
    return {fmt::format("total += {}", scalar_at(from)), Maker::one_instruction, {}, from};
}

Statement update(Choices& choices) {
    const Extent place = random_scalar(choices, choices.one_in(2));
    const char* operation = choices.one_of({"+", "+", "-", "^", "|", "&", "*"});
    return {fmt::format("{} {}= {}", scalar_at(place), operation, random_operand(choices)), Maker::compiler,
            place, place};
}

Statement floating(Choices& choices) {
    const Extent real = record_members[1].extent;
    return {fmt::format("r->real = OPAQUE({}) / 8.0", choices.between(-99, 99)),
            Maker::one_instruction,
            real,
            {}};
}

Statement atomic(Choices& choices) {
    const Extent place = random_scalar(choices, true);
    const std::string address = fmt::format("(uint{}_t*)((char*)r + {})", 8 * place.size, place.offset);
    const std::string operand = random_operand(choices);
    const char* use = choices.one_of({"", "total += "});
    if (choices.one_in(4)) {
        const std::string expected = choices.one_in(2) ? "*" + address : "OPAQUE(7)";
        return {fmt::format("{}__sync_val_compare_and_swap({}, {}, {})", use, address, expected, operand),
                Maker::compiler, place, place};
    }
    const char* operation = choices.one_of({"fetch_add", "sub_fetch", "fetch_or", "fetch_xor", "exchange_n"});
    return {fmt::format("{}__atomic_{}({}, {}, __ATOMIC_SEQ_CST)", use, operation, address, operand),
            Maker::compiler, place, place};
}

Statement vector_store(Choices& choices) {
    const Extent to = random_extent(choices, choices.one_of({16, 32, 64}));
    const std::string value =
        choices.one_in(2) ? fmt::format("*(vector{}*)(noise + {})", to.size, 64 * choices.between(0, 7))
                          : fmt::format("(vector{}){{0}} + (uint8_t){}", to.size, random_operand(choices));
    return {fmt::format("AT(vector{}, {}) = {}", to.size, to.offset, value), Maker::loop, to, {}};
}

Statement struct_copy(Choices& choices) {
    return {fmt::format("*r = *(struct record*)(noise + {})", 8 * choices.between(0, 32)),
            Maker::loop,
            whole_record,
            {}};
}

/// The operand is in rax, the address in rdi, and a count in rcx.
Statement instruction(Choices& choices) {
    struct Form {
        const char* code;
        int size;
        bool reads;
    };
    const auto form = choices.one_of<Form>({{"movq %%rax, (%%rdi)", 8, false},
                                            {"movb %%ah, (%%rdi)", 1, false},
                                            {"movl $-2, (%%rdi)", 4, false},
                                            {"addl %%eax, (%%rdi)", 4, true},
                                            {"decw (%%rdi)", 2, true},
                                            {"negq (%%rdi)", 8, true},
                                            {"notb (%%rdi)", 1, true},
                                            {"shrl %%cl, (%%rdi)", 4, true},
                                            {"rorw $3, (%%rdi)", 2, true},
                                            {"stc; sbbl %%eax, (%%rdi)", 4, true},
                                            {"xaddw %%ax, (%%rdi)", 2, true},
                                            {"btsl $5, (%%rdi)", 4, true},
                                            {"cmpl $9, %%ecx; setb (%%rdi)", 1, false},
                                            {"movd %%eax, %%xmm7; movss %%xmm7, (%%rdi)", 4, false},
                                            {"pcmpeqb %%xmm7, %%xmm7; movups %%xmm7, (%%rdi)", 16, false},
                                            {"fldpi; fstps (%%rdi)", 4, false},
                                            {"stosl", 4, false},
                                            {"movsw", 2, false},
                                            {"rep stosb", 0, false},
                                            {"rep movsb", 0, false}});
    const int count = choices.between(1, 24);
    const Extent place = random_extent(choices, form.size == 0 ? count : form.size);
    const std::string text = fmt::format(
        R"(uint64_t a = {}ULL, c = {}; void *d = (char*)r + {}, *s = noise; )"
        R"(__asm__ volatile("{}" : "+a"(a), "+c"(c), "+D"(d), "+S"(s) :: "xmm7", "cc", "memory"))",
        choices.bits(), count, place.offset, form.code);
    return {text, form.size == 0 ? Maker::loop : Maker::one_instruction, place,
            form.reads ? place : Extent{}};
}

Statement library_call(Choices& choices) {
    const Extent place = random_extent(choices, choices.between(1, 80));
    const std::string address = fmt::format("(char*)r + {}", place.offset);
    const std::string size = fmt::format("OPAQUE({})", place.size);
    switch (choices.between(0, 2)) {
    case 0:
        return {
            fmt::format("memcpy({}, {}, {})", address, random_noise(choices), size), Maker::loop, place, {}};
    case 1:
        return {fmt::format("memset({}, {}, {})", address, choices.between(0, 255), size),
                Maker::loop,
                place,
                {}};
    default:
        return {fmt::format("memcpy(copied, {}, {})", address, size), Maker::loop, {}, place};
    }
}

Statement syscall(Choices& choices) {
    const Extent place = random_extent(choices, choices.between(1, 32));
    const std::string buffer = fmt::format("(char*)r + {}, {}", place.offset, place.size);
    if (choices.one_in(4))
        return {fmt::format("SEND((char*)r + {0}, {1}); RECEIVE(copied, {1})", place.offset, place.size),
                Maker::syscall,
                {},
                place};
    const std::string call =
        choices.one_of({fmt::format("read(channel[0], {})", buffer),
                        fmt::format("recvfrom(channel[0], {}, 0, 0, 0)", buffer),
                        fmt::format("readv(channel[0], &(struct iovec){{{}}}, 1)", buffer)});
    return {fmt::format("SEND({}, {}); total += {}", random_noise(choices), place.size, call),
            Maker::syscall,
            place,
            {}};
}

}  // namespace

Statement random_statement(Choices& choices) {
    if (choices.one_in(30)) return struct_copy(choices);
    return choices.one_of({store, store, load, update, update, floating, atomic, vector_store, instruction,
                           instruction, library_call, syscall, syscall})(choices);
}

}  // namespace trapline::testing
