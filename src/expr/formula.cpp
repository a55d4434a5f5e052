#include "expr/formula.hpp"

#include <algorithm>

namespace trapline::expr {

std::vector<Formula::Move>::iterator Formula::move_at(std::span<const std::byte> bytes) const {
    return std::ranges::find_if(moves_,
                                [&](const Move& move) { return std::ranges::equal(move.bytes, bytes); });
}

Value Formula::value(std::span<const std::byte> bytes) const {
    if (bytes.size() != size_) return {};
    if (const auto move = move_at(bytes); move != moves_.end()) return move->number;
    const auto number = function_(bytes);
    return number ? Value(*number) : Value();
}

std::pair<Value, Value> Formula::change(std::span<const std::byte> before,
                                        std::span<const std::byte> after) const {
    constexpr std::size_t most_moves = 64;
    const Value old = value(before);
    if (before.size() != size_ || after.size() != size_ || std::ranges::equal(before, after))
        return {old, value(after)};
    const auto move = move_at(before);
    const bool was_moving = move != moves_.end() || !is_known(old);
    if (move != moves_.end()) moves_.erase(move);
    const auto holds_the_change = [&](Range word) {
        return std::ranges::equal(before.first(word.begin), after.first(word.begin)) &&
               std::ranges::equal(before.subspan(word.end), after.subspan(word.end));
    };
    if (function_(after) && (was_moving || std::ranges::none_of(leading_, holds_the_change)))
        return {old, value(after)};
    if (moves_.size() == most_moves) moves_.erase(moves_.begin());
    moves_.push_back({{after.begin(), after.end()}, old});
    return {old, old};
}

}  // namespace trapline::expr
