// What some bytes are called, and what they hold, at one step.
#pragma once

#include "expr/address_names.hpp"
#include "why/window.hpp"

namespace trapline::why {

/// The call whose frame holds `address`. Nothing if that is not in the thread's stack, as far as the stack
/// has been unwound.
std::optional<OpenCall> owner_of(const Step& step, Address address);

/// Learns the variables that the innermost frames of the program can reach, and those of the frame at
/// `address`.
void learn_frames(expr::AddressNames& names, Program& program, Memory& memory,
                  const arch::Registers& registers, Address address);

class NamedBytes {
public:
    /// Revisits the step. With `has_run`, which the window's last step cannot have, looks just after it.
    NamedBytes(Timeline& timeline, Program& program, const Position& position, Range bytes, bool has_run,
               const GlobalPointers& globals = {});

    expr::AddressNames names;
    /// The smallest member or element that holds the bytes; without a path if they have no name.
    expr::Place place;
    /// All but the `stack`, the `block` and, for bytes with no name, the `path`.
    Hit hit;
    std::uint64_t value = 0;  ///< Of the bytes.
};

/// "1 byte" or "2,048 bytes".
std::string count_bytes(std::uint64_t count);

/// "8 bytes past a block of 2,048 bytes", or "offset 16 of a block of 64 bytes".
std::string describe_in_block(Address address, Address block, std::optional<std::uint64_t> size);

/// The function that holds `pc`, with "at FILE:LINE" if that is wanted and known.
std::string describe_code(Program& program, Address pc, bool with_line);

}  // namespace trapline::why
