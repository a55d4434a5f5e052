// The parsers that are fuzzed, each with what must hold of it for any input.
#pragma once

#include <array>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace trapline::fuzz {

using Seeds = std::vector<std::string>;

struct FuzzTarget {
    std::string_view name;
    /// Did the parser take the input for good? Throws if a promise is broken.
    bool (*accepts)(std::string_view input);
    /// Small inputs that it accepts.
    Seeds (*seeds)();
};

extern const FuzzTarget expressions;
extern const FuzzTarget maps;
extern const FuzzTarget perf_maps;
extern const FuzzTarget perf_records;
extern const FuzzTarget recordings;

inline constexpr std::array all_targets{&expressions, &maps, &perf_maps, &perf_records, &recordings};

inline void require(bool holds, const char* promise) {
    if (!holds) throw std::logic_error(std::string("it does not hold that ") + promise);
}

}  // namespace trapline::fuzz
