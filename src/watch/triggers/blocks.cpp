#include "watch/triggers/blocks.hpp"

#include <fmt/format.h>

#include <tuple>

#include "base/text.hpp"

namespace trapline::watch {
namespace {

HeapBlock record_of(const heap::Block& block) {
    return {.number = block.number,
            .address = block.bytes.begin,
            .size = block.has_size ? std::optional(block.bytes.size()) : std::nullopt,
            .allocated_at = block.allocated ? block.allocated->stack : Stack(),
            .freed_at = block.freed ? block.freed->stack : Stack()};
}

bool is_on_data(const WatchedRange& watched) noexcept {
    return watched.role == WatchedRange::Role::data && watched.access != Access::execute;
}

std::vector<const WatchedRange*> data_ranges_in(control::Process& process, Range bytes) {
    std::vector<const WatchedRange*> found;
    const resolve::RangeSet& ranges = WatchSet::of(process).plan().ranges();
    const auto consider = [&](const std::shared_ptr<WatchedRange>& watched) {
        if (is_on_data(*watched) && watched->place.range.overlaps(bytes)) found.push_back(watched.get());
    };
    ranges.for_each_in_registers(Tid(), consider);
    for (const auto& [thread, list] : ranges.in_one_thread()) std::ranges::for_each(list, consider);
    std::ranges::for_each(ranges.on_pages(bytes), consider);
    return found;
}

}  // namespace

struct Blocks::State final : control::ProcessData {
    WatchedRange::Id latest_range = 0;
    /// A watch, the number of a block, and whether it was the block's end.
    std::set<std::tuple<std::size_t, std::uint64_t, bool>> reported;

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        return std::make_shared<State>(*this);
    }
};

Blocks::Blocks(control::Controller& controller, stacks::StackService& stacks, Reporter& reporter,
               run::RunLog& log)
    : controller_(controller), reporter_(reporter), log_(log) {
    if (!reporter.request().follows_heap()) return;
    tracker_.emplace(controller, stacks, reporter.request().pools, static_cast<Listener&>(*this));
    reporter_.find_blocks_with([this](const Hit& hit) { return block_of(hit); });
}

Blocks::~Blocks() {
    reporter_.find_blocks_with({});
}

control::Needs Blocks::needs(control::Process& /*process*/) {
    return {.lifecycle = tracker_.has_value()};
}

void Blocks::on_start(const control::Paused& paused) {
    // Once the run has started, a process comes under control only at an exec.
    if (tracker_) tracker_->start(paused, !reporter_.request().launches() && !log_.has_started());
}

void Blocks::on_plan(control::Process& process) {
    const heap::BlockTable* table = heap::Tracker::blocks(process);
    if (table == nullptr) return;
    WatchedRange::Id& latest = process.state<State>().latest_range;
    const auto& ranges = WatchSet::of(process).plan().all();
    for (auto each = ranges.upper_bound(latest); each != ranges.end(); ++each) {
        latest = each->first;
        const WatchedRange& watched = *each->second;
        if (!is_on_data(watched)) continue;
        tracker_->review_size(process, watched.through != 0 ? watched.through : watched.place.range.begin);
        for (const heap::BlockPointer& block : table->in(watched.place.range))
            report(process, watched.watch, watched.place.range.begin, *block);
    }
}

/// The hits so far are judged by the table as it is.
void Blocks::before_change(control::Process& process, Range bytes) {
    if (!data_ranges_in(process, bytes).empty()) controller_.hold(process.pid);
}

void Blocks::on_change(control::Process& process, const heap::BlockPointer& block) {
    const heap::BlockTable& table = *heap::Tracker::blocks(process);
    for (const WatchedRange* watched : data_ranges_in(process, block->bytes)) {
        // A pool's block may stand for it, as when FREE goes on to call `free`.
        const Address first = std::max(watched->place.range.begin, block->bytes.begin);
        const heap::BlockPointer there = table.at(first);
        if (!there || there->layer == block->layer)
            report(process, watched->watch, watched->place.range.begin, *block);
    }
    if (block->freed && !block->has_size) doubt_older_block(process, *block);
}

Address Blocks::known_end(control::Process& process, Address pointer) {
    // Further than this from its pointer, a watch is on another object.
    constexpr std::uint64_t largest_object = 1 << 20;
    Address end = pointer;
    if (pointer == 0 || pointer > UINT64_MAX - largest_object) return end;
    for (const WatchedRange* watched : data_ranges_in(process, {pointer, pointer + largest_object}))
        if (watched->through == pointer || watched->place.range.begin == pointer)
            end = std::max(end, watched->place.range.end);
    return end;
}

std::vector<Range> Blocks::urgent_bytes(control::Process& process) {
    std::vector<Range> ranges;
    for (const auto& [id, watched] : WatchSet::of(process).plan().all()) {
        if (ranges.size() > arch::RangeList::capacity) break;
        if (is_on_data(*watched) && !watched->call) ranges.push_back(watched->place.range);
    }
    return ranges;
}

void Blocks::doubt_older_block(control::Process& process, const heap::Block& block) {
    const heap::BlockTable& table = *heap::Tracker::blocks(process);
    constexpr std::uint64_t largest_of_pool = 1 << 16;
    Range possible{block.bytes.end, table.next_after(block.bytes.begin, block.layer)};
    if (block.layer >= heap::first_pool_layer)
        possible.end = std::min(possible.end, block.bytes.begin + largest_of_pool);
    for (const WatchedRange* watched : data_ranges_in(process, possible)) {
        const Address address = watched->place.range.begin;
        const bool is_elsewhere = watched->call || watched->through != 0 ||
                                  (block.layer < heap::first_pool_layer && process.space.module_at(address));
        if (!is_elsewhere && !table.at(address, block.layer))
            log_.gap(
                "block-unknown",
                fmt::format("a block of unknown size was freed, and may have held '{}'; name that through a "
                            "pointer to the block",
                            printable(reporter_.request().specs[watched->watch].text)));
    }
}

void Blocks::report(control::Process& process, std::size_t watch, Address address, const heap::Block& block) {
    constexpr std::size_t most_remembered = 1 << 16;
    auto& reported = process.state<State>().reported;
    if (reported.size() > most_remembered) reported.clear();
    const auto tell = [&](BlockChange::Event event, const heap::Call& call) {
        const bool is_end = event != BlockChange::Event::allocated;
        if (!reported.emplace(watch, block.number, is_end).second) return;
        const auto thread = process.threads.find(call.tid);
        BlockChange change{event, record_of(block), is_end ? block.moved_to : std::nullopt, call.tid,
                           thread != process.threads.end() ? thread->second.comm : ""};
        if (!is_end) change.block.freed_at = {};
        reporter_.block_changed(watch, {.address = address,
                                        .time_ns = call.time_ns,
                                        .pid = process.pid,
                                        .block_change = std::move(change)});
    };
    if (block.allocated) tell(BlockChange::Event::allocated, *block.allocated);
    if (block.freed)
        tell(block.moved_to ? BlockChange::Event::moved : BlockChange::Event::freed, *block.freed);
}

std::optional<HeapBlock> Blocks::block_of(const Hit& hit) const {
    const control::Process* process = controller_.processes().find(hit.pid);
    const heap::BlockTable* table = process != nullptr ? heap::Tracker::blocks(*process) : nullptr;
    const heap::BlockPointer block = table != nullptr ? table->at(hit.address) : nullptr;
    if (!block || table->is_unmapped(hit.address) ||
        heap::Tracker::was_in_allocator(*process, hit.tid, hit.time_ns, hit.stack))
        return {};
    return record_of(*block);
}

}  // namespace trapline::watch
