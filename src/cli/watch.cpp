#include <algorithm>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/options.hpp"
#include "cli/worker.hpp"

namespace trapline::cli {
namespace {

constexpr std::string_view watch_epilogue =
    R"(SPEC is WHAT[/LEN][:ACCESS]. ACCESS is w (the default), r, rw or x. WHAT is
  an address              0x7ffd8c7dae28/8        libplugin.so+0x4010
  a variable or function  balance   deposit:x     shop::Store::opened   cache.c::size   errno
  a part of one           store.items[2].price    buffer[16..32]        server+0x40
  behind pointers         'config->limit'         '*cursor'
  a local                 parse::errors           'parse::$return_address'

Examples:
  trapline watch balance -- ./bank
  trapline watch 'config->limit' --changes -p 4242
  trapline watch stock --if 'new < 0' --stop -- ./shop
  trapline watch length --last 20 -- ./crashes
  trapline watch object.refs --by caller --summary-only -- ./leaks
  trapline watch '$return->on_data' --at conn_new:return --at-every -- ./server
  trapline watch 'session->state' --heap -- ./server
  trapline watch counter -o run.jsonl.zst -o run.html -- ./app

Output goes to standard error when trapline starts the command, else to standard output.
Exit status: the command's own; 0 after attaching; 2 for bad usage; 125 when trapline fails;
126 and 127 when the command cannot be run or found.
)";

void add_placement_options(CommandLine& line, WatchOptions& options) {
    line.heading("When to watch");
    line.option(
        "--at", "PLACE",
        "Evaluate the SPECs when FUNC, FUNC:return or FILE:LINE is first reached, and keep watching that "
        "memory. $return is the returned value.",
        options.at);
    line.option("--at-if", "EXPR", "Count only arrivals where this holds.", options.at_if);
    line.flag("--at-every", "Add a watch at every arrival.", options.at_every);
    line.option("--until", "FUNC[:return]",
                "Release a watch made by --at when FUNC takes, or returns, its pointer.", options.until);
    line.flag("--pending", "Wait for a name to appear in a library loaded later, or after an exec.",
              options.pending);
    line.option("-n,--count", "COUNT", "Stop watching after so many hits. The program runs on.",
                [&](const std::string& text) { options.max_hits = parse_count(text); });
    line.option("-d,--duration", "DURATION", "Stop watching after so long, such as 500ms or 10s.",
                [&](const std::string& text) { options.duration = parse_duration(text); });
    line.option("--budget", "PERCENT", "Slow the program by no more than this, by watching part of the time.",
                [&](const std::string& text) { options.budget = parse_percent(text); });

    line.heading("How to watch");
    line.flag("--heap",
              "Also report when the block that holds the watched bytes is allocated, freed or moved, and "
              "mark accesses to a freed one.",
              options.heap);
    line.option(
        "--allocator", "NEW,FREE",
        "The same for a pool of the program's own: NEW returns a block, and FREE takes it. Repeatable.",
        options.allocators);
    line.flag("--patch", "Rewrite the instructions that trap or stop most, so that they do neither.",
              options.patch);
    line.option("--patch-after", "COUNT", "Patch an instruction after so many traps.",
                [&](const std::string& text) { options.patch_after = parse_count(text); });
    line.flag("--stop", "At the first reported hit, leave the process stopped there, for gdb.",
              options.stop_at_hit);
    line.flag("--no-aslr", "Start the command without address randomisation.", options.no_aslr);
    add_choice<Engine>(line, "--engine", "ENGINE",
                       "auto (the default: the first that works here), bpf, perf or ptrace.",
                       {Engine::automatic, Engine::bpf, Engine::perf, Engine::ptrace}, options.engine);
}

}  // namespace

int watch_command(CommandLine& line) {
    Target target;
    WatchOptions options;
    OutputOptions output{.every_format = true};
    SinkOptions detail;
    line.usage("SPEC... [OPTIONS] TARGET");
    add_target_options(line, target);
    add_selection_options(line, options.selection);
    add_placement_options(line, options);
    add_output_options(line, output);
    line.option("--show", "EXPR", "Also record this value as it was at the hit. Repeatable.", options.show);
    add_detail_options(line, detail);
    line.epilogue(watch_epilogue);
    line.parse();
    if (line.operands().empty())
        throw line.misuse("nothing to watch",
                          "name a variable or an address: trapline watch balance -- ./bank");
    finish_target(line, target);

    auto destinations = open_outputs(output, !target.command.empty());
    for (Destination& each : destinations) each.output.give_up_if(is_output_overdue, {});
    const auto is_drawn_from_hits = [](const Destination& each) {
        return each.format != Format::text && each.format != Format::json;
    };
    const auto is_screen = [](const Destination& each) {
        return each.format == Format::text && each.output.columns() != 0;
    };
    options.registers = detail.registers;
    options.summary_only = detail.summary_only && std::ranges::none_of(destinations, is_drawn_from_hits);
    options.fold_repeats =
        !detail.every_stack && std::ranges::all_of(destinations, [](const Destination& each) {
            return each.format == Format::text;
        });
    options.progress =
        detail.summary_only && terminal_is_capable() && std::ranges::any_of(destinations, is_screen);
    detail.last_hits = options.selection.last.has_value();
    detail.by = options.selection.by.value_or(GroupBy::site);
    Fanout outputs(std::move(destinations), detail);
    return run_watch(target, line.operands(), options, outputs);
}

}  // namespace trapline::cli
