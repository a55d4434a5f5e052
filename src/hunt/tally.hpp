// What the samples have shown so far, in bounded memory.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "hunt/sampled_access.hpp"
#include "trapline/records.hpp"

namespace trapline::hunt {

/// The cache line that holds `address`.
Range line_at(Address address) noexcept;

/// An instruction, in whichever process; in the C library, also the place that has called it.
struct CodeSite {
    const debuginfo::Module* module = nullptr;
    Address address = 0;
    Address caller = 0;

    auto operator<=>(const CodeSite&) const = default;
};

CodeSite site_of(const Program& program, Address code);
CodeSite site_of(const SampledAccess& sampled);

/// One sample that showed a finding, with what it takes to describe it after the program has gone.
struct Example {
    SampledAccess first;
    SampledAccess second;
    std::array<std::string, 2> thread_names;
    /// The program's global words that pointed to the memory, or a little before it: where, and to what.
    std::map<Address, Address> pointers;
    bool in_shared_mapping = false;
    Range mapping;  ///< That holds the memory, unless a module does.
    /// The values in its registers, stack and `pointers` that begin a block of `malloc` which ends before the
    /// memory.
    std::set<Address> other_blocks;
};

/// The samples of one kind between two instructions.
struct Evidence {
    Finding::Kind kind = Finding::Kind::race;
    std::uint64_t count = 0;
    std::uint64_t refuted = 0;
    double share = 0;
    std::optional<Example> example;  ///< From the sample that made it frequent enough to report.
};

/// A thread's use of some bytes of a cache line.
struct Use {
    Range range;
    Tid tid;
    bool writes = false;

    // From the first such access.
    std::string thread_name;
    Program program;
    std::vector<debuginfo::RawFrame> frames;  ///< The innermost few.

    bool operator<(const Use& other) const noexcept {
        return std::tie(range, tid, writes) < std::tie(other.range, other.tid, other.writes);
    }
};

Use use_of(const SampledAccess& sampled, std::string thread_name);

class Tally {
public:
    /// Counts an access at `site` that could prove to be a finding of that kind.
    void open(Finding::Kind kind, const CodeSite& site, double weight);
    /// `sample` and `second` are a finding of that kind; with null, `sample` is none. A sample that is never
    /// settled is taken to be like the others from its instruction.
    void settle(Finding::Kind kind, const SampledAccess& sample, const SampledAccess* second);
    /// The two accesses looked like a finding of that kind, and proved not to be.
    void refute(Finding::Kind kind, const SampledAccess& sample, const SampledAccess& second);

    /// A store has been compared with what it overwrote. That shows a silent store with no earlier store to
    /// pair it with.
    void compare_store(const SampledAccess& store, bool is_silent);

    /// `pid` is the process whose addresses `sampled` has.
    void note_use(Pid pid, const SampledAccess& sampled);
    std::set<Use> uses_near(const SampledAccess& sampled) const;

    /// The pairs that were seen often enough to have an example, with their shares worked out.
    std::vector<const Evidence*> evidence();

private:
    struct Weights {
        double opened = 0;
        double settled = 0;
        double compared = 0;
    };

    struct Pair {
        Evidence evidence;
        double weight = 0;
    };

    /// A store that was compared has no `second`.
    Pair& pair_of(Finding::Kind kind, const CodeSite& first, const CodeSite& second);
    void count(Pair& pair, const SampledAccess& sample, const SampledAccess& second);

    std::map<Finding::Kind, double> totals_;
    std::map<std::pair<Finding::Kind, CodeSite>, Weights> sites_;
    std::map<std::tuple<Finding::Kind, CodeSite, CodeSite>, Pair> pairs_;
    std::size_t examples_ = 0;
    std::map<std::pair<Pid, Address>, std::set<Use>> uses_;
};

}  // namespace trapline::hunt
