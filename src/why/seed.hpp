// From a symptom to the values that are to be followed.
#pragma once

#include "why/evidence.hpp"
#include "why/symptom.hpp"

namespace trapline::why {

/// A value that is yet to be followed backwards.
struct Lead {
    arch::Location location;
    Position position;
    Use use = Use::pointer;
};

struct Seed {
    std::string text;         ///< What went wrong, in a sentence.
    std::vector<Lead> leads;  ///< The likeliest first.

    /// The step that the symptom comes down to. It is the origin if there is nothing to follow.
    std::optional<Position> at;
    std::string why_no_leads;
    /// That step's own access, if that has broken a rule.
    std::optional<Judgement> judgement;
    Range bytes;
};

/// "a null pointer was read through", as far as the symptom alone tells.
std::string describe_symptom(const Symptom& symptom);

class Seeder {
public:
    Seeder(const Symptom& symptom, Timeline& timeline, Windows& windows, Slicer& slicer,
           Evidence& evidence) noexcept
        : symptom_(symptom),
          program_(*symptom.program),
          timeline_(timeline),
          windows_(windows),
          slicer_(slicer),
          evidence_(evidence) {}

    Seed seed() &&;

private:
    void check_freed_pointer(const Position& inside);
    void seed_abort(const Position& end);
    void seed_branch(const Position& before, Use use);
    void seed_jump(const Position& end);
    void seed_access(const Position& end);
    bool seed_routine(const Position& end, Address fault, bool is_write);
    bool is_wild(Address address) const { return program_.mapping_at(address) == nullptr; }
    bool never_returns(Address pc);

    const Symptom& symptom_;
    Program& program_;
    Timeline& timeline_;
    Windows& windows_;
    Slicer& slicer_;
    Evidence& evidence_;
    Seed seed_;
};

}  // namespace trapline::why
