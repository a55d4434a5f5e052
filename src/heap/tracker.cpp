#include "heap/tracker.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "heap/tracker_state.hpp"

namespace trapline::heap {
namespace {

using FunctionKind = Function::Kind;

/// Accesses are resolved a while after they are made. This many calls that have returned are kept for those.
constexpr std::size_t most_past_calls = 4096;

/// Two blocks of a pool that lie further apart than this tell nothing of their size.
constexpr std::uint64_t largest_stride = 4096;

/// What glibc's header of the chunk at `pointer` leaves for the program.
std::optional<std::uint64_t> usable_size_of_chunk(Memory& memory, Address pointer, std::uint64_t header,
                                                  arch::Abi abi) {
    constexpr std::uint64_t flags = 7;
    constexpr std::uint64_t is_mapped = 2;
    const std::size_t word = arch::word_size(abi);
    const std::uint64_t overhead = (header & is_mapped) != 0 ? 2 * word : word;
    const std::uint64_t size = (header & ~flags) - overhead;
    if ((header & ~flags) <= overhead || !memory.try_read<char>(pointer + size - 1)) return {};
    return size;
}

/// A block of no bytes still has an address of its own.
Range at_least_one_byte(Range bytes) noexcept {
    return {bytes.begin, std::max(bytes.end, bytes.begin + 1)};
}

}  // namespace

Tracker::Tracker(control::Controller& controller, stacks::StackService& stacks, std::vector<Pool> pools,
                 Listener& listener)
    : HookOwner(controller, arch::Hook::Owner::heap),
      controller_(controller),
      stacks_(stacks),
      pools_(std::move(pools)),
      listener_(listener) {}

const BlockTable* Tracker::blocks(const control::Process& process) noexcept {
    const State* state = process.data<State>();
    return state != nullptr ? &state->known.table : nullptr;
}

const Allocators* Tracker::allocators(const control::Process& process) noexcept {
    const State* state = process.data<State>();
    return state != nullptr ? state->known.allocators.get() : nullptr;
}

/// The stack alone would not do, since an allocator may jump to a helper that has no name.
bool Tracker::was_in_allocator(const control::Process& process, Tid thread, std::uint64_t time_ns,
                               const Stack& stack) {
    const State& state = *process.data<State>();
    if (const auto open = state.open.find(thread);
        open != state.open.end() && !open->second.empty() && open->second.front().call.time_ns <= time_ns)
        return true;
    const auto later = state.past.upper_bound({thread, time_ns});
    if (later != state.past.begin() && std::prev(later)->first.first == thread &&
        time_ns <= std::prev(later)->second)
        return true;
    return state.known.allocators->is_own(stack) || (state.has_hooks && state.is_called_as_allocator(stack));
}

// Breakpoints

void Tracker::start(const control::Paused& paused, bool has_run) {
    control::Process& process = paused.process();
    State& state = *process.attach(std::make_shared<State>());
    state.known.has_older_blocks = has_run;
    state.known.loader = control::Loader::find(process.space);
    find_allocators(paused, has_run || !state.known.loader);
}

void Tracker::find_allocators(const control::Paused& paused, bool is_loaded) {
    control::Process& process = paused.process();
    State& state = process.state<State>();
    process.space.refresh();
    state.known.allocators = std::make_shared<const Allocators>(Allocators::find(process.space, pools_));
    if (is_loaded && pools_.empty() && !state.known.allocators->has(malloc_layer))
        listener_.on_gap(
            "no-allocator",
            "the program has no symbols for malloc and free, so no block is followed; do not strip "
            "it, or name its allocator with --allocator");
    drop_spare_breakpoints(process);
    set_breakpoints(paused);
}

void Tracker::drop_spare_breakpoints(control::Process& process) {
    if (State* state = process.data<State>())
        std::erase_if(state->returns, [&](const auto& each) { return !state->awaits_return_to(each.first); });
}

void Tracker::set_breakpoints(const control::Paused& paused) {
    State& state = paused.process().state<State>();
    const auto& functions = state.known.allocators->functions();
    const Address at_loader = state.known.loader ? state.known.loader->stop_address() : 0;
    std::erase_if(state.entries, [&](const auto& each) {
        return each.first != at_loader && !functions.contains(each.first);
    });
    if (at_loader != 0) add_breakpoint(paused, state.entries, at_loader);
    for (const auto& [entry, function] : functions)
        add_breakpoint(paused, state.entries, entry, hook_for(*state.known.allocators, function));
    for (const auto& [thread, calls] : state.open)
        for (const OpenCall& call : calls)
            add_breakpoint(paused, state.returns, call.returns_to, hook_for_returns(call.function));
}

void Tracker::add_breakpoint(const control::Paused& paused, std::map<Address, control::Change>& set,
                             Address address, std::optional<arch::Hook> hook) {
    if (set.contains(address)) return;
    bool failed = false;
    set.emplace(address, paused.add_breakpoint(address, &failed, {.recurs = true, .hook = std::move(hook)}));
    if (failed)
        listener_.on_gap("breakpoint-refused", fmt::format("no breakpoint could be set at {:#x}", address));
}

control::Needs Tracker::needs(control::Process& process) {
    return {.lifecycle = process.data<State>() != nullptr};
}

/// Accesses must be resolved while the table is still there.
void Tracker::on_stop(const trace::Stop& stop) {
    if (stop.kind != trace::Stop::Kind::exec && stop.kind != trace::Stop::Kind::ended) return;
    const control::Process* process = controller_.processes().find(stop.pid);
    if (process != nullptr && process->data<State>() != nullptr &&
        (stop.kind == trace::Stop::Kind::exec || process->threads.size() == 1))
        controller_.hold(stop.pid);
}

bool Tracker::prepare_to_leave(control::Process& process) {
    if (process.data<State>() != nullptr) controller_.hold(process.pid);
    return true;
}

void Tracker::on_leave(control::Process& process, std::string_view /*hazard*/) {
    process.attach<State>(nullptr);
}

void Tracker::after_stop(const trace::Stop& stop) {
    using enum trace::Stop::Kind;
    control::Process* process = controller_.processes().find(stop.pid);
    State* state = process != nullptr && process->followed ? process->data<State>() : nullptr;
    if (state == nullptr) return;
    if (process->borrows_memory) {
        // A child of vfork may not call the allocator.
        process->attach<State>(nullptr);
    } else if (stop.kind == born && stop.pid != stop.parent) {
        set_breakpoints(controller_.pause(*process));
    } else if (stop.kind == ended) {
        state->open.erase(stop.tid);
        state->reallocating.erase(stop.tid);
    } else if (stop.kind == breakpoint) {
        if (state->returns.contains(*stop.address)) on_return_address(*process, stop);
        const auto& loader = state->known.loader;
        const auto& functions = state->known.allocators->functions();
        if (const auto function = functions.find(*stop.address); function != functions.end())
            on_entry(*process, stop, function->second);
        else if (loader && stop.address == loader->stop_address() &&
                 loader->is_consistent(trace::Tracee(stop.tid)))
            find_allocators(controller_.pause(*process), true);
    }
}

// Calls

void Tracker::on_entry(control::Process& process, const trace::Stop& stop, const Function& function) {
    State& state = process.state<State>();
    OpenCall call{.function = function, .entry = *stop.address, .blocks_before = blocks_seen_};
    for (std::size_t i = 0; i < argument_count; ++i)
        call.arguments[i] = arch::argument(stop.registers, process.memory, i);
    if (function.kind == FunctionKind::unmap)
        return forget(process, {call.arguments[0], call.arguments[0] + call.arguments[1]});
    if (function.kind == FunctionKind::release && function.layer < first_pool_layer && call.arguments[0] == 0)
        return;

    const std::vector<debuginfo::RawFrame> frames =
        stacks_.unwind_stopped(process.space, process.memory, stop.registers).frames;
    if (frames.size() < 2)
        return listener_.on_gap("return-missed",
                                "the unwind tables did not lead from an allocator to its caller");
    call.frame = frames[0].cfa;
    call.returns_to = frames[1].pc;

    // An exception, or `longjmp`, leaves a call without a return. Then its frame is no longer on the stack.
    std::vector<OpenCall>& open = state.open[stop.tid];
    const Address outermost = std::ranges::max(frames, {}, &debuginfo::RawFrame::cfa).cfa;
    std::erase_if(open, [&](const OpenCall& outer) {
        const auto frame = std::ranges::find(frames, outer.frame, &debuginfo::RawFrame::cfa);
        if (frame == frames.end()) return call.frame > outer.frame || outermost > outer.frame;
        return (frame + 1 != frames.end() && frame[1].pc != outer.returns_to) ||
               (frame == frames.begin() && outer.entry == call.entry);
    });
    // What `realloc` does through `malloc` and `free` is its own business. A pool's FREE may well call
    // itself.
    const auto is_in_malloc = [](const OpenCall& outer) { return outer.function.layer == malloc_layer; };
    if (function.layer == malloc_layer && function.kind != FunctionKind::extend_data &&
        (std::ranges::any_of(open, is_in_malloc) ||
         state.known.allocators->is_in_malloc(frames[1].lookup_pc())))
        return;

    call.call = {stop.time_ns, stop.tid, stacks_.name(process.space, frames)};
    call.block = block_given(process, call);
    if (call.block && function.kind == FunctionKind::release) release(process, *call.block, call.call);
    if (const auto loaded = state.has_hooks ? process.space.module_at(call.entry) : std::nullopt)
        state.call_sites[call.returns_to] = loaded->range;
    if (!state.has_hooks || !could_be_logged_release(process, call)) await_return(process, std::move(call));
}

void Tracker::await_return(control::Process& process, OpenCall call) {
    State& state = process.state<State>();
    if (!state.returns.contains(call.returns_to))
        add_breakpoint(controller_.pause(process), state.returns, call.returns_to,
                       hook_for_returns(call.function));
    state.reallocating.erase(call.call.tid);
    state.open[call.call.tid].push_back(std::move(call));
}

void Tracker::on_return_address(control::Process& process, const trace::Stop& stop) {
    State& state = process.state<State>();
    std::vector<OpenCall>& open = state.open[stop.tid];
    const auto returns_here = [&](const OpenCall& call) {
        return call.returns_to == stop.address && call.frame == stop.registers.sp();
    };
    const std::uint64_t result =
        arch::as_word(arch::returned_value(stop.registers), arch::abi_of(stop.registers));
    // After a tail call, more than one returns. Any later one has been left without a return.
    const auto outermost = std::ranges::find_if(open, returns_here) - open.begin();
    const bool has_returned = outermost != std::ssize(open);
    while (std::ssize(open) > outermost) {
        if (returns_here(open.back())) on_return(process, open.back(), result, stop.time_ns);
        if (open.size() == 1) state.past[{stop.tid, open.back().call.time_ns}] = stop.time_ns;
        open.pop_back();
    }
    if (state.past.size() > most_past_calls) {
        controller_.hold(process.pid);
        state.past.clear();
    }
    // The place may be in a loop that calls nothing, or in code that is made at run time and will be
    // replaced.
    if ((!has_returned || process.space.is_volatile(*stop.address)) &&
        !state.awaits_return_to(*stop.address)) {
        controller_.pause(process);
        state.returns.erase(*stop.address);
        // Each logged call would pay for a uprobe that was kept there.
        if (state.has_hooks) controller_.tracer().event_breakpoints().release_unused(process.pid);
    }
}

void Tracker::on_return(control::Process& process, const OpenCall& call, std::uint64_t result,
                        std::uint64_t time_ns) {
    const arch::Abi abi = process.space.abi();
    const Call ending{time_ns, call.call.tid, call.call.stack};
    switch (call.function.kind) {
    case FunctionKind::allocate:
    case FunctionKind::allocate_array:
    case FunctionKind::allocate_pages:
        return allocate(process, call, result, time_ns);
    case FunctionKind::allocate_into:
        if (static_cast<std::uint32_t>(result) != 0) return;
        return allocate(process, call, arch::read_word(process.memory, call.arguments[0], abi).value_or(0),
                        time_ns);
    case FunctionKind::reallocate:
        if (call.block && result == call.block->bytes.begin)
            return resize(process, *call.block, *call.size(), true);
        if (call.block && result != 0) release(process, *call.block, ending, result);
        if (call.block && result == 0 && call.size() == 0) release(process, *call.block, ending);
        return allocate(process, call, result, time_ns);
    case FunctionKind::measure:
        if (call.block) resize(process, *call.block, result, false);
        return;
    case FunctionKind::extend_data:
        // Memory that `malloc` takes again is still free, until it is handed out.
        if (arch::as_signed_word(call.arguments[0], abi) > 0 && arch::as_signed_word(result, abi) != -1 &&
            process.state<State>().open[call.call.tid].front().function.kind == FunctionKind::extend_data)
            forget(process, {result, result + call.arguments[0]});
        return;
    case FunctionKind::release:
    case FunctionKind::unmap:
        return;
    }
}

// Blocks

BlockPointer Tracker::block_given(control::Process& process, const OpenCall& call) {
    State::Knowledge& known = process.state<State>().known;
    const Function& function = call.function;
    if (function.kind != FunctionKind::release && function.kind != FunctionKind::reallocate &&
        function.kind != FunctionKind::measure)
        return {};
    const auto in_use = [&](Address pointer) {
        const BlockPointer block = known.table.at(pointer, function.layer);
        return block && block->bytes.begin == pointer && !block->freed ? block : nullptr;
    };
    // In a pool, the pool itself may come first. A register after the last argument may hold any block.
    std::optional<std::size_t> place = function.block_argument;
    if (!place) {
        std::size_t& learnt = known.block_arguments.try_emplace(call.entry, argument_count).first->second;
        for (std::size_t i = 0; i < learnt; ++i)
            if (in_use(call.arguments[i])) learnt = i;
        place = learnt;
    }
    if (*place >= argument_count) {
        if (known.has_older_blocks)
            listener_.on_gap(
                "block-unknown",
                fmt::format("{} was called before it was known which of its arguments is the block",
                            printable(function.name)));
        return {};
    }
    const BlockPointer block = in_use(call.arguments[*place]);
    return block ? block : older_block(process, call, call.arguments[*place]);
}

/// A pointer that is in no block is one from before the attach. Otherwise it is the program's mistake.
BlockPointer Tracker::older_block(control::Process& process, const OpenCall& call, Address pointer) {
    State::Knowledge& known = process.state<State>().known;
    const Function& function = call.function;
    if (!known.has_older_blocks || pointer == 0 || known.table.at(pointer, function.layer)) return {};
    std::optional<std::uint64_t> size = function.kind == FunctionKind::release ? call.size() : std::nullopt;
    if (const arch::Abi abi = process.space.abi(); function.has_chunk_header) {
        const auto header = call.logged_header
                                ? call.logged_header
                                : arch::read_word(process.memory, pointer - arch::word_size(abi), abi);
        size = usable_size_of_chunk(process.memory, pointer, header.value_or(0), abi);
    }
    auto block = std::make_shared<const Block>(Block{.number = ++blocks_seen_,
                                                     .layer = function.layer,
                                                     .bytes = {pointer, pointer + size.value_or(0)},
                                                     .has_size = size.has_value()});
    listener_.before_change(process, at_least_one_byte(block->bytes));
    known.table.add(block, at_least_one_byte(block->bytes));
    return block;
}

/// For a block of unknown size that has `least`.
Range Tracker::likely_extent(control::Process& process, Range least, Layer layer) {
    const State::Knowledge& known = process.state<State>().known;
    const auto stride = known.strides.find(layer);
    const std::uint64_t spacing =
        stride != known.strides.end() && stride->second <= largest_stride ? stride->second : 0;
    const Address end =
        std::max({least.end, least.begin + spacing, listener_.known_end(process, least.begin)});
    return {least.begin, std::min(end, known.table.next_after(least.begin, layer))};
}

void Tracker::review_size(control::Process& process, Address pointer) {
    BlockTable& table = process.state<State>().known.table;
    const BlockPointer block = table.at(pointer);
    if (!block || block->has_size || block->bytes.begin != pointer) return;
    Block grown = *block;
    grown.bytes = likely_extent(process, table.extent_of(*block), block->layer);
    table.add(std::make_shared<const Block>(grown), at_least_one_byte(grown.bytes));
}

void Tracker::allocate(control::Process& process, const OpenCall& call, Address address,
                       std::uint64_t time_ns) {
    if (address == 0) return;
    State::Knowledge& known = process.state<State>().known;
    const Layer layer = call.function.layer;
    const BlockPointer earlier = known.table.at(address, layer);
    const bool has_its_place = earlier && earlier->bytes.begin == address;
    // A NEW that has called itself, or another form of itself, returns the block a second time.
    if (has_its_place && !earlier->freed && earlier->number > call.blocks_before && earlier->allocated &&
        earlier->allocated->tid == call.call.tid)
        return;

    const auto size = call.size();
    Range extent{address, address + size.value_or(0)};
    if (!size && !known.has_older_blocks) {
        std::uint64_t& stride = known.strides.try_emplace(layer, UINT64_MAX).first->second;
        stride = std::min(stride, known.table.next_after(address, layer) - address);
        if (const BlockPointer below = known.table.before(address - 1); below && below->layer == layer)
            stride = std::min(stride, address - below->bytes.begin);
    }
    if (!size)
        extent = likely_extent(process, has_its_place ? known.table.extent_of(*earlier) : extent, layer);
    if (!arch::is_user_range(at_least_one_byte(extent))) return;
    const auto block =
        std::make_shared<const Block>(Block{.number = ++blocks_seen_,
                                            .layer = layer,
                                            .bytes = extent,
                                            .has_size = size.has_value(),
                                            .allocated = Call{time_ns, call.call.tid, call.call.stack}});
    listener_.before_change(process, at_least_one_byte(extent));
    known.table.add(block, at_least_one_byte(extent));
    // What a pool takes from `malloc` for itself is no news.
    const std::vector<OpenCall>& open = process.state<State>().open[call.call.tid];
    if (open.front().function.layer == layer) listener_.on_change(process, block);
}

/// The program may use more of a block than it has asked for, once it has been told of that.
void Tracker::resize(control::Process& process, const Block& block, std::uint64_t size, bool is_asked_for) {
    BlockTable& table = process.state<State>().known.table;
    const Range extent = at_least_one_byte({block.bytes.begin, block.bytes.begin + size});
    const Range before = table.extent_of(block);
    if (!arch::is_user_range(extent) || (!is_asked_for && block.has_size && extent.end <= before.end)) return;
    Block changed = block;
    if (is_asked_for || !block.has_size) changed.bytes.end = block.bytes.begin + size;
    changed.has_size = true;
    const auto resized = std::make_shared<const Block>(std::move(changed));
    listener_.before_change(process, {extent.begin, std::max(extent.end, before.end)});
    table.remove(before, block.layer);
    table.add(resized, extent);
    listener_.on_change(process, resized);
}

void Tracker::release(control::Process& process, const Block& block, const Call& call,
                      std::optional<Address> moved_to) {
    State::Knowledge& known = process.state<State>().known;
    Block changed = block;
    changed.freed = call;
    changed.moved_to = moved_to;
    Range extent = known.table.extent_of(block);
    const bool may_grow = !block.has_size && extent.size() != 0;
    if (may_grow) changed.bytes = extent = likely_extent(process, extent, block.layer);
    const auto freed = std::make_shared<const Block>(std::move(changed));
    listener_.before_change(process, {block.bytes.begin, std::max(extent.end, block.bytes.end)});
    may_grow ? known.table.add(freed, extent) : known.table.replace(freed);
    listener_.on_change(process, freed);
}

void Tracker::forget(control::Process& process, Range unmapped) {
    const std::uint64_t page = os::page_size();
    unmapped.end = (unmapped.end + page - 1) / page * page;
    if (!arch::is_user_range(unmapped)) return;
    listener_.before_change(process, unmapped);
    process.state<State>().known.table.set_unmapped(unmapped);
}

}  // namespace trapline::heap
