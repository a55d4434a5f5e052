// Which part of a watched object an access touched.
#include <array>

#include "expr/debuggee.hpp"

namespace trapline::testing {
namespace {

/// The path of the part of `spec` that holds `size` bytes at `offset`.
std::string touched(Debuggee& program, const std::string& spec, std::uint64_t offset, std::uint64_t size) {
    const expr::Place whole = program.place(spec);
    const expr::Place part = part_of(whole, {whole.range.begin + offset, whole.range.begin + offset + size});
    EXPECT_EQ(program.place(part.path + "/" + std::to_string(part.range.size())).range, part.range)
        << part.path;
    return part.path;
}

std::vector<std::string> paths_of(const std::vector<expr::Place>& places) {
    std::vector<std::string> paths(places.size());
    std::ranges::transform(places, paths.begin(), &expr::Place::path);
    return paths;
}

TEST(Parts, AreTheSmallestThatHoldTheAccessAndTheirPathsAreSpecs) {
    Debuggee program({data_program()});
    EXPECT_EQ(touched(program, "table", 16 * 16'000'000 + 8, 8), "table[16000000].value");
    EXPECT_EQ(touched(program, "table", 48, 16), "table[3]");
    EXPECT_EQ(touched(program, "table", 56, 16), "table[3..5]");
    EXPECT_EQ(touched(program, "table", 49, 1), "table[3].key");
    EXPECT_EQ(touched(program, "server", 18, 2), "server.origin.y");
    EXPECT_EQ(touched(program, "server", 20, 4), "server.word");
    EXPECT_EQ(touched(program, "server", 21, 1), "server.bytes[1]");
    EXPECT_EQ(touched(program, "server", 12, 8), "server");
    EXPECT_EQ(touched(program, "server.grid", 72, 8), "server.grid[2][1]");
    EXPECT_EQ(touched(program, "*server.head", 8, 8), "server.head->next");
    EXPECT_EQ(touched(program, "*(char (*)[16])motto", 8, 1), "(*(char (*)[16])motto)[8]");
    EXPECT_EQ(touched(program, "buffer[16..32]", 2, 1), "buffer[18]");
    EXPECT_EQ(touched(program, "buffer[16..32]", 4, 4), "buffer[20..24]");
    EXPECT_EQ(touched(program, "*packet/40", 9, 1), "packet->data[5]");
    EXPECT_EQ(touched(program, "buffer+1/32", 8, 4), "buffer+0x1");
    EXPECT_EQ(touched(program, "table+1/4096", 0x20, 4), "table+0x21");
    EXPECT_EQ(touched(program, "0x1000/4096", 0x20, 4), "0x1020");
}

TEST(Parts, ChangedBitsTellBitFieldsApart) {
    Debuggee program({data_program()});
    const expr::Place server = program.place("server");
    const Range byte = program.place("server.low").range;
    const auto changing = [&](unsigned bits) {
        const std::array changed{std::byte(bits), std::byte{}};
        return part_of(server, {byte.begin, byte.begin + 2}, changed);
    };
    EXPECT_EQ(changing(0x04).path, "server.low");
    EXPECT_EQ(changing(0x88).path, "server.high");
    EXPECT_EQ(program.read(changing(0x88)), "17");
    EXPECT_EQ(changing(0x0c).path, "server");
    EXPECT_EQ(changing(0).path, "server");
}

TEST(Parts, OnlyWhatHasNoneIsScalar) {
    Debuggee program({data_program()});
    for (const char* spec : {"count", "server.high", "cursor", "0x1000/32"})
        EXPECT_TRUE(is_scalar(program.place(spec))) << spec;
    for (const char* spec : {"first", "numbers", "buffer", "0x1000/33"})
        EXPECT_FALSE(is_scalar(program.place(spec))) << spec;
}

TEST(Parts, ChildrenAreMembersAndElementsUpToTheLimit) {
    Debuggee program({data_program()});
    EXPECT_THAT(paths_of(children_of(program.place("server"), 6)),
                ::testing::ElementsAre("server.name", "server.colour", "server.origin", "server.word",
                                       "server.bytes", "server.low"));
    EXPECT_THAT(paths_of(children_of(program.place("table[7..]"), 2)),
                ::testing::ElementsAre("table[7]", "table[8]"));
    EXPECT_EQ(program.read(children_of(program.place("numbers"), 100).at(3)), "40");
    EXPECT_TRUE(children_of(program.place("buffer"), 100).empty());
    EXPECT_TRUE(children_of(program.place("cursor"), 100).empty());
}

TEST(Values, UntypedBytesAreANumberUpToEight) {
    const std::string bytes = "\x01\x02\x03\x04\x05\x06\x07\x08\x09";
    const auto all = std::as_bytes(std::span(bytes));
    EXPECT_EQ(expr::value_of({{0, 3}}, all.first(3)), Value(std::uint64_t{0x030201}));
    EXPECT_EQ(expr::value_of({{0, 9}}, all), Value(Bytes{bytes}));
    EXPECT_FALSE(is_known(expr::value_of({{0, 4}}, all.first(3))));
}

}  // namespace
}  // namespace trapline::testing
