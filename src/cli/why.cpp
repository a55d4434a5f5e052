#include "cli/commands.hpp"
#include "cli/options.hpp"
#include "cli/worker.hpp"

namespace trapline::cli {
namespace {

constexpr std::string_view why_epilogue =
    R"(Without EXPR the symptom is a crash. With it, the symptom is EXPR's value at --at.

The command runs once as usual, and then again as often as needed, with the same input and without
its output. Those reruns repeat its side effects.

Examples:
  trapline why -- ./server test.conf
  trapline why 'order->total' --at print --at-if 'order->total != 100' -- ./shop
  trapline why --before-each 'cp clean.db test.db' -- ./migrate test.db

Output goes to standard error. Exit status: that of the first run; 2 for bad usage; 125 when
trapline fails; 126 and 127 when the command cannot be run or found.
)";

}  // namespace

int why_command(CommandLine& line) {
    ExplainOptions options;
    OutputOptions output{.every_format = true};
    SinkOptions detail;
    line.usage("[EXPR --at PLACE] [OPTIONS] -- COMMAND [ARGS]");
    line.heading("A wrong value");
    line.option("--at", "PLACE", "Where EXPR is wrong: FUNC, FUNC:return or FILE:LINE.", options.at);
    line.option("--at-if", "EXPR", "Take the first arrival where this holds.", options.at_if);
    line.heading("The search");
    line.option("-d,--duration", "DURATION", "Stop searching after so long, and report the chain so far.",
                [&](const std::string& text) { options.duration = parse_duration(text); });
    line.option("--before-each", "SHELL_COMMAND",
                "Run this before every rerun, to put files back as they were.", options.before_each);
    line.option("--allocator", "NEW,FREE",
                "Know a pool of the program's own: NEW returns a block, and FREE takes it. Repeatable.",
                options.allocators);
    line.flag("--stop", "Finish with one more run that is left stopped at the blamed write, for gdb.",
              options.stop_at_cause);
    add_output_options(line, output);
    line.flag("-g,--call-graph", "Show whole stacks, and the stack of every copy.", detail.every_stack);
    line.epilogue(why_epilogue);
    line.parse();
    if (!line.command() || line.command()->empty())
        throw line.misuse("there is no command to run", "for example: trapline why -- ./server test.conf");
    if (line.operands().size() > 1)
        throw line.misuse("name one wrong value at most", "put an expression in quotes");
    if (!line.operands().empty()) options.expression = line.operands().front();

    auto destinations = open_outputs(output, true);
    for (Destination& each : destinations) each.output.give_up_if(is_output_overdue, {});
    Fanout outputs(std::move(destinations), detail);
    return run_why(*line.command(), options, outputs);
}

}  // namespace trapline::cli
