#include "select/values.hpp"

#include <bit>
#include <cmath>

namespace trapline::select {

bool is_silent_write(const Hit& hit) {
    if (!writes(hit.access) || hit.approximate || !is_known(hit.new_value)) return false;
    const auto* before = std::get_if<double>(&hit.old_value);
    const auto* after = std::get_if<double>(&hit.new_value);
    // By their bits: NaN is not equal to itself, and 0.0 is equal to -0.0.
    if (before && after) return std::bit_cast<std::uint64_t>(*before) == std::bit_cast<std::uint64_t>(*after);
    return hit.old_value == hit.new_value;
}

std::optional<double> as_number(const Value& value) {
    if (const auto* integer = std::get_if<std::int64_t>(&value)) return static_cast<double>(*integer);
    if (const auto* natural = std::get_if<std::uint64_t>(&value)) return static_cast<double>(*natural);
    if (const auto* truth = std::get_if<bool>(&value)) return *truth ? 1 : 0;
    if (const auto* pointer = std::get_if<Pointer>(&value)) return static_cast<double>(pointer->address);
    if (const auto* enumerator = std::get_if<Enumerator>(&value))
        return static_cast<double>(enumerator->number);
    const auto* real = std::get_if<double>(&value);
    return real && std::isfinite(*real) ? std::optional(*real) : std::nullopt;
}

void Sum::add_change(const Hit& hit, std::uint64_t times) {
    if (hit.access == Access::read) return;
    unknown_ |= hit.approximate;
    accumulate(hit.new_value, static_cast<std::int64_t>(times));
    accumulate(hit.old_value, -static_cast<std::int64_t>(times));
}

void Sum::accumulate(const Value& term, std::int64_t factor) {
    if (const auto* integer = std::get_if<std::int64_t>(&term)) {
        integers_ += static_cast<__int128>(*integer) * factor;
    } else if (const auto* natural = std::get_if<std::uint64_t>(&term)) {
        integers_ += static_cast<__int128>(*natural) * factor;
    } else if (const auto* real = std::get_if<double>(&term)) {
        reals_ += *real * static_cast<double>(factor);
        has_reals_ = true;
    } else {
        unknown_ = true;
    }
}

void Sum::add_sum(const Sum& other) noexcept {
    integers_ += other.integers_;
    reals_ += other.reals_;
    has_reals_ |= other.has_reals_;
    unknown_ |= other.unknown_;
}

Value Sum::total() const {
    if (unknown_) return {};
    if (has_reals_ || integers_ < INT64_MIN || integers_ > UINT64_MAX)
        return static_cast<double>(reals_ + static_cast<long double>(integers_));
    if (integers_ > INT64_MAX) return static_cast<std::uint64_t>(integers_);
    return static_cast<std::int64_t>(integers_);
}

}  // namespace trapline::select
