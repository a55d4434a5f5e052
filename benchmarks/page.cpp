// The HTML page in a browser: how long it takes to open and to answer, for a run shaped like an interpreter's
// and for the same run ten times over.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>
#include <sstream>

#include "os/descriptor.hpp"
#include "select/made_up.hpp"
#include "size.hpp"
#include "support/browser.hpp"
#include "support/build.hpp"
#include "trapline/report.hpp"

namespace trapline::benchmarks {
namespace {

/// One of 2,500 lines, in 800 functions. Most are the interpreter's own, which the page may fold.
Frame interpreter_frame(std::size_t line, bool may_be_script) {
    constexpr std::array types{"dict", "list", "type", "frame", "tuple", "module", "unicode", "code"};
    constexpr std::array verbs{"dealloc", "call", "new", "clear", "lookup"};
    const std::size_t function = line % 800;
    const bool is_script = may_be_script && function % 100 == 1;
    return testing::frame_at(
        std::string(types[function % 8]) + '_' + verbs[function / 8 % 5] + std::to_string(function / 40),
        static_cast<int>(line), is_script ? "/srv/plugin.so" : "/usr/bin/python3");
}

/// As Python's reference count of `None` has while it imports a few modules: 72,000 hits from 10,000 stacks,
/// up to 308 deep, each of which shares most of its callers with the one before.
void write_import(Sink& sink, std::int64_t& hits) {
    constexpr std::size_t deepest = 308;
    const long stacks = sized(10'000);
    std::minstd_rand random(1);
    std::vector<Frame> callers;  // Outermost first.
    for (long each = 0; each < stacks; ++each) {
        const long phase = each % (stacks / 5) * 10'000 / stacks;  // From 0 to 2,000, five times.
        const std::size_t depth =
            std::min<std::size_t>(30 + std::min(phase, 2000 - phase) / 4 + random() % 30, deepest - 1);
        callers.resize(std::min(callers.size(), depth - 1 - random() % 4));
        while (callers.size() < depth)
            callers.push_back(interpreter_frame(random() % 2500, callers.size() > 200));
        std::vector<Frame> frames{interpreter_frame(random() % 40, false)};
        frames.insert(frames.end(), callers.rbegin(), callers.rend());
        const Stack stack(std::move(frames));
        for (int repeat = each % 5 == 0 ? 8 : 7; repeat > 0; --repeat, ++hits)
            sink.write(testing::write_by(stack, hits % 5000, (hits + 1) % 5000, hits * 50'000));
    }
}

std::string page_of(int imports) {
    const testing::Scratch scratch;
    const auto sink = open_sink(Output(scratch / "page.html"), Format::html);
    sink->write(testing::bank_start());
    std::int64_t hits = 0;
    for (int each = 0; each < imports; ++each) write_import(*sink, hits);
    sink->write(Summary{.hits = static_cast<std::uint64_t>(hits),
                        .time_ns = testing::made_up_start_ns + hits * 50'000});
    return os::read_file(scratch / "page.html").value();
}

/// For each page and kind of action, the time of its slowest step, in milliseconds. The time of a step is its
/// median over the rounds, each of which opens the page anew.
std::map<std::string, std::map<std::string, double>> slowest_steps(const std::vector<std::string>& said,
                                                                   int round_count) {
    std::map<std::pair<std::string, std::string>, std::vector<double>> times;
    for (const std::string& line : said) {
        std::pair<std::string, std::string> key;
        double milliseconds = 0;
        std::istringstream(line) >> key.first >> key.second >> milliseconds;
        times[key].push_back(milliseconds);
    }
    std::map<std::string, std::map<std::string, double>> slowest;
    for (const auto& [key, all] : times) {
        const std::size_t steps = all.size() / round_count;
        for (std::size_t step = 0; step < steps; ++step) {
            std::vector<double> own;
            for (std::size_t i = step; i < all.size(); i += steps) own.push_back(all[i]);
            std::ranges::sort(own);
            double& worst = slowest[key.first][key.second];
            worst = std::max(worst, own[own.size() / 2]);
        }
    }
    return slowest;
}

void use_page(benchmark::State& state) {
    const std::map<std::string, std::string> pages{{"short", page_of(1)}, {"long", page_of(10)}};
    const std::string script = "const rounds = " + std::to_string(rounds(3)) + ";\n" +
                               os::read_file(testing::checkout() / "benchmarks/page_actions.js").value();
    std::vector<std::string> said;
    while (state.KeepRunning()) said = testing::run_in_browser(pages, script);

    auto slowest = slowest_steps(said, rounds(3));
    std::map<std::string, double> answers;
    for (const auto& [page, actions] : slowest) {
        state.counters[page + "_MB"] = static_cast<double>(pages.at(page).size()) / (1 << 20);
        for (const auto& [action, milliseconds] : actions) {
            state.counters[std::string(page).append("_").append(action).append("_ms")] = milliseconds;
            if (action != "open") answers[page] = std::max(answers[page], milliseconds);
        }
    }
    state.counters["ratio_open"] = slowest["long"]["open"] / slowest["short"]["open"];
    state.counters["ratio_answer"] = answers["long"] / answers["short"];
}

BENCHMARK(use_page)->Iterations(1)->UseRealTime()->Unit(benchmark::kSecond);

}  // namespace
}  // namespace trapline::benchmarks
