// An engine on a target that the test drives through pipes.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "capture/engine.hpp"
#include "support/needs.hpp"
#include "support/process.hpp"

namespace trapline::testing {

/// A trap that owns its bytes.
struct KeptTrap {
    Pid pid;
    Tid tid;
    capture::MemoryAccess trap;  ///< Without its spans.
    std::string comm;
    Range stack;
    std::vector<std::byte> stack_bytes;
    std::vector<std::pair<Address, std::vector<std::byte>>> extras;
    std::vector<Address> kernel_chain;
    Range kernel_code;

    /// What the target's `store` was given.
    std::uint64_t stored() const;
    std::uint64_t stack_word(Address address) const;
};

struct Harvest {
    std::vector<KeptTrap> traps;
    std::vector<capture::Event> others;  ///< But for ticks, loss, page faults and mappings of data.
    capture::Dropped dropped;

    std::vector<std::uint64_t> stored() const;
    std::vector<Address> slots() const;
};

/// Passes each event to a function. No engine reports a gap.
class FunctionSink final : public capture::EventSink {
public:
    void on_event(const capture::Event& event) override { take(event); }
    void on_gap(Code /*code*/, const std::string& reason) override { ADD_FAILURE() << reason; }

    std::function<void(const capture::Event&)> take;
};

class EngineHarness {
public:
    /// Starts the target, behind `wrapper` if there is one.
    explicit EngineHarness(std::vector<std::string> wrapper = {});

    /// Opens "bpf" or "perf".
    void open(const std::string& name, const capture::Settings& settings = {});

    std::uint64_t ask(const std::string& command);

    Address word(int index) const { return words_ + 8 * index; }
    arch::Slot slot(int index, Access access = Access::write) const;

    /// Follows and covers the target's main thread.
    void cover(const std::vector<arch::Slot>& slots, capture::Reach reach = capture::Reach::descendants);

    /// All that has happened so far. Checks that time never runs backwards, and that a tick comes last.
    void drain(const std::function<void(const capture::Event&)>& take);
    Harvest harvest();

    FunctionSink sink;
    Process target;
    Tid thread;
    std::unique_ptr<capture::Engine> engine;

private:
    Address words_;
    std::uint64_t latest_ns_ = 0;
};

/// For tests that hold on both engines.
inline auto ring_engines() {
    return ::testing::Values<std::string>("bpf", "perf");
}

inline std::string engine_name(const ::testing::TestParamInfo<std::string>& info) {
    return info.param;
}

}  // namespace trapline::testing
