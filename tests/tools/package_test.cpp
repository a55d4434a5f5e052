// The examples, and the library as another project finds it.
#include <fstream>

#include "tools/tools.hpp"

namespace trapline::testing {
namespace {

using Examples = WithPerf;
using ::testing::ContainsRegex;

std::string output_of(const Words& command) {
    const Outcome outcome = run(command);
    EXPECT_EQ(outcome.status, 0) << join(command, " ") << '\n' << outcome.out << outcome.err;
    return outcome.out;
}

std::string example(const std::string& name) {
    return output_of({TRAPLINE_BUILD_FOLDER "/examples/" + name});
}

/// The project installed into a scratch folder, beside a program that uses it.
class Installed : public ::testing::Test {
protected:
    void SetUp() override {
        output_of({TRAPLINE_CMAKE, "--install", TRAPLINE_BUILD_FOLDER, "--prefix", scratch / "prefix"});
        // It names what needs every other library, so that a missing one fails the link.
        std::ofstream(scratch / "main.cpp") << R"(
            #include <trapline/trapline.hpp>
            #include <cstdio>
            int main(int argc, char**) {
                if (argc > 1) trapline::diagnose(), trapline::open_sink(trapline::Output("-"), {}), trapline::Replay({});
                std::puts(trapline::version().data());
            })";
    }

    const Scratch scratch;
};

}  // namespace

TEST_F(Examples, PrintWhatTheySay) {
    EXPECT_THAT(example("watchpoint"), ContainsRegex("just before 0x[0-9a-f]{4,}\n2 writes in all"));
    EXPECT_THAT(example("alarm"), ContainsRegex("[1-9][0-9]* rounds fit in"));
    EXPECT_THAT(example("counters"), ContainsRegex("[1-9][0-9]* page-faults\n +[1-9][0-9]* task-clock"));
    EXPECT_THAT(example("launch"), ContainsRegex("exit status 3, after [1-9][0-9]* page faults"));
    EXPECT_EQ(example("memory"), "version 2, the child's\nheader is 2\n");
    EXPECT_THAT(example("backtrace"), HasSubstr("    trapline::launch\n    main\n"));
    EXPECT_EQ(example("watcher"), "deposit: 100 -> 150\n");
}

TEST_F(Installed, IsFoundByCMake) {
    std::ofstream(scratch / "CMakeLists.txt") << R"(
        cmake_minimum_required(VERSION 3.22)
        project(user CXX)
        find_package(trapline 0.1 REQUIRED)
        add_executable(user main.cpp)
        target_link_libraries(user PRIVATE trapline::trapline)
    )";
    output_of({TRAPLINE_CMAKE, "-GNinja", "-S", scratch / "", "-B", scratch / "build",
               "-DCMAKE_PREFIX_PATH=" + scratch / "prefix",
               std::string("-DCMAKE_CXX_COMPILER=") + TRAPLINE_COMPILER,
               std::string("-DCMAKE_CXX_FLAGS=") + TRAPLINE_COMPILER_FLAGS});
    output_of({TRAPLINE_CMAKE, "--build", scratch / "build"});
    EXPECT_EQ("trapline " + output_of({scratch / "build/user"}),
              output_of({scratch / "prefix/bin/trapline", "--version"}));
}

TEST_F(Installed, IsFoundByPkgConfig) {
    output_of({"sh", "-ec", R"(
        cd $0
        export PKG_CONFIG_PATH=$(dirname $(find prefix -name trapline.pc))
        $1 $2 -std=c++20 main.cpp -o user $(pkg-config --cflags --libs trapline)
    )",
               scratch / "", TRAPLINE_COMPILER, TRAPLINE_COMPILER_FLAGS});
    EXPECT_EQ(output_of({scratch / "user"}), std::string(version()) + "\n");
}

}  // namespace trapline::testing
