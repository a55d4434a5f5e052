// Whether an access has left the variable, the array or the frame that its pointer was made for.
#pragma once

#include "why/named_bytes.hpp"
#include "why/pointers.hpp"

namespace trapline::why {

class Bounds {
public:
    Bounds(Slicer& slicer, Pointers& pointers, Program& program) noexcept
        : slicer_(slicer), pointers_(pointers), program_(program) {}

    /// Why the write is an overflow, in a sentence; empty unless that is sure. `named` is for the bytes that
    /// were later read, of which the write has changed `written`.
    std::string overflow_by(const Position& write, Range written, const Derivation& pointer,
                            NamedBytes& named);

    /// The array that an index has led a read out of, such as "table (64 bytes)"; or empty.
    std::string array_left_by(const Derivation& pointer, NamedBytes& named);

    /// Has the same function, in the same frame, also been the last to write that byte?
    bool is_continued_from(const Position& write, Address byte);

private:
    std::string overflow_of_variable(const Position& write, Range written, const Derivation& pointer,
                                     NamedBytes& named);
    std::string overflow_of_frame(const Position& write, Range written, const Derivation& pointer,
                                  NamedBytes& named);
    std::optional<expr::Place> member_left(const Position& write, Range written, const Derivation& pointer,
                                           NamedBytes& named);
    std::optional<expr::Place> member_indexed(const Derivation& pointer, NamedBytes& named);

    Slicer& slicer_;
    Pointers& pointers_;
    Program& program_;
};

}  // namespace trapline::why
