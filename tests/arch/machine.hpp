// The real processor as an oracle: a traced child that runs what it is given, under a real watchpoint.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "arch/decoder.hpp"
#include "arch/x86/numbers.hpp"

namespace trapline::testing {

using Image = std::vector<std::byte>;

/// Where things are in the child. They lie low, so that 32-bit addresses reach them.
constexpr Address code_address = 0x10000000;
constexpr Address data_address = 0x10002000;
constexpr std::size_t data_size = 0x2000;
/// A 64-byte aligned place in the middle of the data, and the top of the stack, which is in the data too.
constexpr Address word_address = data_address + 0x800;
constexpr Address stack_address = data_address + 0x1800;

struct Program {
    Image bytes;
    std::map<std::string, Address> labels;
};

/// Assembles Intel syntax for `code_address`. `word` is defined as `word_address`, under the name `cell`.
Program assemble(const std::string& source);

/// Bytes at an address, as code or as memory.
class Snapshot final : public arch::Code {
public:
    Snapshot() = default;
    Snapshot(Address at, Image image) : address(at), bytes(std::move(image)) {}
    /// Each label that begins with "f_" starts a function, which lasts until the next.
    explicit Snapshot(const Program& program);

    std::size_t read_some(Address from, std::span<std::byte> into) override;
    std::optional<Range> function_at(Address inside) override;
    bool is_volatile(Address) override { return changes; }

    Address address = 0;
    Image bytes;
    std::vector<Range> functions;
    bool changes = false;
    std::size_t read_count = 0;
};

/// A thread and its data at one moment.
struct Moment {
    arch::Registers registers;
    Image vectors;
    Snapshot data;
};

struct Execution {
    std::vector<Moment> traps;
    std::optional<Moment> end;  ///< At the `int3` that ends it; nothing if it crashed.
};

class Machine {
public:
    Machine();
    Machine(const Machine&) = delete;
    ~Machine();

    void load(const Image& code);

    /// Zeros in all registers and data, but for rdi at `word_address`, the stack pointer and the ip.
    Moment blank() const;
    /// The same with random values, many of them the ones at which arithmetic overflows or comes to zero.
    Moment random(std::mt19937_64& generator) const;

    /// Runs from `start` to an `int3` or a crash.
    Execution run(const Moment& start, const arch::Slot& slot);

private:
    Moment capture() const;
    void restore(const Moment& moment);

    std::byte* shared_ = nullptr;
    int pid_ = 0;
    Image clean_vectors_;
    arch::Registers clean_registers_;
    std::optional<arch::Slot> armed_;
};

inline arch::Slot slot_at(Address address, Access access = Access::write, std::size_t size = 8) {
    return {{address, address + size}, access};
}

/// The number that a patch begins with, if its first `size` bytes are known.
inline std::optional<std::uint64_t> number_in(const arch::Patch& patch, std::size_t size = 8) {
    if ((~patch.known & arch::x86::low_bits(size)) != 0) return std::nullopt;
    std::uint64_t value = 0;
    std::memcpy(&value, patch.bytes.data(), size);
    return value;
}

/// What `effect` says that is not true of an instruction that turned `before` into `after`; empty if nothing.
std::string falsehood_in(const arch::Effect& effect, const arch::Slot& slot, Snapshot& before,
                         Snapshot& after);

/// The same for a preview, which is carried out if it says how.
std::string falsehood_in(const arch::Preview& preview, const Moment& before, const Moment& after);

}  // namespace trapline::testing
