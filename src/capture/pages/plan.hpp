// Which protection each page of an address space has, and which it should have. Only bookkeeping.
#pragma once

#include <sys/mman.h>

#include <optional>
#include <span>
#include <vector>

#include "capture/pages/run_map.hpp"
#include "os/proc.hpp"

namespace trapline::capture {

constexpr Range all_memory{0, ~Address{0xffff}};

constexpr Range range_of_byte(Address address) noexcept {
    return {address, address + 1};
}

/// The pages that `range` lies on.
Range pages_of(Range range) noexcept;

/// How a page is mapped.
struct PageState {
    static constexpr int unknown = -1;

    bool mapped = false;
    bool shared = false;
    int own = PROT_NONE;      ///< The protection that the program gave it.
    int applied = PROT_NONE;  ///< The protection that is in effect, or `unknown`.
    bool keyed = false;       ///< `applied` comes from a key or a userfaultfd; the mapping has `own`.
    bool split = false;       ///< We have changed its protection before, and so split its mapping.

    bool is_restricted() const noexcept { return applied != own; }
    bool operator==(const PageState&) const = default;
};

/// What we want of a page.
struct PageDemand {
    int write_covers = 0;
    int read_covers = 0;    ///< These keep writes out too, as the processor has no page for writing only.
    int openings = 0;       ///< While there are any, it has the program's own protection.
    bool left_out = false;  ///< It has that protection for good.

    bool is_covered() const noexcept { return write_covers + read_covers > 0; }
    bool operator==(const PageDemand&) const = default;
};

/// Every range is rounded out to pages. A page is "under review" until `take_changes` has compared its state
/// with its demand.
class PagePlan {
public:
    using Layout = RunMap<PageState>;

    struct Change {
        Range range;
        int protection = PROT_NONE;
        /// If a key is to bring `protection` about: the program's own, which the pages keep.
        std::optional<int> keyed_over;
        bool first_split = false;  ///< It is the first to take writing away from this private memory.
    };

    /// Adds a cover, or with -1 takes one away. That leaves the pages as they are, until `review`.
    void cover(Range range, Access access, int count);
    /// Likewise for an opening, which lifts our protection while it lasts. The pages come under review.
    void open(Range range, int count);
    /// An opening that never ends, and that a forked child does not inherit.
    void leave_out(Range range);
    void review(Range range) { to_review_.push_back(pages_of(range)); }
    bool needs_review() const noexcept { return !to_review_.empty(); }
    /// Whether to restrict pages by keys or a userfaultfd from now on. Every page comes under review.
    void use_keys(bool in_use);
    /// From now on every page should have its own protection, whatever covers it.
    void give_up();
    bool has_given_up() const noexcept { return given_up_; }

    /// What must be done to the pages under review. Call `applied` for each that has been.
    std::vector<Change> take_changes();
    void applied(const Change& change);
    /// The `mprotect` may have changed some pages, so all of them come under review again.
    void failed(const Change& change);

    /// A userfaultfd may have begun or ceased to protect those pages, so they come under review.
    void doubt(Range range);

    /// The program has mapped or unmapped `range`.
    void replace(Range range, const PageState& state);
    /// The program has given it that protection.
    void protect(Range range, int protection);
    /// Takes over what /proc/PID/maps says, except for the protections that are ours.
    void reconcile(std::span<const os::Mapping> mappings);
    /// The plan of a child that was forked when the pages were as in `layout`.
    PagePlan forked(Layout layout) const;

    const Layout& layout() const noexcept { return layout_; }
    const RunMap<PageDemand>& demands() const noexcept { return demands_; }

    /// Could we refuse that access to some of `range`, now or once every opening has ended?
    bool obstructs(Range range, Access access) const;
    /// Does the program's own protection allow that access to all of `range`?
    bool permits(Range range, Access access) const;
    bool is_mapped(Range range) const;
    /// Is some of it shared memory?
    bool is_shared(Range range) const;
    bool covers(Range range) const;
    std::vector<Range> covered_ranges() const;
    bool covers_reads(Range range) const;
    /// Is there nothing left to do for a cover of that access?
    bool enforces(Range range, Access access) const;
    bool has_ever_covered_reads() const noexcept { return ever_reads_; }

private:
    Layout layout_;
    RunMap<PageDemand> demands_;
    std::vector<Range> to_review_;
    bool uses_keys_ = false;
    bool given_up_ = false;
    bool ever_reads_ = false;
};

}  // namespace trapline::capture
