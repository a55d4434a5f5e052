// One `why` from start to summary, on one thread.
#pragma once

#include "why/search.hpp"

namespace trapline::why {

struct Request {
    /// Throws `Error` of kind `usage` or `unsupported`.
    Request(std::vector<std::string> words, ExplainOptions given);

    std::vector<std::string> command;
    ExplainOptions options;
    std::optional<WrongValue> wrong_value;
    std::vector<heap::Pool> pools;
};

/// The first run has the user's streams and random addresses. A "baseline" is a rerun with fixed addresses
/// that shows the same symptom. The search then reruns the baseline.
class Session {
public:
    Session(const Request& request, run::RunLog& log, run::Controls& controls, SuspendedChild child);

    /// Delivers all records. Throws `Error`.
    void run();

private:
    std::optional<Symptom> run_first();
    std::optional<Symptom> run_baseline(const Symptom& first);
    void explain(const Symptom& first);
    void search(const Symptom& baseline, bool with_checkpoints);
    void leave_stopped(Search& search);

    const Request& request_;
    run::RunLog& log_;
    Command command_;
    stacks::StackService stacks_;
    Explanation explanation_;
    std::optional<ExitStatus> exit_;
    std::string other_ending_;  ///< How the latest rerun that differed has ended.
    bool has_waited_ = false;   ///< That rerun ran out of time, as every other would.
};

}  // namespace trapline::why
