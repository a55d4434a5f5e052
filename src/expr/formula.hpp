// A number that follows from some bytes, as a vector's size does from its two pointers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "trapline/types.hpp"
#include "trapline/value.hpp"

namespace trapline::expr {

/// A container that moves its elements stores its words one by one, and between those stores they give no
/// number, or one that the container never had. The number then counts as what it was before the move.
class Formula {
public:
    /// Gives nothing for bytes that only occur in the middle of a move.
    using Function = std::function<std::optional<std::int64_t>(std::span<const std::byte>)>;

    /// It reads `size` bytes. A store that changes only one of the words `leading` begins a move, or ends
    /// one.
    Formula(std::uint64_t size, Function function, std::vector<Range> leading = {})
        : size_(size), function_(std::move(function)), leading_(std::move(leading)) {}

    std::uint64_t size() const noexcept { return size_; }

    Value value(std::span<const std::byte> bytes) const;

    /// The numbers before and after one store. Either span is empty if it is unknown.
    std::pair<Value, Value> change(std::span<const std::byte> before, std::span<const std::byte> after) const;

private:
    struct Move {
        std::vector<std::byte> bytes;
        Value number;
    };

    std::vector<Move>::iterator move_at(std::span<const std::byte> bytes) const;

    std::uint64_t size_;
    Function function_;
    std::vector<Range> leading_;
    /// Those under way. They are known by their bytes, so one list serves every process and object.
    mutable std::vector<Move> moves_;
};

}  // namespace trapline::expr
