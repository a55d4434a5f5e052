// What the search for races knows of each instruction, over all runs.
#pragma once

#include <map>
#include <set>

#include "hunt/tally.hpp"

namespace trapline::hunt {

/// One execution of an instruction.
struct Visit {
    CodeSite site;
    std::uint32_t number = 0;  ///< Among its thread's visits there, from 1; 0 if they were not counted.
};

class History {
public:
    /// A thread has been held there.
    void note_hold(const CodeSite& site);
    /// Another thread has touched the memory of that visit, and one of the two wrote.
    void note_sharing(const Visit& visit);

    bool was_tried(const CodeSite& site) const { return tried_.contains(site); }
    bool has_sharing() const noexcept { return !shared_.empty(); }
    /// The numbers of the visits that touched shared memory; null if the instruction never has.
    const std::set<std::uint32_t>* shared_visits(const CodeSite& site) const;

    Coverage coverage() const;

private:
    std::set<CodeSite> tried_;
    std::map<CodeSite, std::set<std::uint32_t>> shared_;
};

}  // namespace trapline::hunt
