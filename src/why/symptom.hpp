// Running the command to its symptom.
#pragma once

#include "expr/evaluate.hpp"
#include "stacks/stack_service.hpp"
#include "trapline/explainer.hpp"
#include "why/program.hpp"
#include "why/rerun.hpp"

namespace trapline::why {

/// A value that is wrong at some place in the code.
struct WrongValue {
    /// Nothing if no expression is given. Throws `Error` of kind `usage`.
    static std::optional<WrongValue> of(const ExplainOptions& options);

    expr::Expression value;
    expr::CodePlace at;
    std::optional<expr::Expression> condition;
};

struct Symptom {
    Subject subject;
    Moment moment;
    Stack stack;

    std::optional<Crash> crash;
    int signal = 0;
    std::string message;   ///< The C library's, for an abort.
    std::string bad_word;  ///< In the first run: see `describe_bad_word`.

    /// For a wrong value: where it is, and "total is 105".
    std::optional<arch::Location> location;
    std::string wrong_value;

    std::shared_ptr<Program> program;

    /// Is it the same signal or the same value, at the same place? The addresses may differ.
    bool resembles(const Symptom& other) const;
};

/// Finds the first fault or abort of which a process dies, or in whose handler it ends; or else the wrong
/// value.
class SymptomFinder {
public:
    SymptomFinder(Command& command, stacks::StackService& stacks, const std::optional<WrongValue>& wanted,
                  std::span<const heap::Pool> pools)
        : command_(command), stacks_(stacks), wanted_(wanted), pools_(pools) {}

    /// For a run that stands at its exec. Throws `Error` for a name that the program will never have.
    void begin(Execution& run);
    /// Runs to the symptom or, with `to_the_end`, until the command has ended.
    std::optional<Symptom> find(Execution& run, bool to_the_end);

    /// Why nothing was found; or empty.
    std::string doubt() const;

private:
    /// Where the wrong value is looked for in one program.
    struct Breakpoints;

    void on_stop(Execution& run, const trace::Stop& stop);
    void on_signal(control::Process& process, const Execution::Member& member, const trace::Stop& stop);
    void on_ending(control::Process& process, const trace::Stop& stop);
    void on_breakpoint(control::Process& process, const Execution::Member& member, const trace::Stop& stop);
    void await_libraries(control::Process& process);
    void look_up(control::Process& process);
    Symptom symptom_at(control::Process& process, const Execution::Member& member,
                       const arch::Registers& registers, const Event& event);

    Command& command_;
    stacks::StackService& stacks_;
    const std::optional<WrongValue>& wanted_;
    std::span<const heap::Pool> pools_;

    std::map<Tid, Symptom> suspects_;  ///< Signals that the thread may yet survive.
    std::map<std::pair<Tid, Event>, std::uint64_t> counts_;
    std::optional<Symptom> found_;
    std::optional<Error> lookup_failure_;
    bool has_reached_entry_ = false;
    bool has_own_dwarf_ = false;  ///< The program that has last reached its entry.
    bool has_looked_up_ = false;
    bool had_unknown_condition_ = false;
};

}  // namespace trapline::why
