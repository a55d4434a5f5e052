// The fuzz targets without libFuzzer: on their seeds, and on the same few mutations in every run.
#include <gtest/gtest.h>

#include <random>

#include "base/text.hpp"
#include "fuzz/targets.hpp"

namespace trapline::fuzz {
namespace {

std::string mutated(const Seeds& seeds, std::mt19937& random) {
    std::string input = seeds[random() % seeds.size()];
    for (auto changes = 1 + random() % 3; changes > 0 && !input.empty(); --changes) {
        const std::size_t at = random() % input.size();
        const std::size_t length = 1 + random() % 16;
        const std::string& other = seeds[random() % seeds.size()];
        const auto way = random() % 4;
        if (way == 0) input[at] = static_cast<char>(random());
        if (way == 1) input[at] = static_cast<char>(input[at] ^ 1 << random() % 8);
        if (way == 2) input.erase(at, length);
        if (way == 3) input.insert(at, other, random() % other.size(), length);
    }
    return input;
}

class Fuzzed : public ::testing::TestWithParam<const FuzzTarget*> {};

TEST_P(Fuzzed, AcceptsItsSeeds) {
    for (const std::string& seed : GetParam()->seeds())
        EXPECT_TRUE(GetParam()->accepts(seed)) << printable(seed);
}

TEST_P(Fuzzed, KeepsItsPromisesOnMutations) {
    constexpr int runs = 500;
    const Seeds seeds = GetParam()->seeds();
    std::mt19937 random(1);
    int accepted = 0;
    for (int run = 0; run < runs; ++run) {
        const std::string input = mutated(seeds, random);
        ASSERT_NO_THROW(accepted += GetParam()->accepts(input)) << printable(input);
    }
    // Otherwise the mutations reach only one side of the parser.
    EXPECT_GT(accepted, 0);
    EXPECT_LT(accepted, runs);
}

INSTANTIATE_TEST_SUITE_P(Each, Fuzzed, ::testing::ValuesIn(all_targets),
                         [](const auto& each) { return std::string(each.param->name); });

}  // namespace
}  // namespace trapline::fuzz
