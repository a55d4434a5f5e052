#include <unistd.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/interrupts.hpp"
#include "cli/printer.hpp"
#include "cli/stat_options.hpp"
#include "cli/stat_table.hpp"
#include "trapline/measurement.hpp"

namespace trapline::cli {
namespace {

void print_table(const StatRequest& request, Printer& printer, const StatTable& table) {
    const auto text = [&](bool) {
        if (request.perf_json) return table.perf_json();
        return request.field_separator.empty() ? table.text() : table.perf_csv(request.field_separator);
    };
    printer.print(text, [&](JsonLines& lines) { table.write(lines); });
}

/// One run of the command, or the one count of a running target.
class StatRun {
public:
    StatRun(const StatRequest& request, Printer& printer)
        : request_(request), printer_(printer), counters_(request.target, request.groups) {
        if (!request.timer_command.empty()) timer_ = Measurement({.command = request.timer_command}, {});
        interrupts_.emplace(Interrupts::Observer{[this] { return running_command(); },
                                                 [this] { awaited().stop(); }, request.starts_command()});
    }

    /// Prints the intervals, if there are any. Returns the last of them, or the whole run.
    StatSample count() {
        if (request_.delay) {
            awaited().wait(*request_.delay - counters_.elapsed());
            take();
        }
        const auto start = taken_at_;
        const auto end = request_.duration.value_or(std::chrono::nanoseconds::max());
        const auto step = request_.interval.value_or(end);
        for (std::uint64_t intervals = 1;; ++intervals) {
            // Intervals end at multiples of their length, and skip those that a slow output has made them
            // miss.
            const auto due = std::min(end, ((taken_at_ - start) / step + 1) * step);
            const bool has_ended = awaited().wait(due - (counters_.elapsed() - start));
            StatSample sample = take();
            if (request_.verbose && intervals == 1) print_problems(sample);
            if (request_.interval)
                print_table(request_, printer_,
                            StatTable(request_.events, {sample}, (taken_at_ - start).count()));
            must_terminate_ = !has_ended && ((due == end && request_.terminates_command) ||
                                             intervals == request_.interval_count);
            if (has_ended || must_terminate_ || due == end) return sample;
        }
    }

    /// Closes the counters, waits for the command, and returns its status. After -d the command runs on, and
    /// the shell must not take the terminal back from it.
    int finish() {
        counters_.detach();
        if (const auto command = running_command(); command && must_terminate_) kill(command->value, SIGTERM);
        if (request_.starts_command()) awaited().wait();
        const ExitStatus exit = awaited().exit_status().value_or(interrupts_->status_without_command());
        return must_terminate_ && exit.signal == SIGTERM ? 0 : exit.shell_status();
    }

    bool was_interrupted() const noexcept { return interrupts_ && interrupts_->any(); }

private:
    /// The measurement whose end is the end of the run.
    Measurement& awaited() noexcept { return timer_ ? *timer_ : counters_; }
    std::optional<Pid> running_command() noexcept {
        return awaited().exit_status() ? std::nullopt : awaited().pid();
    }

    StatSample take() {
        const auto before = std::exchange(taken_at_, counters_.elapsed());
        return {counters_.take(), static_cast<std::uint64_t>((taken_at_ - before).count())};
    }

    /// The table gives the reasons itself.
    void print_problems(const StatSample& sample) const {
        if (request_.perf_json || !request_.field_separator.empty())
            print_to_stderr(StatTable(request_.events, {sample}).problems());
    }

    const StatRequest& request_;
    Printer& printer_;
    Measurement counters_;
    std::optional<Measurement> timer_;  ///< Runs `timer_command`, with no events.
    std::optional<Interrupts> interrupts_;
    std::chrono::nanoseconds taken_at_{};
    bool must_terminate_ = false;
};

}  // namespace

/// Returns the first status of the command that is not 0.
int stat_command(CommandLine& line) {
    const StatRequest request = parse_stat_request(line);
    prepare_signals();
    Printer printer(request.output, request.starts_command());
    std::vector<StatSample> samples;
    int status = 0;
    for (bool is_last = false; !is_last;) {
        if (request.syncs) sync();
        StatRun run(request, printer);
        samples.push_back(run.count());
        const bool is_complete = run.was_interrupted() || samples.size() >= request.repeats;
        is_last = is_complete && request.repeats != 0;
        if (is_complete && !request.interval)
            print_table(request, printer, StatTable(request.events, std::exchange(samples, {})));
        const int own_status = run.finish();
        if (status == 0) status = own_status;
        is_last |= run.was_interrupted() && samples.empty();
    }
    printer.close();
    return status;
}

}  // namespace trapline::cli
