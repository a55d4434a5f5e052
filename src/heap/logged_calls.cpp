// The part of the `Tracker` that serves the calls for which a trampoline has made no stop.
#include <algorithm>

#include "heap/tracker_state.hpp"
#include "os/clock.hpp"

namespace trapline::heap {
namespace {

std::optional<int> register_of(std::optional<std::size_t> argument) {
    return argument.value_or(argument_count) < argument_count
               ? arch::argument_register(*argument, arch::Abi::native)
               : std::nullopt;
}

}  // namespace

arch::Hook Tracker::hook_for_returns(const Function& function) {
    return arch::Hook{.at_return = {{.pointer = arch::result_register()}},
                      .allocator = {{.layer = static_cast<std::uint16_t>(function.layer),
                                     .measures = function.kind == Function::Kind::measure}}}
        .for_return();
}

/// A trampoline must know how far a block reaches, and which argument it is.
std::optional<arch::Hook> Tracker::hook_for(const Allocators& allocators, const Function& function) {
    using enum Function::Kind;
    const auto lacks_size = [&](const auto& each) {
        const Function& other = each.second;
        return other.layer == function.layer && other.kind == allocate && other.fixed_size == 0 &&
               !register_of(other.size_argument);
    };
    if (function.kind == measure)
        return arch::Hook{.at_return = hook_for_returns(function).wanted,
                          .allocator = {{.size = register_of(function.block_argument), .measures = true}}};
    const bool is_given_block = function.kind == release || function.kind == reallocate;
    const bool returns_block =
        function.kind == allocate || function.kind == allocate_array || function.kind == reallocate;
    if ((is_given_block ? !register_of(function.block_argument) : !returns_block) ||
        std::ranges::any_of(allocators.functions(), lacks_size))
        return {};

    arch::Hook hook{
        .allocator = {{.layer = static_cast<std::uint16_t>(function.layer),
                       .size = function.fixed_size == 0 ? register_of(function.size_argument) : std::nullopt,
                       .count = function.kind == allocate_array ? register_of(0) : std::nullopt,
                       .fixed_size = function.fixed_size,
                       .has_header = function.has_chunk_header}}};
    if (is_given_block) hook.wanted.pointer = register_of(function.block_argument);
    if (returns_block) hook.at_return = hook_for_returns(function).wanted;
    return hook;
}

/// Each of the listener's ranges, from the start of any block in use that may reach into it.
std::vector<Range> Tracker::wanted_ranges(control::Process& process) {
    // To free a larger block, an allocator calls `munmap`, which always stops.
    constexpr std::uint64_t largest_older_block = 32 << 20;
    State* state = process.data<State>();
    if (state == nullptr) return {};
    state->has_hooks = true;
    const BlockTable& table = state->known.table;
    std::vector<Range> ranges = listener_.urgent_bytes(process);
    for (Range& range : ranges) {
        const Address first = range.begin;
        for (Layer layer = 0; layer < first_pool_layer + pools_.size(); ++layer) {
            const BlockPointer block = table.at(first, layer);
            if (block && !block->freed) range.begin = std::min(range.begin, block->bytes.begin);
            if (!block && layer != new_layer && state->known.has_older_blocks)
                range.begin = std::min(range.begin, std::max(table.end_before(first, layer),
                                                             first - std::min(first, largest_older_block)));
        }
    }
    return ranges;
}

/// Nobody waits for the return of such a call, which spares all later ones a trampoline there.
bool Tracker::could_be_logged_release(control::Process& process, const OpenCall& call) {
    const Function& function = call.function;
    if (function.kind != Function::Kind::release || !register_of(function.block_argument) ||
        has_open_call(process, call.call.tid))
        return false;
    const std::vector<Range> wanted = wanted_ranges(process);
    const Address pointer = call.arguments[*function.block_argument];
    return wanted.size() <= arch::RangeList::capacity &&
           std::ranges::none_of(wanted, [&](Range range) { return range.contains(pointer); });
}

bool Tracker::has_open_call(control::Process& process, Tid thread) {
    const State* state = process.data<State>();
    return state != nullptr && state->open.contains(thread) && !state->open.at(thread).empty();
}

void Tracker::adopt_call(control::Process& process, Tid thread, const debuginfo::RawStack& stack,
                         std::uint64_t size) {
    State* state = process.data<State>();
    const Address entry = stack.frames[0].pc;
    if (state == nullptr || !state->known.allocators->functions().contains(entry)) return;
    OpenCall call{.function = state->known.allocators->functions().at(entry),
                  .entry = entry,
                  .frame = stack.frames[0].cfa,
                  .returns_to = stack.frames[1].pc,
                  .call = {os::now_ns(), thread, stacks_.name(process.space, stack.frames)},
                  .block = state->reallocating[thread],
                  .blocks_before = blocks_seen_,
                  .logged_size = size};
    if (call.function.kind == Function::Kind::measure) {
        call.arguments[0] = size;
        call.block = block_given(process, call);
    }
    await_return(process, std::move(call));
}

void Tracker::on_logged_call(control::Process& process, const control::LoggedCall& logged) {
    using Event = arch::CallTag::Event;
    State* state = process.data<State>();
    if (state == nullptr || !state->known.allocators->functions().contains(logged.entry)) return;
    blocks_seen_ += logged.blocks_left_out;
    OpenCall call{.function = state->known.allocators->functions().at(logged.entry),
                  .entry = logged.entry,
                  .call = {logged.time_ns, logged.tid, logged.stack},
                  .blocks_before = blocks_seen_};
    if (logged.event == Event::released || logged.event == Event::reallocating) {
        call.function.size_argument.reset();
        call.arguments.at(call.function.block_argument.value_or(0)) = logged.pointer;
        call.logged_header = logged.size;
        const BlockPointer block = block_given(process, call);
        if (logged.event == Event::reallocating)
            state->reallocating[logged.tid] = block;
        else if (block)
            release(process, *block, call.call);
        return;
    }
    if (logged.event == Event::measured) {
        call.arguments[0] = logged.pointer;
        // The block's header may have changed since.
        call.logged_header = 0;
        if (const BlockPointer block = block_given(process, call))
            resize(process, *block, logged.size, false);
        return;
    }
    call.logged_size = logged.size;
    if (logged.event == Event::reallocated) call.block = std::exchange(state->reallocating[logged.tid], {});
    std::vector<OpenCall>& open = state->open[logged.tid];
    on_return(process, open.emplace_back(std::move(call)), logged.pointer, logged.time_ns);
    open.pop_back();
}

/// For a child's copy. The other threads' last logged calls may have come after the fork.
void Tracker::State::forget_recent_calls(Tid creator) {
    constexpr std::uint64_t longest_delay_ns = 20 * os::millisecond;
    const std::uint64_t since_ns = os::now_ns() - longest_delay_ns;
    known.has_older_blocks |= known.table.remove_if([&](const Block& block) {
        const auto& last = block.freed ? block.freed : block.allocated;
        return last && last->tid != creator && last->time_ns > since_ns;
    });
}

/// Of a logged call we do not know when it began and returned, so its return address must tell.
bool Tracker::State::is_called_as_allocator(const Stack& stack) const {
    std::optional<Address> callee;
    for (const Frame& frame : stack) {
        if (!frame.address || frame.address == callee) continue;
        const auto site = call_sites.find(*frame.address);
        if (callee && site != call_sites.end() && site->second.contains(*callee)) return true;
        callee = frame.address;
    }
    return false;
}

}  // namespace trapline::heap
