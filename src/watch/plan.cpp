#include "watch/plan.hpp"

#include <fmt/format.h>

#include <numeric>

#include "arch/thread_state.hpp"
#include "base/text.hpp"
#include "capture/pages/plan.hpp"
#include "capture/pages/protection.hpp"
#include "resolve/value_tracker.hpp"
#include "trapline/error.hpp"

namespace trapline::watch {
namespace {

/// Writes trap for a watch of reads too, since they tell what is read.
std::vector<arch::Slot> slots_of(Range range, Access access) {
    return arch::slots_for(range, access == Access::read ? Access::read_write : access);
}

/// False if an instruction and data would share an address, which no trap could tell apart.
bool merge_slots(std::vector<arch::Slot>& slots, const WatchedRange& watched) {
    for (const arch::Slot& slot : watched.slots) {
        const auto same = std::ranges::find(slots, slot.range.begin, [](auto& s) { return s.range.begin; });
        if (same == slots.end()) {
            slots.push_back(slot);
        } else if ((same->access == Access::execute) != (slot.access == Access::execute)) {
            return false;
        } else {
            same->range.end = std::max(same->range.end, slot.range.end);
            if (same->access != slot.access) same->access = Access::read_write;
        }
    }
    return true;
}

/// Lower goes first. Page protection cannot serve execution, costs a read watch every access to its
/// page, and is no loss for what it must cover anyway.
int rank_for_registers(const WatchedRange& watched) {
    const auto needed = static_cast<int>(slots_of(watched.place.range, watched.access).size());
    if (watched.access == Access::execute) return 0;
    if (needed > static_cast<int>(arch::slot_count)) return 1;
    return (reads(watched.access) ? 10 : 20) + needed;
}

}  // namespace

Plan Plan::forked(Tid creator, Tid child) const {
    Plan copy(rules_);
    copy.last_id_ = last_id_;
    copy.samples_ = samples_;
    for (const auto& [id, watched] : ranges_) {
        if (watched->is_in_kernel()) {
            copy.enter(copy.ranges_[id] = watched);
            continue;
        }
        const auto twin = copy.ranges_[id] = std::make_shared<WatchedRange>(*watched);
        resolve::ValueTracker::inherit(*twin);
        if (twin->owner == creator && creator != Tid()) twin->owner = child;
        copy.enter(twin);
    }
    copy.changes_ = {};
    return copy;
}

WatchedRange& Plan::add(WatchedRange watched) {
    watched.id = ++last_id_;
    watched.slots = slots_of(watched.place.range, watched.access);
    const auto added = std::make_shared<WatchedRange>(std::move(watched));
    if (!try_registers(added)) overflow(added);
    return *(ranges_[added->id] = added);
}

std::vector<WatchedRange::Id> Plan::add_all(std::vector<WatchedRange> ranges) {
    std::vector<std::size_t> order(ranges.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::size_t i) { return rank_for_registers(ranges[i]); });
    std::vector<WatchedRange::Id> ids(ranges.size());
    for (const std::size_t i : order) ids[i] = add(std::move(ranges[i])).id;
    return ids;
}

void Plan::remove(WatchedRange::Id id) {
    if (const auto node = ranges_.extract(id)) leave(*node.mapped());
}

WatchedRange* Plan::find(WatchedRange::Id id) const {
    const auto found = ranges_.find(id);
    return found == ranges_.end() ? nullptr : found->second.get();
}

std::vector<arch::Slot> Plan::slots(Tid thread, WatchedRange::Role role) const {
    std::vector<arch::Slot> merged;
    covered_.for_each_in_registers(thread, [&](const auto& watched) {
        if (rules_.one_owner || watched->role == role) merge_slots(merged, *watched);
    });
    return merged;
}

bool Plan::fits(Tid thread, const WatchedRange* candidate) const {
    const auto count = [&](WatchedRange::Role role) {
        auto merged = slots(thread, role);
        const bool joins = candidate != nullptr && (rules_.one_owner || candidate->role == role);
        return !joins || merge_slots(merged, *candidate) ? arch::slots_taken(merged) : arch::slot_count + 1;
    };
    if (rules_.one_owner) return count(WatchedRange::Role::data) <= arch::usable_slots();
    return std::max(count(WatchedRange::Role::data), most_for_data_) +
               std::max(count(WatchedRange::Role::pointer), most_for_pointers_) <=
           arch::usable_slots();
}

bool Plan::fits_everywhere(const WatchedRange& candidate) const {
    return fits(Tid(), &candidate) && std::ranges::all_of(covered_.in_one_thread(), [&](const auto& entry) {
               return fits(entry.first, &candidate);
           });
}

bool Plan::try_registers(const std::shared_ptr<WatchedRange>& watched) {
    if (watched->slots.size() > arch::slot_count) return false;
    // Its accesses fault anyway, so a register would only add a trap.
    if (watched->access != Access::execute &&
        !covered_.on_pages(capture::pages_of(watched->place.range)).empty())
        return false;
    if (!watched->owner_only && !fits_everywhere(*watched)) {
        if (watched->owner == Tid()) return false;
        confine_locals();
        if (!fits(watched->owner, watched.get())) return false;
        watched->owner_only = changes_.left_out_threads = true;
    }
    if (watched->owner_only && !fits(watched->owner, watched.get())) return false;
    watched->cover = Cover::registers;
    resolve::ValueTracker::track(*watched,
                                 watched->access == Access::execute ? Range{} : watched->place.range);
    enter(watched);
    return true;
}

void Plan::confine_locals() {
    for (const auto& watched : covered_.in_registers()) {
        if (watched->owner == Tid() || watched->owner_only) continue;
        leave(*watched);
        watched->owner_only = true;
        enter(watched);
        changes_.left_out_threads |= covered_.in_one_thread().size() > 1;
    }
}

void Plan::overflow(const std::shared_ptr<WatchedRange>& watched) {
    const Range range = watched->place.range;
    const std::string name = printable(watched->place.path);
    if (watched->access == Access::execute || !arch::is_user_range(range))
        throw Error(Error::Kind::exhausted,
                    fmt::format("too few debug registers for '{}': there are {}, of {} bytes each, and only "
                                "they can watch code or the kernel's memory",
                                name, arch::usable_slots(), arch::slot_width),
                    "watch fewer places at a time");
    if (range.size() > capture::PageProtection::largest_range)
        throw Error(Error::Kind::usage,
                    fmt::format("'{}' has {} bytes, and a watch can have {} GiB at most", name, range.size(),
                                capture::PageProtection::largest_range >> 30),
                    "watch a part of it, with /LEN or a slice");
    watched->slots.clear();
    const bool is_pointer = watched->role == WatchedRange::Role::pointer;
    watched->cover = rules_.sample && !is_pointer ? Cover::sampled : Cover::pages;
    // A fault comes before the write, so no reader can see the pointer before we do.
    if (is_pointer) watched->access = Access::write;
    enter(watched);

    for (const auto& other : covered_.in_registers()) {
        const bool is_sample = other->value.range() != other->place.range;
        if (other->cover != Cover::registers || other->access == Access::execute || is_sample) continue;
        const bool must_yield = watched->cover == Cover::pages
                                    ? capture::pages_of(range).overlaps(other->place.range)
                                    : other->role == WatchedRange::Role::data && samples_.empty() &&
                                          arch::slots_taken(slots(other->owner, WatchedRange::Role::data)) ==
                                              arch::usable_slots();
        if (!must_yield) continue;
        leave(*other);
        overflow(other);
    }
}

void Plan::enter(const std::shared_ptr<WatchedRange>& watched) {
    if (watched->cover == Cover::sampled) {
        sampled_.push_back(watched);
        return;
    }
    covered_.insert(watched);
    if (watched->cover == Cover::pages) {
        changes_.pages.push_back({watched->place.range, watched->access, true});
        return;
    }
    changes_.all_threads |= !watched->owner_only;
    if (watched->owner_only) changes_.threads.push_back(watched->owner);
    count_registers(*watched);
}

void Plan::count_registers(const WatchedRange& watched) {
    std::size_t& most = watched.role == WatchedRange::Role::data ? most_for_data_ : most_for_pointers_;
    most = std::max(most, arch::slots_taken(slots(watched.owner, watched.role)));
    if (watched.owner_only) return;
    for (const auto& [thread, ranges] : covered_.in_one_thread())
        most = std::max(most, arch::slots_taken(slots(thread, watched.role)));
}

bool Plan::set_one_owner(bool one_owner) {
    rules_.one_owner = one_owner;
    most_for_data_ = most_for_pointers_ = 0;
    for (const auto& watched : covered_.in_registers()) count_registers(*watched);
    return one_owner || most_for_data_ + most_for_pointers_ <= arch::usable_slots();
}

void Plan::leave(const WatchedRange& watched) {
    if (watched.cover == Cover::sampled) {
        std::erase_if(sampled_, [&](const auto& other) { return other.get() == &watched; });
        for (const WatchedRange::Id sample : std::exchange(samples_, {})) remove(sample);
        return;
    }
    if (watched.cover == Cover::pages)
        changes_.pages.push_back({watched.place.range, watched.access, false});
    else if (watched.owner_only)
        changes_.threads.push_back(watched.owner);
    else
        changes_.all_threads = true;
    covered_.erase(watched);
}

Plan::Coverage Plan::coverage() const {
    Coverage bytes;
    for (const auto& [id, watched] : ranges_) {
        if (watched->role != WatchedRange::Role::data) continue;
        if (std::ranges::count(samples_, id) != 0) {
            for (const arch::Slot& slot : watched->slots) bytes.covered += slot.range.size();
            continue;
        }
        bytes.wanted += watched->place.range.size();
        if (watched->cover != Cover::sampled) bytes.covered += watched->place.range.size();
    }
    return bytes;
}

void Plan::rotate(std::mt19937_64 random) {
    for (const WatchedRange::Id sample : std::exchange(samples_, {})) remove(sample);
    const auto first_word = [](const WatchedRange& watched) {
        return watched.place.range.begin / arch::slot_width;
    };
    const auto words_in = [&](const WatchedRange& watched) {
        return (watched.place.range.end - 1) / arch::slot_width - first_word(watched) + 1;
    };
    std::uint64_t words = 0;
    for (const auto& watched : sampled_) words += words_in(*watched);
    if (words == 0) return;

    // Evenly spaced from a random start: each word is as likely as any other, and none comes twice.
    const std::uint64_t picks = std::min<std::uint64_t>(
        words, arch::usable_slots() - arch::slots_taken(slots(Tid(), WatchedRange::Role::data)));
    const std::uint64_t start = random() % words;
    for (std::uint64_t pick = 0; pick < picks; ++pick) {
        std::uint64_t word = (start + pick * words / picks) % words;
        auto whole = sampled_.begin();
        for (; word >= words_in(**whole); ++whole) word -= words_in(**whole);
        const Address address = (first_word(**whole) + word) * arch::slot_width;

        const auto sample = std::make_shared<WatchedRange>(**whole);
        sample->id = ++last_id_;
        sample->cover = Cover::registers;
        resolve::ValueTracker::track(*sample,
                                     sample->place.range & Range{address, address + arch::slot_width});
        sample->slots = slots_of(sample->value.range(), sample->access);
        if (!(sample->owner_only ? fits(sample->owner, sample.get()) : fits_everywhere(*sample))) continue;
        enter(ranges_[sample->id] = sample);
        samples_.push_back(sample->id);
    }
}

}  // namespace trapline::watch
