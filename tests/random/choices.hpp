// Choices that a seed fixes, with every standard library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>

namespace trapline::testing {

class Choices {
public:
    explicit Choices(std::uint64_t seed) : engine_(seed) {}

    std::uint64_t bits() { return engine_(); }
    int between(int least, int most) {
        return least + static_cast<int>(bits() % static_cast<std::uint64_t>(most - least + 1));
    }
    bool one_in(int count) { return between(1, count) == 1; }

    template <typename T>
    T one_of(std::initializer_list<T> values) {
        return values.begin()[bits() % values.size()];
    }

private:
    std::mt19937_64 engine_;
};

}  // namespace trapline::testing
