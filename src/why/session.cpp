#include "why/session.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>

#include "os/clock.hpp"
#include "report/wording.hpp"

namespace trapline::why {

Request::Request(std::vector<std::string> words, ExplainOptions given)
    : command(std::move(words)),
      options(std::move(given)),
      wrong_value(WrongValue::of(options)),
      pools(heap::parse_pools(options.allocators)) {
    if (command.empty())
        throw Error(Error::Kind::usage, "there is no command to run", "end with `-- COMMAND ARGS`");
    if (options.duration && options.duration->count() <= 0)
        throw Error(Error::Kind::usage, "a duration of 0 would find nothing", "give one such as 30s");
    if (!arch::knows_dataflow(arch::Abi::native))
        throw Error(Error::Kind::unsupported, "`why` works only on x86-64",
                    "give the address of the corrupted word to `trapline watch --last 20`");
}

Session::Session(const Request& request, run::RunLog& log, run::Controls& controls, SuspendedChild child)
    : request_(request), log_(log), command_(request.command, std::move(child), log, controls) {
    command_.before_each = request.options.before_each;
    command_.controller.modules().on_slow_work([&log](std::string_view what) { log.slow_work(what); });
}

std::optional<Symptom> Session::run_first() {
    Execution run(command_, Inputs::Role::first);
    SymptomFinder finder(command_, stacks_, request_.wrong_value, request_.pools);
    finder.begin(run);
    Start start = run::start_now({.command = request_.command});
    start.engine = "ptrace";
    start.sees_kernel = start.why = true;
    start.pids = {command_.first_pid};
    log_.start(std::move(start));
    log_.publish();

    const std::uint64_t began = os::now_ns();
    auto symptom = finder.find(run, true);
    constexpr std::uint64_t least_timeout_ns = 5000 * os::millisecond;
    command_.timeout_ns = least_timeout_ns + 3 * (os::now_ns() - began);
    exit_ = command_.controller.exit_status();
    // What the command has left running is the user's.
    run.release(run.processes(), false);
    const std::string doubt = finder.doubt();
    if (!symptom)
        explanation_.advice = !doubt.empty()         ? doubt
                              : request_.wrong_value ? "the program never had such a value there"
                                                     : "nothing crashed";
    return symptom;
}

std::optional<Symptom> Session::run_baseline(const Symptom& first) {
    log_.slow_work(fmt::format("repeating the symptom, after {}", report::counted(command_.runs, "run")));
    try {
        Execution run(command_, Inputs::Role::baseline);
        SymptomFinder finder(command_, stacks_, request_.wrong_value, request_.pools);
        finder.begin(run);
        auto symptom = finder.find(run, false);
        if (symptom && symptom->resembles(first)) return symptom;
        const auto exit = command_.controller.exit_status();
        other_ending_ = symptom ? "a rerun had another symptom: " + describe_symptom(*symptom) + " in " +
                                      report::describe_frame(symptom->stack.front(), {})
                                : "a rerun " + report::describe_exit(exit.value_or(ExitStatus())) +
                                      ", without the symptom";
    } catch (const Diverged&) {
        other_ending_ = "a rerun waited for something that never came";
        has_waited_ = true;
    }
    return {};
}

void Session::leave_stopped(Search& search) {
    command_.deadline_ns.reset();
    command_.outlives_search = true;
    const Pid pid = search.stop_at_culprit();
    log_.notice("stopped-at-hit", fmt::format("process {0} is stopped at the blamed write; attach with: gdb "
                                              "-p {0}; end it with: kill -KILL {0}",
                                              pid.value));
}

void Session::search(const Symptom& baseline, bool with_checkpoints) {
    Search search(command_, baseline, with_checkpoints);
    explanation_.verdict = Explanation::Verdict::gave_up;
    try {
        search.run();
    } catch (const Interrupted&) {
        if (search.tell(explanation_)) explanation_.verdict = Explanation::Verdict::found;
        throw;
    }
    const bool is_found = search.tell(explanation_);
    for (const std::string& pool : request_.options.allocators)
        if (!explanation_.watch_arguments.empty())
            explanation_.watch_arguments.insert(explanation_.watch_arguments.end(), {"--allocator", pool});
    if (!is_found) {
        explanation_.advice = "the value could not be followed further";
        return;
    }
    explanation_.verdict = Explanation::Verdict::found;
    try {
        if (request_.options.stop_at_cause) leave_stopped(search);
    } catch (const Diverged&) {
        log_.warn("reruns", "the run for --stop went another way, so nothing is stopped");
    }
}

void Session::explain(const Symptom& first) {
    constexpr unsigned most_layouts = 6;
    constexpr int most_searches = 3;
    Pins& pins = command_.recorded.pins;
    for (int searches = 0; searches < most_searches && pins.layout < most_layouts && !has_waited_;) {
        if (const auto baseline = run_baseline(first)) {
            try {
                return search(*baseline, ++searches < most_searches);
            } catch (const Diverged&) {
                other_ending_ = "reruns with the symptom took different ways to it";
            }
        } else if (pins.time_and_pids) {
            ++pins.layout;
        }
        pins.time_and_pids = true;
    }
    explanation_ = {.verdict = Explanation::Verdict::not_repeatable,
                    .symptom = describe_symptom(first),
                    .stack = first.stack};
    explanation_.advice =
        other_ending_ +
        (has_waited_ ? ". If the program needs a client, let the command be a script that starts both"
         : command_.recorded.has_threads()
             ? ". Its threads may race: try `trapline hunt races`"
             : ". If the program changes files that it reads, put them back with --before-each");
}

void Session::run() {
    try {
        const auto first = run_first();
        if (first) {
            explanation_ = {.verdict = Explanation::Verdict::gave_up,
                            .symptom = describe_symptom(*first),
                            .stack = first->stack};
            if (first->crash) log_.deliver(*first->crash);
        }
        if (first && !arch::knows_dataflow(arch::abi_of(first->moment.registers))) {
            explanation_.advice = "values are followed only in 64-bit programs";
        } else if (first) {
            log_.notice("reruns",
                        "running the command again, as often as needed and without its output; its side "
                        "effects are repeated");
            log_.publish();
            if (request_.options.duration)
                command_.deadline_ns = os::now_ns() + request_.options.duration->count();
            // Checkpoints outlive the processes that they were forked from.
            prctl(PR_SET_CHILD_SUBREAPER, 1);
            explain(*first);
        }
    } catch (const Interrupted&) {
        if (!log_.has_started()) throw Error(Error::Kind::system, "interrupted before the program began");
        if (explanation_.verdict != Explanation::Verdict::found) {
            explanation_.verdict = Explanation::Verdict::gave_up;
            explanation_.advice = command_.deadline_ns && os::now_ns() > *command_.deadline_ns
                                      ? "the time was up"
                                      : "the search was interrupted";
        }
    }
    log_.slow_work("");
    explanation_.runs = command_.runs;
    log_.finish({.exit = exit_, .time_ns = os::now_ns(), .explanation = explanation_});
}

}  // namespace trapline::why
