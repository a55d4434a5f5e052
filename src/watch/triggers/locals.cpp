#include "watch/triggers/locals.hpp"

#include <fmt/format.h>

#include "os/proc.hpp"

namespace trapline::watch {
namespace {

/// Bounds what a deep recursion costs us.
constexpr std::size_t most_open_calls = 10'000;

struct LocalsState final : control::ProcessData {
    BreakpointSet entries;
    OpenCalls<std::vector<Instance::Id>> calls;

    std::shared_ptr<ProcessData> forked(control::Process& child, Tid creator) const override {
        const auto copy = std::make_shared<LocalsState>();
        copy->calls = calls.forked(creator, os::main_thread(child.pid));
        return copy;
    }
};

/// Where the watched locals come into being, by address.
std::map<Address, expr::CodePoint> entries_of_locals(const control::Process& process) {
    std::map<Address, expr::CodePoint> points;
    for (const auto& spec : WatchSet::of(process).names().specs)
        if (spec)
            for (const expr::CodePoint& point : spec->needs().lives_in) points.emplace(point.address, point);
    return points;
}

/// The frame at `first` and its caller's, which are all that a local's place can depend on.
debuginfo::RawStack frame_and_caller(const debuginfo::RawStack& stack, std::size_t first) {
    const auto begin = static_cast<std::ptrdiff_t>(first);
    const auto end = std::min(std::ssize(stack.frames), begin + 2);
    return {{stack.frames.begin() + begin, stack.frames.begin() + end},
            {stack.registers.begin() + begin, stack.registers.begin() + end},
            stack.truncated || end < std::ssize(stack.frames)};
}

}  // namespace

control::Needs Locals::needs(control::Process& process) {
    return {.lifecycle = !entries_of_locals(process).empty()};
}

/// A thread that we have just attached to may be in such calls already.
void Locals::on_start(const control::Paused& paused) {
    control::Process& process = paused.process();
    const auto entries = entries_of_locals(process);
    if (entries.empty()) return;
    for (const auto& [tid, thread] : process.threads) {
        const auto registers = controller_.tracer().registers(tid);
        if (!registers) continue;
        const debuginfo::RawStack stack = stacks_.unwind_stopped(process.space, process.memory, *registers);
        for (std::size_t i = stack.frames.size(); i-- > 0;) {
            const debuginfo::RawFrame& frame = stack.frames[i];
            const auto function = process.space.function_at(frame.lookup_pc());
            // A call that has not passed the breakpoint yet will stop there.
            for (const auto& [address, point] : entries)
                if (function && function->contains(point.entry) && frame.pc > address)
                    begin_call(paused, tid, stack, i, CallFrame::in(stack, i, address));
        }
    }
}

void Locals::on_names(const control::Paused& paused) {
    std::set<Address> addresses;
    for (const auto& [address, point] : entries_of_locals(paused.process())) addresses.insert(address);
    auto& state = paused.process().state<LocalsState>();
    state.entries.keep_at(paused, addresses, log_);
    state.calls.set_breakpoints(paused, log_);
}

void Locals::after_stop(control::Process& process, const trace::Stop& stop) {
    if (stop.kind == trace::Stop::Kind::breakpoint) on_breakpoint(process, stop);
    if (stop.kind != trace::Stop::Kind::ended) return;
    auto& calls = process.state<LocalsState>().calls;
    // Other threads may have the slots of its locals.
    if (calls.depth(stop.tid) != 0) controller_.pause(process);
    calls.close_all(stop.tid);
}

void Locals::on_breakpoint(control::Process& process, const trace::Stop& stop) {
    auto& state = process.state<LocalsState>();
    const auto end_call = [&](const std::vector<Instance::Id>& locals) { remove(process, locals); };
    while (const auto locals = state.calls.close_returned(stop, end_call)) end_call(*locals);
    if (!state.entries.contains(*stop.address)) return;

    // Pausing also tells the unwinder of the libraries on this stack.
    const control::Paused paused = controller_.pause(process);
    const debuginfo::RawStack stack = stacks_.unwind_stopped(process.space, process.memory, stop.registers);
    CallFrame frame = CallFrame::in(stack, 0, *stop.address);
    state.calls.close_abandoned(stop.tid, frame, end_call);
    begin_call(paused, stop.tid, stack, 0, std::move(frame));
}

void Locals::begin_call(const control::Paused& paused, Tid thread, const debuginfo::RawStack& stack,
                        std::size_t first, CallFrame frame) {
    control::Process& process = paused.process();
    const auto known = process.threads.find(thread);
    if (known == process.threads.end() || !known->second.selected) return;
    auto& calls = process.state<LocalsState>().calls;
    if (calls.depth(thread) >= most_open_calls) {
        log_.gap("nesting-too-deep",
                 fmt::format("calls nested more than {} deep were not watched", most_open_calls));
        return;
    }
    WatchSet& watches = WatchSet::of(process);
    std::vector<Instance::Id> locals;
    for (std::size_t watch = 0; watch < watches.names().specs.size(); ++watch) {
        const auto& spec = watches.names().specs[watch];
        if (!spec) continue;
        const auto& points = spec->needs().lives_in;
        for (std::size_t copy = 0; copy < points.size(); ++copy) {
            if (points[copy].address != frame.breakpoint) continue;
            auto call = std::make_shared<resolve::FunctionCall>(frame.call);
            call->function = points[copy].function;
            call->survives_tail_call = spec->needs().return_address;
            call->scope = points[copy].scope;
            locals.push_back(
                watches.add({watch, *spec, thread, std::move(call),
                             std::make_shared<debuginfo::RawStack>(frame_and_caller(stack, first)), copy}));
        }
    }
    calls.open(paused, thread, std::move(frame), std::move(locals), log_);
}

void Locals::sweep(control::Process& process) {
    WatchSet& watches = WatchSet::of(process);
    std::vector<Instance::Id> over;
    for (const auto& [id, instance] : watches.instances()) {
        const WatchedRange* range = instance.call ? watches.plan().find(instance.data) : nullptr;
        if (range != nullptr && range->outlived) over.push_back(id);
    }
    remove(process, over);
}

void Locals::remove(control::Process& process, const std::vector<Instance::Id>& locals) {
    if (!locals.empty()) controller_.pause(process);
    for (const Instance::Id local : locals) WatchSet::of(process).remove(local);
}

}  // namespace trapline::watch
