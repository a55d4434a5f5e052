#include "watch/triggers/at_until.hpp"

#include <fmt/format.h>

#include "arch/registers.hpp"
#include "base/text.hpp"
#include "os/proc.hpp"

namespace trapline::watch {
namespace {

/// What is to be done when a call returns.
struct AtReturn {
    std::optional<Names::Arrival> arrival;  ///< For `--at FUNC:return`.
    Stack origin;
    bool releases = false;  ///< For `--until FUNC:return`.
};

Address breakpoint_for(const expr::CodePoint& point, const CodePlace& place) {
    return place.on_return ? point.entry : point.address;
}

}  // namespace

struct AtUntil::State final : control::ProcessData {
    /// A watch, and the bytes that an arrival found for it.
    using Made = std::pair<std::size_t, Range>;

    bool has_arrived = false;
    std::map<Made, WatchedRange::Id> made;
    std::set<std::pair<Address, Made>> made_through;  ///< By the pointer that `--until` will be given.
    BreakpointSet entries;
    OpenCalls<AtReturn> calls;

    std::shared_ptr<ProcessData> forked(control::Process& child, Tid creator) const override {
        const auto copy = std::make_shared<State>();
        copy->has_arrived = has_arrived;
        copy->made = made;
        copy->made_through = made_through;
        copy->calls = calls.forked(creator, os::main_thread(child.pid));
        return copy;
    }
};

bool AtUntil::awaits_arrival(const State& state) const noexcept {
    return request_.options.at_every || !state.has_arrived;
}

std::set<Address> AtUntil::wanted_breakpoints(control::Process& process) const {
    const Names& names = WatchSet::of(process).names();
    const State& state = process.state<State>();
    std::set<Address> addresses;
    if (awaits_arrival(state))
        for (const Names::Arrival& arrival : names.arrivals)
            addresses.insert(breakpoint_for(arrival.point, *request_.at));
    if (request_.options.at_every || !state.made.empty())
        for (const expr::CodePoint& point : names.releases) addresses.insert(point.entry);
    return addresses;
}

/// Empty unless an arrival that `--at-if` declines leaves nothing to be done at that breakpoint.
arch::Precondition AtUntil::precondition_at(control::Process& process, Address address) const {
    const Names& names = WatchSet::of(process).names();
    const auto arrival =
        std::ranges::find(names.arrivals, address, [](const auto& each) { return each.point.address; });
    if (arrival == names.arrivals.end() || !arrival->condition || request_.at->on_return ||
        std::ranges::count(names.releases, address, &expr::CodePoint::entry) != 0)
        return {};
    return precondition_for(request_, *arrival->condition, process.space, address);
}

control::Needs AtUntil::needs(control::Process& process) {
    return {.lifecycle = !wanted_breakpoints(process).empty()};
}

void AtUntil::on_names(const control::Paused& paused) {
    control::Process& process = paused.process();
    process.state<State>().entries.keep_at(paused, wanted_breakpoints(process), log_, [&](Address address) {
        return precondition_at(process, address);
    });
    process.state<State>().calls.set_breakpoints(paused, log_);

    const Names& names = WatchSet::of(process).names();
    if (!names.left_out.empty()) log_.warn_of_gap("at-left-out", names.left_out);
    for (const Names::Arrival& arrival : names.arrivals) warn_if_inlined(arrival.point, log_);
    for (const expr::CodePoint& point : names.releases) warn_if_inlined(point, log_);
}

void AtUntil::after_stop(control::Process& process, const trace::Stop& stop) {
    if (stop.kind == trace::Stop::Kind::ended) process.state<State>().calls.close_all(stop.tid);
    if (stop.kind == trace::Stop::Kind::breakpoint) on_breakpoint(process, stop);
}

void AtUntil::on_breakpoint(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    const auto progress = [&] { return std::pair(state.has_arrived, state.made.empty()); };
    const auto before = progress();
    while (const auto done = state.calls.close_returned(stop, [](const AtReturn& /*abandoned*/) {})) {
        if (done->releases)
            release(process,
                    arch::as_word(arch::returned_value(stop.registers), arch::abi_of(stop.registers)));
        if (done->arrival)
            arrive(process, *done->arrival,
                   stacks_.unwind_stopped(process.space, process.memory, stop.registers), done->origin);
    }
    if (state.entries.contains(*stop.address)) on_entry(process, stop);
    if (!request_.options.at_every && progress() != before)
        state.entries.keep_at(controller_.pause(process), wanted_breakpoints(process), log_);
}

void AtUntil::on_entry(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    const Names& names = WatchSet::of(process).names();
    const Address address = *stop.address;
    const bool releases = std::ranges::count(names.releases, address, &expr::CodePoint::entry) != 0;
    if (releases && !request_.until->on_return)
        release(process, arch::first_argument(stop.registers, process.memory));

    const auto arrival = std::ranges::find(names.arrivals, address, [&](const Names::Arrival& each) {
        return breakpoint_for(each.point, *request_.at);
    });
    const bool arrives = arrival != names.arrivals.end() && awaits_arrival(state);
    AtReturn later{.releases = releases && request_.until->on_return};
    if (!arrives && !later.releases) return;

    // Pausing also tells the unwinder of the libraries on this stack.
    const control::Paused paused = controller_.pause(process);
    const debuginfo::RawStack stack = stacks_.unwind_stopped(process.space, process.memory, stop.registers);
    CallFrame frame = CallFrame::in(stack, 0, address);
    state.calls.close_abandoned(stop.tid, frame, [](const AtReturn& /*abandoned*/) {});
    if (arrives) later.origin = stacks_.name(process.space, stack.frames);
    if (arrives && request_.at->on_return)
        later.arrival = *arrival;
    else if (arrives)
        arrive(process, *arrival, stack, later.origin);

    if (!later.arrival && !later.releases) return;
    if (frame.returns_to != 0)
        state.calls.open(paused, stop.tid, std::move(frame), std::move(later), log_);
    else
        log_.gap("return-missed", "a return was missed, since the unwind tables did not lead to the caller");
}

void AtUntil::arrive(control::Process& process, const Names::Arrival& arrival,
                     const debuginfo::RawStack& stack, const Stack& origin) {
    if (!awaits_arrival(process.state<State>())) return;
    const expr::Moment now{process.memory, &stack, stack.registers.front().registers.thread_pointer};
    const std::optional<bool> verdict = arrival.condition ? arrival.condition->holds(now) : true;
    if (!verdict)
        log_.warn_of_gap("at-condition-unknown",
                         "--at-if could not be worked out at an arrival, which was left out");
    if (verdict != true) return;
    controller_.pause(process);
    for (std::size_t watch = 0; watch < arrival.specs.size(); ++watch) {
        const expr::Located found = arrival.specs[watch].locate(now);
        if (found.place && arch::is_user_range(found.place->range))
            make_watch(process, watch, found, origin);
        else if (!request_.options.at_every)
            log_.notice("at-no-memory",
                        fmt::format("'{}' led to no memory at {}", printable(request_.specs[watch].text),
                                    printable(arrival.point.function)));
    }
}

void AtUntil::make_watch(control::Process& process, std::size_t watch, const expr::Located& found,
                         const Stack& origin) {
    State& state = process.state<State>();
    WatchSet& watches = WatchSet::of(process);
    const Range bytes = found.place->range;
    const State::Made key{watch, bytes};
    WatchedRange::Id& id = state.made[key];
    if (id == 0) id = watches.add_range(watch, *found.place);
    watches.plan().find(id)->origin = origin;
    watches.plan().find(id)->through = found.through;
    state.has_arrived = true;
    if (request_.until) state.made_through.emplace(found.through != 0 ? found.through : bytes.begin, key);
    if (!request_.options.at_every) reporter_.moved(watch, process.pid, bytes.begin);
}

void AtUntil::release(control::Process& process, Address pointer) {
    State& state = process.state<State>();
    auto& through = state.made_through;
    for (auto each = through.lower_bound({pointer, {}}); each != through.end() && each->first == pointer;
         each = through.erase(each)) {
        controller_.pause(process);
        reporter_.released();
        if (const auto made = state.made.extract(each->second))
            WatchSet::of(process).plan().remove(made.mapped());
        if (!request_.options.at_every) reporter_.moved(each->second.first, process.pid, {});
    }
}

}  // namespace trapline::watch
