#include "report/runs.hpp"

#include <fstream>

#include "os/descriptor.hpp"
#include "select/digest.hpp"

namespace trapline::testing {

Records run_of(const Records& records, const Selection& selection, const Start& start) {
    select::Digest digest(selection);
    Summary summary{.exit = ExitStatus(), .time_ns = start.time_ns + 2'000'000'000};
    Records run{start};
    run.reserve(records.size() + 2);
    for (const Record& record : records) {
        const auto* hit = std::get_if<Hit>(&record);
        if (hit != nullptr) digest.add(*hit);
        if (const auto* lost = std::get_if<Lost>(&record)) summary.lost += lost->count;
        if (hit == nullptr || !selection.last) run.push_back(record);
    }
    for (const Record& record : digest.take_last()) run.push_back(record);
    digest.summarize(summary);
    run.emplace_back(summary);
    return run;
}

Records bank_run() {
    Frame apply = frame_at("apply", 7);
    apply.inlined = true;
    apply.source = "\tbalance += delta;";
    const Stack deposit({apply, frame_at("deposit", 11), frame_at("main", 35)});
    const Stack wipe({{.function = "memset", .module = "/usr/lib/libc.so.6", .address = 0x7f00, .offset = 9},
                      frame_at("wipe", 19),
                      frame_at("main", 37)});
    return run_of({write_by(deposit, 100, 150, 1000), write_by(deposit, 150, 120, 2000),
                   write_by(stack_of({{"restate", 15}, {"main", 36}}), 120, 120, 3000),
                   write_by(wipe, 120, 0, 4000)});
}

Records flood_run(int count) {
    const Stack often = stack_of({{"often", 1}, {"work", 5}, {"main", 9}});
    const Stack seldom = stack_of({{"seldom", 2}, {"work", 6}, {"main", 9}});
    const Stack rare = stack_of({{"rare", 3}, {"main", 10}});
    Records hits;
    hits.reserve(count);
    for (int i = 1; i <= count; ++i) {
        Hit hit = write_by(i == count / 2 + 1 ? rare : i % 4 == 0 ? seldom : often, i - 1, i, i * 10'000ULL);
        hit.tid = Tid(i % 4 == 0 ? 43 : 42);
        hits.emplace_back(std::move(hit));
    }
    return run_of(hits);
}

std::string render(const Records& records, Format format, const SinkOptions& options) {
    const Scratch scratch;
    const auto sink = open_sink(Output(scratch / "out"), format, options);
    for (const Record& record : records) sink->write(record);
    return content_of(scratch / "out");
}

Records replayed(const std::vector<std::string>& contents, const Selection& selection) {
    const Scratch scratch;
    std::vector<std::string> paths;
    for (const std::string& content : contents)
        save(paths.emplace_back(scratch / ("run" + std::to_string(paths.size()))), content);
    Replay replay(paths, selection);
    Records records;
    while (const Record* record = replay.next()) records.push_back(*record);
    return records;
}

std::string content_of(const std::string& path) {
    return os::read_file(path).value_or("(no file)");
}

void save(const std::string& path, const std::string& content) {
    std::ofstream(path, std::ios::binary) << content;
}

}  // namespace trapline::testing
