// Summing up writes from the aligned words before and after them, without making a hit of each.
#pragma once

#include <bit>
#include <cstdint>

#include "arch/slots.hpp"
#include "expr/evaluate.hpp"
#include "select/repeats.hpp"

namespace trapline::resolve {

/// The bits that the bytes of `part` have in their aligned word.
inline std::uint64_t bits_of(Range part) noexcept {
    return ~std::uint64_t{0} >> (64 - 8 * part.size()) << (8 * (part.begin % arch::slot_width));
}

/// How to read a value that lies within one aligned word.
struct ValueInWord {
    enum class Kind : std::uint8_t {
        intricate,  ///< Its writes cannot be summed up.
        opaque,     ///< Only their number can, as for a pointer.
        natural,
        integer,
        short_real,
        real,
    };

    Kind kind = Kind::intricate;
    // The bits of the word above and below the value.
    std::uint8_t bits_above = 0;
    std::uint8_t bits_below = 0;

    static ValueInWord of(const expr::Place& part);
};

/// Writes to one such value.
class WriteSum {
public:
    void add(ValueInWord value, std::uint64_t word_before, std::uint64_t word_after) noexcept {
        using enum ValueInWord::Kind;
        const int others = value.bits_above + value.bits_below;
        const std::uint64_t before = word_before << value.bits_above >> others;
        const std::uint64_t after = word_after << value.bits_above >> others;
        const auto with_sign = [&](std::uint64_t bits) {
            return static_cast<std::int64_t>(bits << others) >> others;
        };
        const auto as_float = [](std::uint64_t bits) -> double {
            return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
        };
        ++count_;
        unchanged_ += before == after ? 1 : 0;
        if (value.kind == integer)
            integers_ += static_cast<__int128>(with_sign(after)) - with_sign(before);
        else if (value.kind == natural)
            integers_ += static_cast<__int128>(after) - before;
        else if (value.kind == real)
            reals_ += std::bit_cast<double>(after) - std::bit_cast<double>(before);
        else if (value.kind == short_real)
            reals_ += as_float(after) - as_float(before);
    }

    select::Repeats repeats(ValueInWord value) const;

private:
    std::uint64_t count_ = 0;
    std::uint64_t unchanged_ = 0;
    __int128 integers_ = 0;
    double reals_ = 0;
};

}  // namespace trapline::resolve
