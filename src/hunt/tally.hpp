// What the samples have shown so far, in bounded memory.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <set>

#include "hunt/touch.hpp"
#include "trapline/records.hpp"

namespace trapline::hunt {

/// The cache line that holds `address`.
Range line_at(Address address) noexcept;

/// An instruction, in whichever process; in the C library, also the place that has called it.
struct Spot {
    const debuginfo::Module* module = nullptr;
    Address address = 0;
    Address caller = 0;

    auto operator<=>(const Spot&) const = default;
};

Spot spot_of(const Program& program, Address code);
Spot spot_of(const Touch& touch);

/// One sample that showed a finding, with what it takes to describe it after the program has gone.
struct Witness {
    Touch first;
    Touch second;
    std::array<std::string, 2> thread_names;
    /// The program's global words that pointed to the memory, or a little before it: where, and to what.
    std::map<Address, Address> pointers;
    bool in_shared_mapping = false;
};

/// The samples of one kind between two instructions.
struct Evidence {
    Finding::Kind kind = Finding::Kind::race;
    std::uint64_t count = 0;
    std::uint64_t refuted = 0;
    double share = 0;
    std::optional<Witness> witness;  ///< From the sample that made it frequent enough to report.
};

/// A thread's use of some bytes of a cache line.
struct Use {
    Range range;
    Tid tid;
    bool writes = false;

    auto operator<=>(const Use&) const = default;
};

class Tally {
public:
    /// An access there has been met, which could turn out to be of that kind.
    void open(Finding::Kind kind, const Spot& spot, double weight);
    /// A sample has, together with `second`; or, given null, it has not. A sample that is never settled is
    /// taken to be like the others from its instruction.
    void settle(Finding::Kind kind, const Touch& sample, const Touch* second);
    /// The two looked like that kind, and were not.
    void refute(Finding::Kind kind, const Touch& sample, const Touch& second);

    void note_use(const Touch& touch);
    std::set<Use> uses_near(const Touch& touch) const;

    /// All that has a witness, with its share worked out.
    std::vector<const Evidence*> evidence();

private:
    struct Weights {
        double opened = 0;
        double settled = 0;
    };

    struct Pair {
        Evidence evidence;
        double weight = 0;
    };

    Pair& pair_of(Finding::Kind kind, const Touch& first, const Touch& second);

    std::map<Finding::Kind, double> totals_;
    std::map<std::pair<Finding::Kind, Spot>, Weights> spots_;
    std::map<std::tuple<Finding::Kind, Spot, Spot>, Pair> pairs_;
    std::size_t witnesses_ = 0;
    std::map<std::pair<Pid, Address>, std::set<Use>> uses_;
};

}  // namespace trapline::hunt
