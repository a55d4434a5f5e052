#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/fanout.hpp"
#include "cli/options.hpp"
#include "cli/progress.hpp"

namespace trapline::cli {
namespace {

constexpr std::string_view report_epilogue =
    R"(FILE is a recording, as made by `trapline watch -o FILE.jsonl` or `.jsonl.zst`; - is standard input.
--if sees old, new, pid, tid, cpu, and the registers and --show values that were recorded.

Examples:
  trapline report run.jsonl.zst
  trapline report run.jsonl.zst -o run.html
  trapline report run.jsonl --if 'new < old' --not-from 'libc.so.6::*' --by caller
  trapline report host-*.jsonl.zst --summary-only -o - -o fleet.pb.gz
)";

/// Would a progress line get in the way of a pager, or of output that streams to the terminal?
bool screen_is_busy(const std::vector<Destination>& destinations, const SinkOptions& detail) {
    struct stat status {};
    if (fstat(STDOUT_FILENO, &status) == 0 && S_ISFIFO(status.st_mode)) return true;
    return std::ranges::any_of(destinations, [&](const Destination& each) {
        return each.on_stderr && (each.format != Format::text || detail.every_stack);
    });
}

void deliver(Replay& replay, Fanout& outputs, bool shows_progress) {
    std::optional<ProgressLine> progress;
    if (shows_progress) progress.emplace("reading the recording");
    for (std::uint64_t count = 1; const Record* record = replay.next(); ++count) {
        if (progress && count % 1024 == 0) progress->set_share(replay.share_read().value_or(-1));
        std::unique_lock<std::mutex> hidden;
        if (progress && !std::holds_alternative<Hit>(*record)) hidden = progress->hide();
        outputs.write(*record);
        if (hidden) outputs.flush();
        outputs.check();
    }
}

}  // namespace

int report_command(CommandLine& line) {
    Selection selection;
    OutputOptions output{.every_format = true};
    SinkOptions asked;
    line.usage("FILE... [OPTIONS]");
    add_selection_options(line, selection);
    add_output_options(line, output);
    add_detail_options(line, asked);
    line.epilogue(report_epilogue);
    line.parse();
    std::vector<std::string> inputs = line.operands();
    if (const auto& rest = line.command()) inputs.insert(inputs.end(), rest->begin(), rest->end());
    if (inputs.empty()) throw line.misuse("no recording to read", "name one: trapline report run.jsonl");
    for (const std::string& input : inputs)
        for (const std::string& path : output.paths.empty() ? std::vector<std::string>{"-"} : output.paths)
            if (is_same_file(input == "-" ? "/dev/stdin" : input, path))
                throw line.misuse(input + " is both read and written", "write to another file");

    Replay replay(inputs, selection);
    SinkOptions detail = replay.sink_options();
    detail.summary_only |= asked.summary_only;
    detail.every_stack = asked.every_stack;
    detail.registers = asked.registers;

    survive_failed_writes(output);
    auto destinations = open_outputs(output, false);
    const bool shows_progress = !screen_is_busy(destinations, detail);
    Fanout outputs(std::move(destinations), detail);
    deliver(replay, outputs, shows_progress);
    return 0;
}

}  // namespace trapline::cli
