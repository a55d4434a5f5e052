// One step backwards: which instruction last wrote this register or this memory?
#pragma once

#include <map>
#include <set>

#include "why/window.hpp"

namespace trapline::why {

struct Definition {
    std::optional<Position> at;  ///< Before the instruction. Nothing if there is none, or if it `is_lost`.
    bool is_lost = false;        ///< There may be one, but it could not be found.
};

/// Instructions to pass over, by their ends: those that only update the value, as in a loop.
using Skipped = std::set<Address>;

/// The part of `wanted` that the step has written last; nothing if it leaves all of it alone.
std::optional<arch::Location> written_part(const Step& step, const arch::Location& wanted);

/// If the step has copied the first byte of `written`: where the bytes were before.
std::optional<arch::Location> copied_from(const Step& step, const arch::Location& written);

/// The events of a write to any of these bytes, of which there are eight at most.
std::vector<Event> writes_to(Range bytes);

/// An argument, at a call or at a function's first instruction.
arch::Location argument_location(std::size_t index);

class Slicer {
public:
    Slicer(Timeline& timeline, Windows& windows, Program& program) noexcept
        : timeline_(timeline), windows_(windows), program_(program) {}

    Definition definition(const arch::Location& location, const Position& before,
                          const Skipped& skipped = {});

    /// The same for memory. `goes_on` is told of each write before the window, latest first, and may end the
    /// search, which is then lost. Throws `TooFrequent`.
    Definition memory_definition(Range bytes, const Position& before, const Skipped& skipped,
                                 const Timeline::Filter& goes_on = {});

    /// For a call that is open at `inside`: the instruction that made it.
    std::optional<Position> call_site(const Position& inside, const Call& call);
    /// Likewise the first instruction of the function that holds `pc`, with which that call now goes on.
    std::optional<Position> entry(const Position& inside, const Call& call, Address pc);
    /// For a position in a function of a library: the latest that still has its arguments as they were given.
    std::optional<Position> arguments(const Position& inside, const Call& call, Address pc);

    /// The last conditional branch that the function of `before` has run.
    std::optional<Position> last_branch(Position before);

private:
    Definition register_definition(const arch::Location& location, Position before, const Skipped& skipped);
    std::optional<Position> skip_back(const arch::Location& location, const Position& from,
                                      const Skipped& skipped);
    std::optional<Position> last_arrival(const Position& inside, const Call& call, Address address);

    Timeline& timeline_;
    Windows& windows_;
    Program& program_;
    /// Several questions, such as where a value came from and which block it points to, take the same steps.
    std::map<std::tuple<std::shared_ptr<const Window>, std::size_t, arch::Location, Skipped>, Definition>
        known_;
};

}  // namespace trapline::why
