// Random C statements on the `struct record` of tests/targets/random_support.h.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "random/choices.hpp"

namespace trapline::testing {

/// Bytes of the record.
struct Extent {
    int offset = 0;
    int size = 0;

    bool has(int byte) const { return byte >= offset && byte < offset + size; }
    bool overlaps(Extent other) const {
        return size > 0 && other.size > 0 && (has(other.offset) || other.has(offset));
    }
};

struct Member {
    std::string_view name;
    Extent extent;
};

constexpr Extent whole_record{0, 128};
constexpr std::array<Member, 7> record_members{{{"wide", {32, 8}},
                                                {"real", {40, 8}},
                                                {"half", {48, 4}},
                                                {"quarter", {52, 2}},
                                                {"low", {54, 1}},
                                                {"high", {55, 1}},
                                                {"last", {56, 8}}}};

struct Statement {
    enum class Maker {
        one_instruction,  ///< One instruction makes all of its accesses.
        compiler,  ///< The compiler chooses the instructions, and may leave out bytes that stay as they are.
        loop,      ///< Any number of instructions, which touch every byte.
        syscall,
        mapping,  ///< The page is replaced, with no access.
    };

    std::string text;
    Maker maker = Maker::one_instruction;
    Extent written;
    Extent read;
    bool is_racing = false;       ///< Two threads run it at once, so the value before it is not fixed.
    bool is_first_write = false;  ///< The value before it is what the stack happened to hold.
};

/// For x86-64. The statement finds the record at `r`.
Statement random_statement(Choices& choices);

}  // namespace trapline::testing
