// From a symptom to the values that are to be followed.
#pragma once

#include "why/evidence.hpp"
#include "why/symptom.hpp"

namespace trapline::why {

/// A value that is yet to be followed backwards.
struct Operand {
    arch::Location location;
    Position position;
    Use use = Use::pointer;
};

struct StartingPoint {
    std::string text;               ///< What went wrong, in a sentence.
    std::vector<Operand> operands;  ///< The likeliest first.

    /// The step that the symptom comes down to. It is the origin if there is nothing to follow.
    std::optional<Position> at;
    std::string why_no_operands;
    /// That step's own access, if that has broken a rule.
    std::optional<Judgement> judgement;
    Range bytes;
};

/// "a null pointer was read through", as far as the symptom alone tells.
std::string describe_symptom(const Symptom& symptom);

class StartFinder {
public:
    StartFinder(const Symptom& symptom, Timeline& timeline, Windows& windows, Slicer& slicer,
                Evidence& evidence) noexcept
        : symptom_(symptom),
          program_(*symptom.program),
          timeline_(timeline),
          windows_(windows),
          slicer_(slicer),
          evidence_(evidence) {}

    StartingPoint find() &&;

private:
    bool check_freed_pointer(const Position& inside);
    void start_at_abort(const Position& end);
    void start_at_branch(const Position& before, Use use);
    void start_at_jump(const Position& end);
    void start_at_access(const Position& end);
    bool start_at_routine(const Position& end, Address fault, bool is_write);
    bool is_wild(Address address) const { return program_.mapping_at(address) == nullptr; }
    bool never_returns(Address pc);

    const Symptom& symptom_;
    Program& program_;
    Timeline& timeline_;
    Windows& windows_;
    Slicer& slicer_;
    Evidence& evidence_;
    StartingPoint start_;
};

}  // namespace trapline::why
