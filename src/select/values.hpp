// Arithmetic on the values of hits.
#pragma once

#include "trapline/records.hpp"

namespace trapline::select {

/// Is it a write that is known to have left the value as it was?
bool is_silent_write(const Hit& hit);

/// For plotting: nothing for text, bytes, infinities, NaN and the unknown.
std::optional<double> as_number(const Value& value);

/// A sum of numbers that stays exact for integers, and is unknown once any term is.
class Sum {
public:
    void add(const Value& term) { accumulate(term, 1); }
    void subtract(const Value& term) { accumulate(term, -1); }
    void add_integer(__int128 term) noexcept { integers_ += term; }
    void add_sum(const Sum& other) noexcept;
    /// Adds new minus old, so many times.
    void add_change(const Hit& hit, std::uint64_t times = 1);
    Value total() const;

private:
    void accumulate(const Value& term, std::int64_t factor);

    __int128 integers_ = 0;
    long double reals_ = 0;
    bool has_reals_ = false;
    bool unknown_ = false;
};

}  // namespace trapline::select
