#include "cli/commands.hpp"
#include "cli/options.hpp"
#include "cli/worker.hpp"

namespace trapline::cli {
namespace {

constexpr int status_found = 1;

constexpr std::string_view hunt_epilogue =
    R"(A hunt samples the accesses of a program that was not rebuilt for it, and reports at the end:
  races     two threads caught at the same bytes at once, at least one writing
  sharing   threads that fight over a cache line, for different bytes or for the same
  waste     stores that nothing reads or that change nothing, and loads of what was just loaded

Examples:
  trapline hunt races -- ./server
  trapline hunt races --fail --runs 10 --not-from 'stats_*' -- ./tests
  trapline hunt sharing -d 10s -p 4242
  trapline hunt waste -o waste.html -- ./app

Output goes to standard error when trapline starts the command, else to standard output.
Exit status: as for watch; with --fail, 1 for a finding where it would have been 0.
)";

}  // namespace

int hunt_command(CommandLine& line) {
    Target target;
    HuntOptions options;
    OutputOptions output{.every_format = true};
    SinkOptions detail;
    bool fails = false;
    line.usage("races|sharing|waste [OPTIONS] TARGET");
    line.heading("TARGET is `-- COMMAND [ARGS]`, to start a command, or");
    add_process_option(line, target);
    line.heading("How long and how hard");
    line.option("-d,--duration", "DURATION", "Stop after so long, such as 10s. The program runs on.",
                [&](const std::string& text) { options.duration = parse_duration(text); });
    line.option("--budget", "PERCENT",
                "Slow the program by no more than this. By default 5%, and a command by a second besides.",
                [&](const std::string& text) {
                    options.budget = parse_percent(text);
                    // A shorter run is reckoned as one second long.
                    options.allowance = std::chrono::duration_cast<std::chrono::nanoseconds>(
                        std::min(options.budget, 1.0) * std::chrono::seconds(1));
                });
    line.option("--runs", "N", "Run the command up to N times with the same input, and learn from each run.",
                [&](const std::string& text) { options.runs = parse_count(text); });
    line.heading("Which findings");
    add_stack_options(line, "those", "either stack", options.from, options.not_from);
    line.flag("--fail", "Exit with status 1 if there is one, other than true sharing or a doubtful one.",
              fails);
    add_output_options(line, output);
    line.flag("-g,--call-graph",
              "Show every finding and whole stacks, not only the ten largest of each kind.",
              detail.every_stack);
    line.epilogue(hunt_epilogue);
    line.parse();
    if (line.operands().size() != 1)
        throw line.misuse("name one thing to hunt: races, sharing or waste",
                          "for example: trapline hunt races -- ./server");
    const std::vector kinds{HuntKind::races, HuntKind::sharing, HuntKind::waste};
    const HuntKind kind = kinds[parse_choice(line.operands().front(), names_of(kinds))];
    finish_target(line, target);

    auto destinations = open_outputs(output, !target.command.empty());
    for (Destination& each : destinations) each.output.give_up_if(is_output_overdue, {});
    Fanout outputs(std::move(destinations), detail);
    const int status = run_hunt(target, kind, options, outputs);
    return status == 0 && fails && outputs.has_seen_defect() ? status_found : status;
}

}  // namespace trapline::cli
