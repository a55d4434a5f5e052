#include "why/window.hpp"

#include <algorithm>
#include <cstring>

namespace trapline::why {
namespace {

using Flow = arch::Operation::Flow;

constexpr std::size_t most_anchors = arch::slot_count - 1;

std::string first_bytes(Memory& memory, const std::optional<arch::MemoryUse>& use) {
    constexpr std::uint64_t widest_operand = 64;
    std::string bytes(use ? std::min(use->range.size(), widest_operand) : 0, '\0');
    if (use) bytes.resize(memory.read_some(use->range.begin, std::as_writable_bytes(std::span(bytes))));
    return bytes;
}

std::shared_ptr<const Call> unwind_calls(Program& program, Memory& memory, const arch::Registers& registers) {
    const auto frames = program.stacks.unwind_stopped(program.space, memory, registers).frames;
    std::shared_ptr<const Call> call;
    for (std::size_t i = frames.size(); i-- > 0;)
        call =
            std::make_shared<Call>(Call{frames[i].cfa, i + 1 < frames.size() ? frames[i + 1].pc : 0, call});
    return call;
}

/// The first of the few instructions that run straight on to `address`, which may be that address itself.
Address start_of_run(Program& program, Address address) {
    constexpr int most_instructions = 24;
    for (int i = 0; i < most_instructions; ++i) {
        const auto before = program.predecessors(address);
        if (before.size() != 1 || before.front()->flow == Flow::call || address == program.entry_of(address))
            break;
        address = before.front()->instruction.begin;
    }
    return address;
}

/// The jumps by which the function at `from` goes on to the one at `to`, directly or by way of others.
void find_tail_calls(Program& program, Address from, Address to, int most_between,
                     std::vector<Address>& jumps) {
    for (const arch::Operation& each : program.listing(from)) {
        if ((each.flow != Flow::jump && each.flow != Flow::branch) || !each.target) continue;
        if (*each.target == to)
            jumps.push_back(each.instruction.begin);
        else if (most_between > 0 && program.entry_of(*each.target) != program.entry_of(from))
            find_tail_calls(program, *each.target, to, most_between - 1, jumps);
    }
}

void add_anchor(std::vector<Event>& anchors, std::optional<Address> address, Address other_than) {
    if (address && *address != 0 && *address != other_than && anchors.size() < most_anchors &&
        std::ranges::count(anchors, Event::arrival_at(*address)) == 0)
        anchors.push_back(Event::arrival_at(*address));
}

/// For a trace that has not got to its end in time: it is in a long call, or in a loop. `at_end` is the call
/// that is open at the end, which it must not wait for.
std::vector<Event> anchors_after(const Window& window, Address end, const Call* at_end) {
    const auto is_open_at_end = [&](const Call& call) {
        for (const Call* each = at_end; each != nullptr; each = each->caller.get())
            if (each->cfa == call.cfa && each->returns_to == call.returns_to) return true;
        return false;
    };
    Address anchor = window.steps[window.steps.size() - (window.steps.back().ip() == end ? 2 : 1)].ip();
    for (const Call* call = window.steps.back().call.get(); call != nullptr && !is_open_at_end(*call);
         call = call->caller.get())
        if (call->returns_to != end && call->returns_to != 0 &&
            call != window.steps.front().call->caller.get())
            anchor = call->returns_to;
    return {Event::arrival_at(anchor)};
}

}  // namespace

std::optional<std::uint64_t> Step::value_of(const arch::Location& location) const {
    std::uint64_t value = 0;
    const std::size_t size = std::min<std::size_t>(location.bytes.size(), sizeof value);
    if (location.kind == arch::Location::Kind::general) {
        std::memcpy(&value,
                    reinterpret_cast<const char*>(&registers.general[location.number]) + location.bytes.begin,
                    size);
        return value;
    }
    if (!location.is_memory() || !operation.load) return {};
    const Address begin = operation.load->range.begin;
    if (!Range{begin, begin + loaded.size()}.contains(location.bytes)) return {};
    std::memcpy(&value, loaded.data() + (location.bytes.begin - begin), size);
    return value;
}

std::vector<debuginfo::RawFrame> Step::frames() const {
    std::vector<debuginfo::RawFrame> frames{{ip(), false, call->cfa}};
    for (const Call* each = call.get(); each != nullptr && each->returns_to != 0; each = each->caller.get())
        frames.push_back({each->returns_to, true, each->caller ? each->caller->cfa : 0});
    return frames;
}

/// Calls are followed from step to step, and not unwound afresh: the steps may overwrite a return address.
Step Windows::record(Rerun& rerun, const ThreadKey& thread, const Step* previous,
                     std::optional<arch::Operation>& operation) {
    Step step{rerun.registers(thread)};
    Memory& memory = rerun.process().memory;
    operation = rerun.look(thread, step.registers);
    if (operation) step.operation = *operation;
    step.loaded = first_bytes(memory, step.operation.load);
    step.overwritten = first_bytes(memory, step.operation.store);
    if (previous != nullptr && previous->operation.flow == Flow::call)
        step.call = std::make_shared<Call>(
            Call{previous->registers.sp(), previous->operation.instruction.end, previous->call});
    else if (previous != nullptr)
        step.call = previous->operation.flow == Flow::ret ? previous->call->caller : previous->call;
    // The second is for `longjmp` and exceptions.
    if (!step.call || (step.call->cfa != 0 && step.call->cfa <= step.registers.sp()))
        step.call = unwind_calls(program_, memory, step.registers);
    return step;
}

Windows::Trace Windows::trace(const Moment& begin, const Moment& end, std::size_t most_steps) {
    Rerun& rerun = timeline_.visit_before(begin, end);
    const auto window = std::make_shared<Window>(Window{begin});
    std::vector<Step>& steps = window->steps;
    std::optional<arch::Operation> operation;
    steps.push_back(record(rerun, begin.thread, nullptr, operation));
    const auto take_step = [&] {
        if (!rerun.step(begin.thread, operation)) return false;
        timeline_.has_stepped(1);
        if (operation) steps.back().operation = *operation;
        steps.push_back(record(rerun, begin.thread, &steps.back(), operation));
        return true;
    };
    for (int signals = 0; !rerun.has_passed(end) && steps.size() <= most_steps && signals < 8;)
        if (!take_step()) ++signals;
    if (!rerun.has_passed(end)) return {window};
    if (steps.back().ip() != end.registers.ip()) throw Diverged();
    for (std::size_t i = 0; i < end.steps; ++i)
        if (!take_step()) throw Diverged();
    return {window, true};
}

Position Windows::only(const Moment& moment) {
    const auto known =
        std::ranges::find_if(bare_, [&](const auto& each) { return each.first.is_same(moment); });
    if (known != bare_.end()) return known->second;
    const auto window = trace(moment.at_event(), moment, 0).window;
    return bare_.emplace_back(moment, Position{window, window->steps.size() - 1}).second;
}

std::vector<Event> Windows::anchors_before(Address ip, const Call* call) {
    std::vector<Event> anchors;
    const auto add_near = [&](Address address) {
        const Address start = start_of_run(program_, address);
        add_anchor(anchors, start, ip);
        if (start != ip) return;
        for (const arch::Operation* each : program_.predecessors(address))
            if (anchors.size() + 1 < most_anchors)
                add_anchor(anchors, start_of_run(program_, each->instruction.begin), ip);
    };
    // Just after a call, the way through the callee may be long.
    if (const arch::Operation* site = program_.instruction_before(ip);
        site != nullptr && site->flow == Flow::call && site->target)
        for (const arch::Operation& each : program_.listing(*site->target))
            if (each.flow == Flow::ret && anchors.size() + 1 < most_anchors)
                add_anchor(anchors, start_of_run(program_, each.instruction.begin), ip);
    add_near(ip);
    add_anchor(anchors, program_.entry_of(ip), ip);
    // After a tail call, the call that is open may have been made long ago.
    const arch::Operation* open = call != nullptr ? program_.instruction_before(call->returns_to) : nullptr;
    std::vector<Address> jumps;
    if (open != nullptr && open->target && *open->target != ip && program_.entry_of(ip) == ip)
        find_tail_calls(program_, *open->target, ip, 2, jumps);
    for (const Address jump : jumps) add_anchor(anchors, start_of_run(program_, jump), ip);
    for (; call != nullptr && call->returns_to != 0 && anchors.size() < most_anchors;
         call = call->caller.get()) {
        if (const arch::Operation* site = program_.instruction_before(call->returns_to))
            add_near(site->instruction.begin);
        add_anchor(anchors, program_.entry_of(call->returns_to - 1), ip);
    }
    return anchors;
}

std::optional<Position> Windows::search(Moment moment, std::vector<Event> anchors,
                                        std::shared_ptr<const Call> call) {
    constexpr int most_rounds = 12;
    constexpr std::size_t hopeful_steps = 150;
    constexpr std::size_t most_steps = 300;
    /// An anchor is not tried if the others have been reached more often since, or if it is this long ago.
    constexpr std::size_t most_later_occurrences = 12;
    constexpr std::uint64_t long_ago_ns = 1'000'000;

    Moment previous;
    for (int round = 0; round < most_rounds && !anchors.empty(); ++round) {
        std::vector<Occurrence> occurrences = timeline_.last_arrivals(anchors, moment);
        const auto is_elsewhere = [&](const Occurrence& each) { return each.moment.thread != moment.thread; };
        std::erase_if(occurrences, is_elsewhere);
        while (occurrences.empty()) {
            const auto earlier = timeline_.from_earlier(moment);
            if (!earlier) return {};
            occurrences = timeline_.last_arrivals(anchors, moment = *earlier, false);
            std::erase_if(occurrences, is_elsewhere);
        }
        // The last arrival at each anchor, earliest first.
        std::vector<Moment> starts;
        for (std::size_t later = 0; later < std::min(occurrences.size(), most_later_occurrences); ++later) {
            const Moment& each = occurrences[occurrences.size() - 1 - later].moment;
            if (std::ranges::count(starts, each.event, &Moment::event) == 0 &&
                occurrences.back().moment.distance_ns - each.distance_ns < long_ago_ns)
                starts.insert(starts.begin(), each);
        }
        Trace found;
        // The anchor of the round before is known to be too far.
        if (starts.size() > 1 && starts.front().has_same_event(previous)) starts.erase(starts.begin());
        for (const Moment& start : starts)
            if (found = trace(start, moment, &start == &starts.back() ? most_steps : hopeful_steps);
                found.is_complete)
                return Position{found.window, found.window->steps.size() - 1};
        if (found.window->steps.size() < 2) break;
        if (!call) call = only(moment.at_event())->call;
        anchors = anchors_after(*found.window, moment.registers.ip(), call.get());
        // That call may never have returned. The last instruction is sure to have run.
        if (starts.back().has_same_event(previous))
            anchors =
                anchors_after(*found.window, moment.registers.ip(), found.window->steps.back().call.get());
        add_anchor(anchors, starts.back().event.range.begin, moment.registers.ip());
        previous = starts.back();
    }
    return {};
}

std::optional<Position> Windows::ending_at(const Moment& moment, std::shared_ptr<const Call> call) {
    for (const auto& [end, position] : known_)
        if (end.is_same(moment)) return position;
    const Address ip = moment.registers.ip();
    // A write is seen after its instruction, so the way there is known.
    const arch::Operation* writer =
        moment.event.kind == Event::Kind::write ? program_.instruction_before(ip) : nullptr;
    std::vector<Event> anchors =
        anchors_before(writer != nullptr ? writer->instruction.begin : ip, call.get());
    if (writer != nullptr) {
        anchors.resize(std::min(anchors.size(), most_anchors - 1));
        std::erase(anchors, Event::arrival_at(ip));
        add_anchor(anchors, writer->instruction.begin, ip);
    }
    auto found = search(moment, anchors, call);
    if (!found && !call) {
        call = only(moment.at_event())->call;
        found = search(moment, anchors_before(ip, call.get()), call);
    }
    if (found) known_.emplace_back(moment, *found);
    return found;
}

std::optional<Position> Windows::before(const Window& window) {
    return ending_at(window.begin, window.steps.front().call);
}

}  // namespace trapline::why
