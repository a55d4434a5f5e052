#include "watch/triggers/at_until.hpp"

#include <fmt/format.h>

#include "arch/registers.hpp"
#include "base/text.hpp"
#include "os/proc.hpp"
#include "watch/triggers/hoisted.hpp"

namespace trapline::watch {
namespace {

/// What is to be done when a call returns.
struct AtReturn {
    std::optional<Names::Arrival> arrival;  ///< For `--at FUNC:return`.
    Stack origin;
    bool releases = false;  ///< For `--until FUNC:return`.
};

Address breakpoint_for(const expr::CodePoint& point, const expr::CodePlace& place) {
    return place.on_return ? point.entry : point.address;
}

bool releases_at(const Names& names, Address address) {
    return std::ranges::count(names.releases, address, &expr::CodePoint::entry) != 0;
}

}  // namespace

struct AtUntil::State final : control::ProcessData {
    bool has_arrived = false;
    std::map<Made, WatchedRange::Id> made;
    std::set<std::pair<Address, Made>> made_through;  ///< By the pointer that `--until` will be given.
    BreakpointSet entries;
    BreakpointSet unconditional;  ///< See `suspend_preconditions`.
    OpenCalls<AtReturn> calls;
    std::map<Address, arch::Hook> return_hooks;  ///< By the entry of the function.
    OpenCalls<Made> frames;                      ///< Those that hold a watched local.

    std::shared_ptr<ProcessData> forked(control::Process& child, Tid creator) const override {
        const auto copy = std::make_shared<State>();
        copy->has_arrived = has_arrived;
        copy->made = made;
        copy->made_through = made_through;
        copy->calls = calls.forked(creator, os::main_thread(child.pid));
        copy->frames = frames.forked(creator, os::main_thread(child.pid));
        return copy;
    }
};

/// One thread at one place of `--at`.
struct AtUntil::Visit {
    control::Process& process;
    Tid thread;
    const Names::Arrival& arrival;
    const debuginfo::RawStack& stack;
    const Stack& origin;
    /// If the thread has yet to get there: `stack` and this are a forecast, and another visit will follow.
    Memory* foreseen = nullptr;
};

bool AtUntil::awaits_arrival(const State& state) const noexcept {
    return request_.options.at_every || !state.has_arrived;
}

const Names::Arrival* AtUntil::arrival_at(const Names& names, Address address) const {
    const auto found = std::ranges::find(names.arrivals, address, [&](const Names::Arrival& each) {
        return breakpoint_for(each.point, *request_.at);
    });
    return found != names.arrivals.end() ? &*found : nullptr;
}

std::optional<Address> AtUntil::early_stop_for(const expr::CodePoint& point) const {
    // A forecast reaches only to the line's own start.
    if (!point.hoisted || point.hoisted->run.empty() || point.hoisted->run.back().bytes.end != point.address)
        return {};
    for (const arch::InstructionOutline& instruction : point.hoisted->accesses_in_run)
        for (const expr::Spec& spec : request_.specs)
            if (makes_access(instruction, spec.access)) return point.hoisted->run.front().bytes.begin;
    return {};
}

std::set<Address> AtUntil::wanted_breakpoints(control::Process& process) const {
    const Names& names = WatchSet::of(process).names();
    const State& state = process.state<State>();
    std::set<Address> addresses;
    if (awaits_arrival(state)) {
        for (const Names::Arrival& arrival : names.arrivals) {
            addresses.insert(breakpoint_for(arrival.point, *request_.at));
            if (const auto early = early_stop_for(arrival.point)) addresses.insert(*early);
        }
    }
    if (request_.options.at_every || !state.made.empty())
        for (const expr::CodePoint& point : names.releases) addresses.insert(point.entry);
    return addresses;
}

/// Nothing if every arrival has something to be done for it.
std::optional<arch::Hook> AtUntil::hook_at(control::Process& process, Address address) const {
    const Names& names = WatchSet::of(process).names();
    const Names::Arrival* arrival = arrival_at(names, address);
    const auto stops_early = [&](const auto& each) { return early_stop_for(each.point) == address; };
    if ((arrival != nullptr && !arrival->condition) || std::ranges::any_of(names.arrivals, stops_early))
        return {};
    arch::Hook hook{.owner = arch::Hook::Owner::at_until};
    const auto wanted = [&](const expr::CodePlace& place) -> arch::Hook::Wanted& {
        if (place.on_return && !hook.at_return) hook.at_return.emplace();
        return place.on_return ? *hook.at_return : hook.wanted;
    };
    // After a return, the function's own frame has gone.
    if (arrival != nullptr)
        wanted(*request_.at).precondition = precondition_for(request_, *arrival->condition, process.space,
                                                             request_.at->on_return ? 0 : address);
    if (releases_at(names, address))
        wanted(*request_.until).pointer = request_.until->on_return
                                              ? arch::result_register()
                                              : arch::argument_register(0, arch::Abi::native);
    return hook;
}

void AtUntil::set_breakpoints(const control::Paused& paused) {
    control::Process& process = paused.process();
    State& state = process.state<State>();
    state.entries.keep_at(paused, wanted_breakpoints(process), log_, [&](Address address) {
        trace::BreakpointOptions options{.hook = hook_at(process, address)};
        if (!options.hook) return options;
        const arch::Hook& hook = *options.hook;
        if (hook.at_return) state.return_hooks[address] = hook.for_return();
        if (hook.wanted.precondition && !hook.wanted.pointer && !hook.at_return)
            std::ranges::copy_if(*hook.wanted.precondition, std::back_inserter(options.precondition),
                                 &arch::OperandTest::is_for_kernel);
        return options;
    });
}

/// While a local is watched, any arrival may show that its call has ended without a return.
void AtUntil::suspend_preconditions(control::Process& process) {
    State& state = process.state<State>();
    if (!request_.at_condition) return;
    const auto wanted = state.frames.empty() ? std::set<Address>() : wanted_breakpoints(process);
    if (!state.unconditional.is_at(wanted))
        state.unconditional.keep_at(controller_.pause(process), wanted, log_);
}

control::Needs AtUntil::needs(control::Process& process) {
    return {.lifecycle = !wanted_breakpoints(process).empty()};
}

void AtUntil::on_names(const control::Paused& paused) {
    control::Process& process = paused.process();
    set_breakpoints(paused);
    process.state<State>().calls.set_breakpoints(paused, log_);
    process.state<State>().frames.set_breakpoints(paused, log_);
    suspend_preconditions(process);
    if (!process.borrows_memory) sweep(process);

    const Names& names = WatchSet::of(process).names();
    if (!names.left_out.empty()) log_.warn_of_gap("at-left-out", names.left_out);
    for (const Names::Arrival& arrival : names.arrivals) {
        warn_if_inlined(arrival.point, log_);
        if (arrival.point.is_merged && (request_.options.at_every || arrival.condition))
            log_.warn_of_gap("at-left-out", fmt::format("the compiler has merged several runs of {} into one",
                                                        printable(request_.options.at)));
    }
    for (const expr::CodePoint& point : names.releases) warn_if_inlined(point, log_);
}

void AtUntil::after_stop(control::Process& process, const trace::Stop& stop) {
    if (stop.kind == trace::Stop::Kind::breakpoint) on_breakpoint(process, stop);
    if (stop.kind != trace::Stop::Kind::ended) return;
    State& state = process.state<State>();
    if (state.frames.depth(stop.tid) != 0) sweep(process);
    state.calls.close_all(stop.tid);
    state.frames.close_all(stop.tid);
}

void AtUntil::sweep(control::Process& process) {
    std::vector<Made> over;
    for (const auto& [made, id] : process.state<State>().made) {
        const WatchedRange& range = *WatchSet::of(process).plan().find(id);
        if (range.call && (range.outlived || !process.threads.contains(range.owner))) over.push_back(made);
    }
    for (const Made& made : over) end_watch(process, made);
}

void AtUntil::on_breakpoint(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    const auto progress = [&] { return std::pair(state.has_arrived, state.made.empty()); };
    const auto before = progress();
    const auto end_local = [&](const Made& made) { end_watch(process, made); };
    while (const auto made = state.frames.close_returned(stop, end_local)) end_local(*made);
    while (const auto done = state.calls.close_returned(stop, [](const AtReturn& /*abandoned*/) {})) {
        if (done->releases)
            release(process,
                    arch::as_word(arch::returned_value(stop.registers), arch::abi_of(stop.registers)));
        if (done->arrival)
            arrive({process, stop.tid, *done->arrival,
                    stacks_.unwind_stopped(process.space, process.memory, stop.registers), done->origin});
    }
    if (state.entries.contains(*stop.address)) on_entry(process, stop);
    if (!request_.options.at_every && progress() != before) set_breakpoints(controller_.pause(process));
    suspend_preconditions(process);
}

void AtUntil::on_entry(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    const Names& names = WatchSet::of(process).names();
    const Address address = *stop.address;
    const bool releases = releases_at(names, address);
    if (releases && !request_.until->on_return)
        release(process, arch::argument(stop.registers, process.memory, 0));

    const Names::Arrival* arrival = awaits_arrival(state) ? arrival_at(names, address) : nullptr;
    const auto is_next = [&](const Names::Arrival& each) { return early_stop_for(each.point) == address; };
    if (arrival == nullptr && !(releases && request_.until->on_return) &&
        std::ranges::none_of(names.arrivals, is_next))
        return;

    // Pausing also tells the unwinder of the libraries on this stack.
    const control::Paused paused = controller_.pause(process);
    const debuginfo::RawStack stack = stacks_.unwind_stopped(process.space, process.memory, stop.registers);
    await_return(paused, stop.tid, stack);
    if (arrival != nullptr && !request_.at->on_return)
        arrive({process, stop.tid, *arrival, stack, Stack(stacks_.name(process.space, stack.frames))});
    for (const Names::Arrival& next : names.arrivals) {
        if (!is_next(next)) continue;
        Forecast forecast(next.point.hoisted->run, stack, process.memory);
        const Stack origin = stacks_.name(process.space, forecast.stack().frames);
        arrive({process, stop.tid, next, forecast.stack(), origin, &forecast});
    }
}

void AtUntil::await_return(const control::Paused& paused, Tid thread, const debuginfo::RawStack& stack) {
    control::Process& process = paused.process();
    State& state = process.state<State>();
    const Names& names = WatchSet::of(process).names();
    const Address address = stack.frames.front().pc;
    CallFrame frame = CallFrame::in(stack, 0, address);
    state.calls.close_abandoned(thread, frame, [](const AtReturn& /*abandoned*/) {});
    state.frames.close_abandoned(thread, frame, [&](const Made& made) { end_watch(process, made); });

    AtReturn later{.releases = releases_at(names, address) && request_.until->on_return};
    if (const Names::Arrival* arrival = arrival_at(names, address);
        arrival != nullptr && request_.at->on_return && awaits_arrival(state)) {
        later.arrival = *arrival;
        later.origin = stacks_.name(process.space, stack.frames);
    }
    if (!later.arrival && !later.releases) return;
    if (const auto hook = state.return_hooks.find(address); hook != state.return_hooks.end())
        frame.hook = hook->second;
    if (frame.returns_to != 0)
        state.calls.open(paused, thread, std::move(frame), std::move(later), log_);
    else
        log_.gap("return-missed", "a return was missed, since the unwind tables did not lead to the caller");
}

void AtUntil::arrive(const Visit& visit) {
    const Names::Arrival& arrival = visit.arrival;
    if (!awaits_arrival(visit.process.state<State>())) return;
    const expr::Moment now{visit.foreseen != nullptr ? *visit.foreseen : visit.process.memory, &visit.stack,
                           visit.stack.registers.front().registers.thread_pointer};
    const std::optional<bool> verdict = arrival.condition ? arrival.condition->holds(now) : true;
    if (!verdict && visit.foreseen == nullptr)
        log_.warn_of_gap("at-condition-unknown",
                         "--at-if could not be worked out at an arrival, which was left out");
    if (verdict != true) return;
    controller_.pause(visit.process);
    std::vector<expr::Located> found;
    for (const expr::Bound& spec : arrival.specs) found.push_back(spec.locate(now));
    const auto is_memory = [](const expr::Located& each) {
        return each.place && arch::is_user_range(each.place->range);
    };
    if (visit.foreseen != nullptr && !std::ranges::all_of(found, is_memory)) return;

    for (std::size_t watch = 0; watch < found.size(); ++watch) {
        const std::string& text = request_.specs[watch].text;
        if (is_memory(found[watch]))
            make_watch(visit, watch, found[watch]);
        else if (found[watch].lacks_variable)
            log_.warn_of_gap("at-left-out", fmt::format("'{}' needs a value that is optimised out at {}",
                                                        printable(text), printable(request_.options.at)));
        else if (!request_.options.at_every)
            log_.notice("at-no-memory",
                        fmt::format("'{}' led to no memory at {}, where --at evaluates it; name a later line "
                                    "with --at FILE:LINE, or try each arrival with --at-every",
                                    printable(text), printable(arrival.point.function)));
    }
}

void AtUntil::make_watch(const Visit& visit, std::size_t watch, const expr::Located& found) {
    control::Process& process = visit.process;
    State& state = process.state<State>();
    WatchSet& watches = WatchSet::of(process);
    const Range bytes = found.place->range;
    const Made key{watch, bytes};
    const expr::Needs& needs = visit.arrival.specs[watch].needs();
    const bool may_be_local = needs.frames && (!needs.pointers || found.through == 0);
    auto frame = may_be_local ? call_holding(visit, bytes.begin) : std::nullopt;
    // A call passes its function's point once, so the next arrival with this frame is another call's.
    const expr::CodePoint& point = visit.arrival.point;
    if (frame && point.end == 0 && frame->call.frame == visit.stack.frames.front().cfa)
        frame->breakpoint = point.address;
    if (const auto known = state.made.find(key); frame && known != state.made.end()) {
        // Inlined calls share slots, and a call may have ended without a return.
        const WatchedRange& range = *watches.plan().find(known->second);
        if (range.outlived || (range.call && range.call->scope != frame->call.scope)) end_watch(process, key);
    }
    if (!state.made.contains(key)) {
        const auto call = frame ? std::make_shared<resolve::FunctionCall>(frame->call) : nullptr;
        state.made.emplace(key, watches.add_range(watch, *found.place, frame ? visit.thread : Tid(), call));
        if (frame) state.frames.open(controller_.pause(process), visit.thread, std::move(*frame), key, log_);
        warn_of_misses(visit, watch, bytes);
        if (!frame && process.borrows_memory)
            log_.warn_of_gap("at-left-out", "a child of vfork arrived at --at, and its watch ended with it");
    }
    WatchedRange& watched = *watches.plan().find(state.made.at(key));
    watched.origin = visit.origin;
    watched.through = found.through;
    state.has_arrived = true;
    if (request_.until) state.made_through.emplace(found.through != 0 ? found.through : bytes.begin, key);
    if (!request_.options.at_every) reporter_.moved(watch, process.pid, bytes.begin);
}

/// For a watch that is new.
void AtUntil::warn_of_misses(const Visit& visit, std::size_t watch, Range bytes) {
    const expr::Spec& spec = request_.specs[watch];
    const auto is_missed = [&](const arch::InstructionOutline& instruction) {
        return makes_access(instruction, spec.access) && may_touch(instruction, bytes, visit.stack);
    };
    if (const auto& hoisted = visit.arrival.point.hoisted;
        hoisted && (std::ranges::any_of(hoisted->accesses_elsewhere, is_missed) ||
                    (visit.foreseen == nullptr && std::ranges::any_of(hoisted->accesses_in_run, is_missed))))
        log_.warn_of_gap(
            "at-late",
            fmt::format("the compiler has moved an access of {} ahead of where '{}' is known; name an "
                        "earlier line, or build with -O0",
                        printable(request_.options.at), printable(spec.text)));

    const auto loaded = visit.process.space.module_at(visit.arrival.point.entry);
    Range stack{visit.stack.registers.front().registers.sp(), 0};
    for (const debuginfo::RawFrame& frame : visit.stack.frames) stack.end = std::max(stack.end, frame.cfa);
    if (stack.end > stack.begin && stack.overlaps(bytes) && loaded &&
        debuginfo::is_go_program(*loaded->module))
        log_.warn_of_gap("stack-moves",
                         fmt::format("'{}' is on a goroutine's stack, which Go may move at any call",
                                     printable(spec.text)));
}

std::optional<CallFrame> AtUntil::call_holding(const Visit& visit, Address address) {
    const debuginfo::RawStack& stack = visit.stack;
    debuginfo::AddressSpace& space = visit.process.space;
    if (address < stack.registers.front().registers.sp() - arch::red_zone_size) return {};
    const auto holder =
        std::ranges::find_if(stack.frames, [&](const auto& each) { return address < each.cfa; });
    if (holder == stack.frames.end()) return {};
    const auto index = static_cast<std::size_t>(holder - stack.frames.begin());
    // An argument that was passed on the stack lies in the caller's frame.
    for (std::size_t each = index - std::min<std::size_t>(index, 1); each <= index; ++each) {
        const auto loaded = space.module_at(stack.frames[each].lookup_pc());
        auto scope =
            loaded ? scopes_.of_variable_at(address, {stack, each, *loaded, visit.process.memory}) : nullptr;
        if (!scope) continue;
        CallFrame frame = CallFrame::in(stack, each, 0);
        frame.call.scope = std::move(scope);
        return frame;
    }
    CallFrame frame = CallFrame::in(stack, index, 0);
    frame.call.function = stacks_.name(space, {holder, 1}).front().function;
    frame.call.survives_tail_call = true;
    return frame;
}

void AtUntil::end_watch(control::Process& process, const Made& made) {
    const auto ended = process.state<State>().made.extract(made);
    if (!ended) return;
    controller_.pause(process);
    WatchSet::of(process).plan().remove(ended.mapped());
    if (!request_.options.at_every) reporter_.moved(made.first, process.pid, {});
}

void AtUntil::release(control::Process& process, Address pointer) {
    State& state = process.state<State>();
    auto& through = state.made_through;
    for (auto each = through.lower_bound({pointer, {}}); each != through.end() && each->first == pointer;
         each = through.erase(each)) {
        reporter_.released();
        end_watch(process, each->second);
    }
}

// For `--patch`

std::vector<Range> AtUntil::wanted_ranges(control::Process& process) {
    std::vector<Range> ranges;
    for (const auto& [pointer, made] : process.state<State>().made_through) {
        if (ranges.size() > arch::RangeList::capacity) break;
        ranges.push_back({pointer, pointer + 1});
    }
    return ranges;
}

bool AtUntil::has_open_call(control::Process& process, Tid thread) {
    return process.state<State>().calls.depth(thread) != 0;
}

void AtUntil::adopt_call(control::Process& process, Tid thread, const debuginfo::RawStack& stack,
                         std::uint64_t /*size*/) {
    await_return(controller_.pause(process), thread, stack);
}

}  // namespace trapline::watch
