// Running `trapline watch` as a user does, and reading its records.
//
//     class Stores : public OnEachEngine {};
//     ON_EACH_ENGINE(Stores);
//
//     TEST_P(Stores, AreReported) {
//         const WatchRun run = launch({"stock"}, {build("watch_shop.c")});
//         EXPECT_EQ(run.changes(), "[[40, 52], [52, 49], [49, 49]]"_json);
//     }
#pragma once

#include <gmock/gmock.h>

#include <csignal>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/build.hpp"
#include "support/needs.hpp"
#include "support/process.hpp"

namespace trapline::testing {

using Json = nlohmann::json;
using Words = std::vector<std::string>;

Words operator+(Words first, const Words& second);

/// The path of the command.
std::string trapline_command();

/// What one run printed, and recorded.
struct WatchRun : Outcome {
    std::vector<Json> records;
    std::vector<Json> hits;

    /// Throws, with what the command printed, unless there is exactly one record of that type.
    const Json& only(const std::string& type) const;
    const Json& start() const { return only("start"); }
    const Json& summary() const { return only("summary"); }
    std::vector<Json> all(const std::string& type) const;

    /// That key of each hit, or null.
    Json column(const std::string& key) const;
    /// `[old, new]` of each hit.
    Json changes() const;
    /// The function that made each hit.
    Words culprits() const;
};

/// The functions on the stack of a hit or a crash, innermost first; "?" for one with no name.
Words functions_of(const Json& record);

/// Is the new value of `hit` either `value`, or admitted to be unknown or approximate?
bool may_have_stored(const Json& hit, const Json& value);

/// `trapline watch ARGUMENTS` running in the background, with its records going to a file.
class RunningWatch {
public:
    /// `ARGUMENTS` include the target. `command` takes the place of the plain command, as in
    /// `{"unshare", "-pf", trapline_command()}`; `in_child` runs between fork and exec.
    explicit RunningWatch(const Words& arguments, const std::function<void()>& in_child = {},
                          const Words& command = {trapline_command()});

    /// Waits until so many records of that type are in the file. Throws if the command ends first.
    void await(const std::string& type, std::size_t count = 1);

    /// Are so many records of that type in the file?
    bool has(const std::string& type, std::size_t count = 1) const;

    /// Sends `signal`, unless that is 0, closes the input, and waits for the command to end.
    WatchRun finish(int signal = 0);

    Process& process() { return process_; }
    /// Those in the file so far.
    std::vector<Json> records() const;

private:
    Scratch scratch_;
    Process process_;
};

/// Runs `trapline watch ARGUMENTS -- PROGRAM` to its end.
WatchRun watch_launched(const Words& arguments, const Words& program, const std::string& input = {});

/// Attaches `trapline watch ARGUMENTS -p PID`, does `meanwhile`, and ends it as Ctrl-C does.
WatchRun watch_attached(const Words& arguments, Pid pid, const std::function<void()>& meanwhile);

/// Runs each test once for each engine, and skips those that this user cannot use.
class OnEachEngine : public ::testing::TestWithParam<std::string> {
protected:
    void SetUp() override;

    static const std::string& engine() { return GetParam(); }
    static Words on_engine(const Words& arguments) { return arguments + Words{"--engine", engine()}; }

    static WatchRun launch(const Words& arguments, const Words& program, const std::string& input = {}) {
        return watch_launched(on_engine(arguments), program, input);
    }
    static WatchRun attach(const Words& arguments, Pid pid, const std::function<void()>& meanwhile) {
        return watch_attached(on_engine(arguments), pid, meanwhile);
    }
};

}  // namespace trapline::testing

#define ON_EACH_ENGINE(suite)                                                     \
    INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("bpf", "perf", "ptrace"), \
                             [](const auto& each) { return each.param; })
