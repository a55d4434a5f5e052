// Compares what trapline reported of a random program with what the program says that it did.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "random/program.hpp"
#include "watch/run.hpp"

namespace trapline::testing {

using RecordBytes = std::vector<std::uint8_t>;

/// One execution of a statement.
struct Step {
    int line = 0;
    int call_line = 0;  ///< Of the call of the function that has the local, if that is on the thread's stack.
    int actor = 0;      ///< The number that the program gives the thread.
    bool is_at_cursor = false;
    RecordBytes before;
    RecordBytes after;
};

/// What a random program prints.
struct Account {
    explicit Account(const std::string& output);

    struct Ids {
        int pid;
        int tid;
    };

    std::vector<Step> steps;
    std::map<int, Ids> actors;
    std::string result;
};

struct Filter {
    Words options;
    std::function<bool(std::uint64_t old_value, std::uint64_t new_value)> keeps;
    bool uses_old = false;
};

struct Request {
    std::map<std::string, Extent> watches;  ///< By SPEC.
    bool reads = false;
    bool writes = true;
    Filter filter;

    Words arguments() const;
};

struct Tally {
    int runs = 0;
    int inexact_runs = 0;
    int hits = 0;
    int unknown = 0;
    int approximate = 0;
    /// Hits whose `old` is the last value seen, from before a change that the engine cannot see.
    int last_seen = 0;
    int wrong = 0;
};

/// Returns each wrong answer in `run`. `alone` is the account of a run that described its steps.
Words wrong_answers(const RandomProgram& program, const Account& alone, const Request& request,
                    const WatchRun& run, Tally& tally);

}  // namespace trapline::testing
