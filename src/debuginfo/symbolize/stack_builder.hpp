// Putting together the frames of a stack that has not been seen before.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "base/frame_pool.hpp"
#include "debuginfo/symbolize/function_names.hpp"
#include "debuginfo/symbolize/kernel_symbols.hpp"
#include "debuginfo/symbolize/tail_calls.hpp"
#include "debuginfo/unwind/unwinder.hpp"
#include "trapline/stack.hpp"

namespace trapline::debuginfo {

/// Remembers what it has found for each address, since new stacks are mostly made of old frames.
class StackBuilder {
public:
    struct Result {
        Stack stack;                     ///< From a `FramePool`.
        bool has_volatile_code = false;  ///< Then its names may change with the perf map.
    };

    Result stack_of(AddressSpace& space, std::span<const RawFrame> raw_frames);

    /// Of the stacks that it has made.
    std::size_t expanded_frames() const noexcept { return pool_.expanded_frames(); }

private:
    struct PooledFrame {
        FrameNumber number = 0;
        std::optional<FrameNumber> with_source;  ///< The same frame with its text, once that was wanted.
    };

    /// What one raw frame becomes under one caller: its inlined functions, its own, and the tail calls
    /// between the two.
    struct NamedStep {
        std::array<std::uint64_t, 4> key{};
        std::vector<PooledFrame> frames;
    };

    std::span<PooledFrame> step_at(AddressSpace& space, const RawFrame& raw, const RawFrame* caller);
    std::vector<Frame> frames_of(AddressSpace& space, const RawFrame& raw, const RawFrame* caller);
    const std::vector<Frame>& frames_in(Module& module, Address address);
    const CallPath& path_between(AddressSpace& space, Address return_address, Address pc);
    void append_frames(AddressSpace& space, const RawFrame& raw, std::vector<Frame>& frames);
    void append_tail_calls(AddressSpace& space, const CallPath& path, std::vector<Frame>& frames);
    FrameNumber with_source_text(AddressSpace& space, FrameNumber number);

    FramePool pool_;
    std::vector<NamedStep> steps_;
    HashIndex step_index_;
    std::vector<PooledFrame> volatile_step_;
    std::vector<FrameNumber> numbers_;  ///< Of the stack that is being made, as the next is.
    bool has_volatile_code_ = false;
    FunctionNames names_;
    FunctionTransfers transfers_;
    KernelSymbols kernel_;
    std::map<Address, Frame> kernel_frames_;
    std::map<std::pair<const Module*, Address>, std::vector<Frame>> module_frames_;
    std::map<std::pair<std::uint64_t, Address>, Address> function_starts_;
    std::map<std::tuple<std::uint64_t, Address, Address>, CallPath> paths_;
    std::map<std::tuple<const Module*, std::string, int>, std::string> source_lines_;
};

}  // namespace trapline::debuginfo
