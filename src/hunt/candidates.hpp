// Choosing instructions for execute breakpoints, since a timer hardly ever stops a thread in code that runs
// seldom.
#pragma once

#include <deque>
#include <map>
#include <set>
#include <vector>

#include "hunt/code_reader.hpp"

namespace trapline::hunt {

/// The candidates are the instructions that access memory, in the functions that have been seen on a stack
/// and in the functions that those call. A suspect is a candidate whose memory another thread has touched.
class CandidateBreakpoints {
public:
    explicit CandidateBreakpoints(Program program) noexcept : program_(std::move(program)) {}

    const Program& program() const noexcept { return program_; }

    /// Takes note of the functions on a stack.
    void learn(const debuginfo::RawStack& unwound);

    /// Another thread has touched the memory of this instruction, so long after it.
    void suspect(Address instruction, std::uint64_t delay_ns);

    /// The suspects, or else the other candidates, that we have waited at least. At most one for each slot.
    std::vector<Address> choose(bool suspects, CodeReader& reader);

    /// Adds to the time that we have waited at the instruction.
    void charge(Address instruction, std::uint64_t time_ns);

    /// Null unless the instruction is a call, and not an access itself.
    const MemoryFunction* callee_of(Address instruction) const;

    /// How long to hold a thread there.
    std::uint64_t hold_ns(Address instruction) const;

private:
    struct Candidate {
        std::uint64_t waited_ns = 0;
        std::uint64_t delay_ns = 0;  ///< 0 unless it is a suspect.
        const MemoryFunction* callee = nullptr;
    };

    void add_function_at(Address address);

    Program program_;
    std::set<Address> functions_;
    std::deque<Range> unread_;
    std::map<Address, Candidate> candidates_;
};

}  // namespace trapline::hunt
