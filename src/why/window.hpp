// The last instructions that a thread ran before a moment, with their registers.
#pragma once

#include <map>
#include <memory>

#include "why/program.hpp"
#include "why/timeline.hpp"

namespace trapline::why {

/// One call of a function that has not returned yet.
struct Call {
    Address cfa = 0;         ///< 0 if unknown.
    Address returns_to = 0;  ///< 0 if unknown.
    std::shared_ptr<const Call> caller;
};

/// One of the calls that are open at a step.
struct OpenCall {
    const Call* call = nullptr;
    Address pc = 0;  ///< In the function that the call has got to.
};

/// Words of global variables, each with the pointer that it held.
using GlobalPointers = std::map<Address, Address>;

/// One instruction, and the state before it.
struct Step {
    arch::Registers registers;
    arch::Operation operation;  ///< Empty if there is no valid instruction there.
    std::shared_ptr<const Call> call;
    std::string loaded;       ///< The first bytes of `operation.load`.
    std::string overwritten;  ///< Likewise of `operation.store`, before the store.

    Address ip() const noexcept { return registers.ip(); }
    /// What a general register or the loaded memory holds, as a little-endian number.
    std::optional<std::uint64_t> value_of(const arch::Location& location) const;
    /// This function and its callers.
    std::vector<debuginfo::RawFrame> frames() const;
};

struct Window {
    Moment begin;
    /// The last is the instruction that the thread stands at when the window ends, and has not run.
    std::vector<Step> steps;
};

/// The state before one step of a window.
struct Position {
    std::shared_ptr<const Window> window;
    std::size_t index = 0;

    const Step& step() const noexcept { return window->steps[index]; }
    const Step* operator->() const noexcept { return &step(); }
    Moment moment() const { return window->begin.after(index); }
    Position at(std::size_t other) const { return {window, other}; }
};

/// Finds windows. A rerun must stop shortly before the moment to be stepped from there, so it is first told
/// to count its arrivals at a few "anchors": instructions that are likely to have run just before.
class Windows {
public:
    Windows(Timeline& timeline, Program& program) noexcept : timeline_(timeline), program_(program) {}

    /// The end of a window that ends at `moment`; nothing if none was found. `call` is the one that the
    /// thread is in at the moment's event, if that is known.
    std::optional<Position> ending_at(const Moment& moment, std::shared_ptr<const Call> call = nullptr);
    /// The same state as the window's first, as the end of the window before it.
    std::optional<Position> before(const Window& window);

    /// The end of a window that has only the event of `moment`, and its steps.
    Position only(const Moment& moment);

private:
    struct Trace {
        std::shared_ptr<Window> window;
        bool is_complete = false;
    };

    std::vector<Event> anchors_before(Address ip, const Call* call);
    std::optional<Position> search(Moment moment, std::vector<Event> anchors,
                                   std::shared_ptr<const Call> call);
    Trace trace(const Moment& begin, const Moment& end, std::size_t most_steps);
    Step record(Rerun& rerun, const ThreadKey& thread, const Step* previous,
                std::optional<arch::Operation>& operation);

    Timeline& timeline_;
    Program& program_;
    std::vector<std::pair<Moment, Position>> known_;
    std::vector<std::pair<Moment, Position>> bare_;  ///< Those of `only`.
};

}  // namespace trapline::why
