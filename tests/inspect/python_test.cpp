#include <fmt/format.h>

#include <cstdlib>
#include <random>

#include "stacks/python_objects.hpp"
#include "watch/run.hpp"

namespace trapline::testing {
namespace {

using ::testing::ElementsAre;

/// Debian's, which is stripped, unless TRAPLINE_TEST_PYTHON names another.
std::string interpreter() {
    const char* chosen = std::getenv("TRAPLINE_TEST_PYTHON");
    return chosen != nullptr ? chosen : "/usr/bin/python3";
}

Words python_caller() {
    return {interpreter(), target_source("python_caller.py"),
            build("python_counter.c", {"-shared", "-fPIC"}, {}, "libcounter.so")};
}

std::string python_place(const std::string& function, const std::string& mark) {
    return fmt::format("{}:{}", function, line_of("python_caller.py", mark));
}

Words script_frames(const Json& record) {
    Words places;
    for (const Json& frame : record.at("stack")) {
        if (frame.value("language", "") == "python" && frame.at("file") == target_source("python_caller.py"))
            places.push_back(
                fmt::format("{}:{}", frame.at("function").get<std::string>(), frame.at("line").get<int>()));
    }
    return places;
}

TEST(PythonFrames, StandInTheirPlaceAtAHit) {
    NEEDS_PROGRAM(interpreter());
    const WatchRun run = watch_launched({"libcounter.so::counter"}, python_caller());
    ASSERT_EQ(run.hits.size(), 2) << run.err;
    EXPECT_THAT(script_frames(run.hits[0]),
                ElementsAre(python_place("Café.__init__", "init"), python_place("<module>", "module")));
    EXPECT_THAT(script_frames(run.hits[1]),
                ElementsAre(python_place("by_key", "key"), python_place("produce", "yield"),
                            python_place("work", "work")));
    const Words functions = functions_of(run.hits[1]);
    EXPECT_EQ(functions.front(), "count");
    for (const char* name : {"by_key", "produce"})
        EXPECT_EQ(*std::prev(std::ranges::find(functions, name)), "_PyEval_EvalFrameDefault") << name;
}

TEST(PythonFrames, AreMatchedByFrom) {
    NEEDS_PROGRAM(interpreter());
    EXPECT_EQ(watch_launched({"libcounter.so::counter", "--from", "produce"}, python_caller()).column("new"),
              "[2]"_json);
}

TEST(PythonFrames, AreLeftOutIfTheThreadHasRunOn) {
    NEEDS_PROGRAM(interpreter());
    NEEDS_ENGINE("bpf");
    const WatchRun run = watch_launched({"libcounter.so::counter", "--engine", "bpf"}, python_caller());
    ASSERT_EQ(run.hits.size(), 2) << run.err;
    for (const Json& hit : run.hits) EXPECT_THAT(script_frames(hit), ElementsAre());
}

TEST(PythonFrames, AreInTheStackOfARunningProgram) {
    NEEDS_PROGRAM(interpreter());
    NEEDS_ATTACH();
    Process program(python_caller() + Words{"wait"});
    program.answer();
    const Words command{
        trapline_command(), "stack", "--format", "json", "-p", std::to_string(program.pid().value)};
    const Words reading{python_place("<module>", "wait")};
    wait_for([&] { return script_frames(Json::parse(run(command).out)) == reading; }, "the script's read");
}

TEST(PythonLines, AreThoseThatTheTableWasMadeFrom) {
    std::mt19937 random(19);
    for (int round = 0; round < 300; ++round) {
        constexpr int first_line = 1'000'000;
        std::string table;
        std::vector<int> lines;
        for (int entries = 20, line = first_line; entries > 0; --entries) {
            const unsigned form = random() % 16;
            const unsigned units = 1 + random() % 8;
            table += static_cast<char>(0x80 | form << 3 | (units - 1));
            if (form >= 10 && form <= 12) line += static_cast<int>(form - 10);
            if (form == 13 || form == 14) {
                const int step = static_cast<int>(random() % 20'000) - 10'000;
                unsigned bits = step < 0 ? -2 * step + 1 : 2 * step;
                for (; bits >= 64; bits >>= 6) table += static_cast<char>(0x40 | (bits & 63));
                table += static_cast<char>(bits);
                line += step;
            }
            table.append(random() % 3, static_cast<char>(random() % 128));  // Columns.
            lines.insert(lines.end(), units, form == 15 ? 0 : line);
        }
        lines.push_back(0);
        for (std::size_t i = 0; i < lines.size(); ++i)
            ASSERT_EQ(stacks::python_line(table, first_line, i), lines[i]);
    }
}

}  // namespace
}  // namespace trapline::testing
