// Where an instruction takes its values from and where it puts them, for following a value backwards.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "arch/registers.hpp"

namespace trapline::arch {

/// Bytes of a register or of memory.
struct Location {
    enum class Kind : std::uint8_t { general, vector, flags, memory };

    Kind kind = Kind::memory;
    int number = 0;  ///< Of a vector register, or the index in `Registers::general`.
    Range bytes;     ///< Addresses, or offsets in the register.

    static constexpr Location of_register(int number) noexcept { return {Kind::general, number, {0, 8}}; }
    static constexpr Location of_flags() noexcept { return {Kind::flags, 0, {0, 8}}; }
    static constexpr Location of_memory(Range range) noexcept { return {Kind::memory, 0, range}; }

    constexpr bool is_memory() const noexcept { return kind == Kind::memory; }
    constexpr bool is_register(int index) const noexcept { return kind == Kind::general && number == index; }
    constexpr bool overlaps(const Location& other) const noexcept {
        return kind == other.kind && number == other.number && bytes.overlaps(other.bytes);
    }
    auto operator<=>(const Location&) const = default;
};

/// An operand in memory. Its address is the sum of `base`, `index` times `scale`, and a constant.
struct MemoryUse {
    Range range;  ///< For a repeated instruction, all that is left to do.
    std::optional<int> base;
    std::optional<int> index;
    unsigned scale = 1;
    bool is_thread_local = false;
};

/// One execution of one instruction.
struct Operation {
    enum class Flow : std::uint8_t { next, branch, jump, call, ret, syscall, trap };

    /// Bytes that move unchanged. If `from` is the shorter, it is repeated.
    struct Copy {
        Location to;
        Location from;
    };

    Range instruction;
    Flow flow = Flow::next;
    std::optional<Address> target;  ///< Of a direct jump or call.

    std::vector<Copy> copies;
    /// What else it writes, which it works out from the `sources` and the `offsets`. Neither list has the
    /// stack pointer's moves at a push or a pop.
    std::vector<Location> results;
    std::vector<Location> sources;
    /// If it `adds`: the operands that cannot be the pointer, such as a scaled index or a subtrahend.
    std::vector<Location> offsets;
    /// Where an indirect jump, call or return takes its target from; or a division its divisor.
    std::optional<Location> operand;

    std::optional<MemoryUse> load;
    std::optional<MemoryUse> store;
    std::optional<MemoryUse> address;  ///< One that it only works out, and gives as its result.

    bool adds = false;            ///< Its result is one of the `sources`, moved or aligned.
    bool is_conditional = false;  ///< It may leave its destination alone.
    bool repeats = false;
    bool is_masked = false;  ///< Its operands are exact only if it was decoded with the vector registers.
    bool pushes = false;
    bool pops = false;
};

/// Can `operation_of` decode the code of programs with that ABI?
bool knows_dataflow(Abi abi) noexcept;

constexpr std::size_t longest_operation = 16;

/// The instruction that `code`, which lies at `before.ip()`, begins with; nothing if it is invalid. `vectors`
/// may be empty.
std::optional<Operation> operation_of(std::span<const std::byte> code, const Registers& before,
                                      VectorState vectors);

/// Where a thread keeps the value against which functions check their stack canaries.
Range canary_of(const Registers& registers) noexcept;

}  // namespace trapline::arch
