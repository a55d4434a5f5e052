// What the `Patcher` keeps about one process.
#pragma once

#include <deque>
#include <unordered_map>

#include "patch/patcher.hpp"

namespace trapline::patch {

struct Patcher::State final : control::ProcessData {
    /// How often an instruction has faulted, and since when.
    struct Faults {
        std::uint64_t count = 0;
        std::uint64_t since_ns = 0;
    };

    /// The last are in place unless they are undone. The others are kept while traps or forks of their time
    /// may be on their way. A child of vfork has its parent's.
    std::vector<std::shared_ptr<Patches>> patches;
    control::Change change;
    std::map<Address, control::Change> memory_calls;
    std::pair<Address, control::Change> loader;  ///< Where the dynamic linker tells of a change.

    std::unordered_map<Address, std::uint64_t> traps;  ///< By the address after the instruction.
    std::unordered_map<Address, std::uint64_t> stops;
    std::unordered_map<Address, Faults> faults;
    std::map<Job, Candidate> candidates;
    std::set<Job> refused;
    std::set<Address> faulted;     ///< Instructions that are not patched again.
    std::set<Address> keep_clear;  ///< Breakpoints come there at times, so no jump may borrow those bytes.

    /// The threads that have stopped at breakpoints since they were last resumed, with their registers there.
    std::vector<std::pair<Tid, arch::Registers>> arrivals;
    std::size_t arrivals_examined = 0;
    /// Unwatched parts of protected pages that have had faults, the latest last.
    std::deque<Range> neighbours;
    bool has_new_protection = false;

    unsigned setbacks = 0;  ///< Each doubles the traps that the first patch waits for.
    bool is_hopeless = false;
    bool is_outdated = false;
    bool has_open_calls = false;  ///< The last patches may have some that the owners do not know of.
    bool has_trapped_in_trampoline = false;  ///< Since the last survey.

    Patches* current() const noexcept {
        return patches.empty() || patches.back()->are_undone() ? nullptr : patches.back().get();
    }

    const arch::Trampoline* trampoline_at(Address address) const {
        for (auto each = patches.rbegin(); each != patches.rend(); ++each)
            if (const arch::Trampoline* found = (*each)->image().trampoline_at(address)) return found;
        return nullptr;
    }

    std::shared_ptr<ProcessData> forked(control::Process& /*child*/, Tid /*creator*/) const override {
        const auto copy = std::make_shared<State>();
        copy->patches = patches;
        copy->is_hopeless = is_hopeless;
        return copy;
    }
};

}  // namespace trapline::patch
