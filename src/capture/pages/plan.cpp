#include "capture/pages/plan.hpp"

#include <utility>

namespace trapline::capture {
namespace {

/// Code stays readable: to keep reads out of it would be to fault on each of its instructions.
int restricted_protection(int own, bool against_reads) {
    return against_reads && (own & PROT_EXEC) == 0 ? PROT_NONE : own & ~PROT_WRITE;
}

/// Any protection but PROT_NONE lets the processor read.
bool protection_allows(int protection, Access access) {
    return protection != PageState::unknown &&
           (writes(access) ? (protection & PROT_WRITE) != 0 : protection != PROT_NONE);
}

}  // namespace

Range pages_of(Range range) noexcept {
    const Address mask = os::page_size() - 1;
    if (range.empty()) return {};
    return {std::min(range.begin, all_memory.end) & ~mask,
            (std::min(range.end, all_memory.end) + mask) & ~mask};
}

void PagePlan::cover(Range range, Access access, int count) {
    ever_reads_ = ever_reads_ || reads(access);
    demands_.update(pages_of(range), [&](PageDemand& demand) {
        int& covers = reads(access) ? demand.read_covers : demand.write_covers;
        covers = std::max(0, covers + count);
    });
}

void PagePlan::open(Range range, int count) {
    demands_.update(pages_of(range), [&](PageDemand& demand) { demand.openings += count; });
    review(range);
}

void PagePlan::leave_out(Range range) {
    demands_.update(pages_of(range), [](PageDemand& demand) { demand.left_out = true; });
    review(range);
}

void PagePlan::use_keys(bool in_use) {
    uses_keys_ = in_use;
    review(all_memory);
}

void PagePlan::give_up() {
    given_up_ = true;
    review(all_memory);
}

std::vector<PagePlan::Change> PagePlan::take_changes() {
    std::vector<Change> changes;
    const auto consider = [&](Range part, const PageState& state, const PageDemand& demand) {
        const bool restricts = demand.is_covered() && demand.openings == 0 && !demand.left_out && !given_up_;
        const int wanted = restricts ? restricted_protection(state.own, demand.read_covers > 0) : state.own;
        const bool keyed = uses_keys_ && wanted != state.own;
        if (!state.mapped || (wanted == state.applied && keyed == state.keyed)) return;
        const auto keyed_over = keyed ? std::optional(state.own) : std::nullopt;
        const bool first_split = restricts && !state.shared && !state.split && (state.own & PROT_WRITE) != 0;
        if (!changes.empty() && changes.back().range.end == part.begin &&
            changes.back().protection == wanted && changes.back().keyed_over == keyed_over &&
            changes.back().first_split == first_split)
            changes.back().range.end = part.end;
        else
            changes.push_back({part, wanted, keyed_over, first_split});
    };
    std::ranges::sort(to_review_);
    Address done = 0;
    for (const Range range : std::exchange(to_review_, {})) {
        demands_.each({std::max(done, range.begin), range.end}, [&](Range run, const PageDemand& demand) {
            layout_.each(run, [&](Range part, const PageState& state) { consider(part, state, demand); });
        });
        done = std::max(done, range.end);
    }
    return changes;
}

void PagePlan::applied(const Change& change) {
    layout_.update(change.range, [&](PageState& state) {
        state.applied = change.protection;
        state.keyed = change.keyed_over.has_value();
        state.split = state.split || change.first_split;
    });
}

void PagePlan::failed(const Change& change) {
    layout_.update(change.range, [&](PageState& state) {
        state.applied = PageState::unknown;
        state.keyed = state.keyed || change.keyed_over;
    });
    review(change.range);
}

void PagePlan::doubt(Range range) {
    layout_.update(pages_of(range), [](PageState& state) {
        if (!state.mapped) return;
        state.applied = PageState::unknown;
        state.keyed = true;
    });
    review(range);
}

void PagePlan::replace(Range range, const PageState& state) {
    layout_.update(pages_of(range), [&](PageState& old) { old = state; });
    if (state.mapped && covers(range)) review(range);
}

void PagePlan::protect(Range range, int protection) {
    layout_.update(pages_of(range), [&](PageState& state) {
        // If we changed it while the call was under way, either of us may have come last.
        state.applied = state.is_restricted() ? PageState::unknown : protection;
        state.own = protection;
        state.mapped = true;
    });
    if (obstructs(range, Access::read_write) || covers(range)) review(range);
}

void PagePlan::reconcile(std::span<const os::Mapping> mappings) {
    if (mappings.empty()) return;
    Address done = 0;
    for (const os::Mapping& mapping : mappings) {
        if (mapping.range.end > all_memory.end) break;
        layout_.update({done, mapping.range.begin}, [](PageState& state) { state = {}; });
        // A stack grows with the protection of its lowest page, even if that is ours.
        if (const Range grown = layout_.run_at(mapping.range.begin) & mapping.range;
            mapping.inode == 0 && !layout_.at(grown.begin).mapped && grown != mapping.range) {
            const PageState lowest = layout_.at(grown.end);
            layout_.update(grown, [&](PageState& state) { state = lowest; });
            review(grown);
        }
        layout_.update(mapping.range, [&](PageState& state) {
            // The kernel's list does not show keys.
            if (state.keyed) {
                if (state.applied == PageState::unknown || state.own == mapping.protection) return;
                state.own = mapping.protection;
                state.applied = PageState::unknown;
                return;
            }
            const bool is_ours = state.is_restricted() &&
                                 (state.applied == mapping.protection || state.applied == PageState::unknown);
            state = {true,  mapping.shared, is_ours ? state.own : mapping.protection, mapping.protection,
                     false, state.split};
        });
        done = mapping.range.end;
    }
    layout_.update({done, all_memory.end}, [](PageState& state) { state = {}; });
    for (const Range run : covered_ranges()) review(run);
}

PagePlan PagePlan::forked(Layout layout) const {
    PagePlan child;
    child.layout_ = std::move(layout);
    child.demands_ = demands_;
    child.demands_.update(all_memory, [](PageDemand& demand) {
        demand = {demand.write_covers, demand.read_covers};
    });
    child.given_up_ = given_up_;
    child.ever_reads_ = ever_reads_;
    child.review(all_memory);
    return child;
}

bool PagePlan::obstructs(Range range, Access access) const {
    if (!given_up_ && (writes(access) ? covers(range) : covers_reads(range))) return true;
    return layout_.any(pages_of(range), [&](const PageState& state) {
        return state.is_restricted() && !protection_allows(state.applied, access);
    });
}

bool PagePlan::permits(Range range, Access access) const {
    return !layout_.any(pages_of(range),
                        [&](const PageState& state) { return !protection_allows(state.own, access); });
}

bool PagePlan::is_mapped(Range range) const {
    return !layout_.any(range, [](const PageState& state) { return !state.mapped; });
}

bool PagePlan::is_shared(Range range) const {
    return layout_.any(range, [](const PageState& state) { return state.shared; });
}

bool PagePlan::covers(Range range) const {
    return demands_.any(pages_of(range), [](const PageDemand& demand) { return demand.is_covered(); });
}

std::vector<Range> PagePlan::covered_ranges() const {
    std::vector<Range> ranges;
    demands_.each(all_memory, [&](Range run, const PageDemand& demand) {
        if (demand.is_covered()) ranges.push_back(run);
    });
    return ranges;
}

bool PagePlan::covers_reads(Range range) const {
    return demands_.any(pages_of(range), [](const PageDemand& demand) { return demand.read_covers > 0; });
}

bool PagePlan::enforces(Range range, Access access) const {
    return !layout_.any(pages_of(range), [&](const PageState& state) {
        return !state.mapped || state.applied == PageState::unknown ||
               protection_allows(state.applied, reads(access) ? Access::read : Access::write);
    });
}

}  // namespace trapline::capture
