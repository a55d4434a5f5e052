// What the tests of `--patch` share.
#pragma once

#include "watch/run.hpp"

namespace trapline::testing {

inline std::string notices(const WatchRun& run, const std::string& code) {
    std::string text;
    for (const Json& notice : run.all("notice"))
        if (notice.at("code") == code) text += notice.at("text").get<std::string>() + '\n';
    return text;
}

inline Json pick(const Json& record, const Words& keys) {
    Json picked;
    for (const std::string& key : keys) picked[key] = record.value(key, Json());
    return picked;
}

inline const Words at_once{"--patch", "--patch-after", "2"};

class PatchTest : public OnEachEngine {
protected:
    void SetUp() override {
        NEEDS_X86("trampolines");
        OnEachEngine::SetUp();
    }

    static WatchRun patched(const Words& arguments, const Words& program) {
        return launch(arguments + at_once, program);
    }
};

}  // namespace trapline::testing
