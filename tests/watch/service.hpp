// The program that tests attach to: see targets/watch_service.c.
#pragma once

#include <string>

#include "os/descriptor.hpp"
#include "watch/run.hpp"

namespace trapline::testing {

class Service : public Process {
public:
    explicit Service(const Words& command = {build("watch_service.c")})
        : Process(command), worker(answer()) {}

    /// Sends each letter, and returns the last answer.
    std::string serve(const std::string& letters) {
        std::string total;
        for (const char letter : letters) total = ask({letter});
        return total;
    }

    std::string id() const { return std::to_string(pid().value); }
    std::string status() const { return os::read_file("/proc/" + id() + "/status").value_or(""); }

    /// Every kind of writer works, which a debug register left armed would prevent, and nothing traces it.
    void expect_left_alone() {
        EXPECT_THAT(status(), ::testing::HasSubstr("TracerPid:\t0\n"));
        const int before = std::stoi(serve("m"));
        EXPECT_EQ(serve("wnf"), std::to_string(before + 2));
    }

    const std::string worker;
};

}  // namespace trapline::testing
