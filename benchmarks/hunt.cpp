// What a hunt costs, beside ThreadSanitizer and Helgrind, and what it finds in programs with known answers.
#include <fmt/format.h>

#include <cmath>

#include "base/text.hpp"
#include "hunt/hunts.hpp"
#include "watching/named.hpp"
#include "watching/run.hpp"

namespace trapline::benchmarks {
namespace {

using Kind = Finding::Kind;

constexpr std::array quarries{"races", "sharing", "waste"};

Command under_hunt(const std::string& quarry, const Command& program) {
    return Command{TRAPLINE_COMMAND, "hunt", quarry, "-o", "/dev/null", "--"} + program;
}

class HuntBenchmarks {
public:
    void cost() const {
        const std::string sanitized = testing::build("timed_mix.c", {"-fsanitize=thread"});
        // The sanitizer cannot cope with the address randomisation of newer kernels.
        std::vector<Contender> others{
            {"ThreadSanitizer", {"setarch", "-R", sanitized, std::to_string(sized(200))}}};
        if (testing::is_installed("valgrind"))
            others.push_back({"Helgrind", {"valgrind", "--tool=helgrind", mix_, std::to_string(rounds(10))}});
        compare("sorting", {mix_, std::to_string(sized(2000))}, others);
    }

    void copying() const { compare("copying", {mix_, std::to_string(sized(2000)), "copy"}, {}); }

    void serving() const { compare("serving", {mix_, std::to_string(sized(5000)), "serve"}, {}); }

    void reruns() const {
        const Command command{
            TRAPLINE_COMMAND, "hunt", "races", "--runs", "10", "--", testing::build("hunted_briefly.c"),
            "locked"};
        const auto measure = [&] {
            const Run run(command);
            run.expect_occurrences("from 10 runs", 1);
            return run.seconds;
        };
        print_row("Ten runs of a small clean program", medians(rounds(7), {measure}).front(), "s",
                  "two threads and a lock", {Target::at_most, 1, 0.3});
    }

    void memory() const {
        for (const char* quarry : quarries) {
            const auto peak = [&](long length) {
                return Run({TRAPLINE_COMMAND, "hunt", quarry, "--budget", "50%", "--", mix_,
                            std::to_string(length)})
                    .peak_megabytes;
            };
            const double brief = peak(sized(1'500));
            const double lengthy = peak(sized(15'000));
            print_row(fmt::format("Peak memory of `hunt {}` in ten times as long a run", quarry),
                      lengthy / brief, "×", fmt::format("{:.1f} and {:.1f} MB", lengthy, brief),
                      {Target::at_most, 1.1});
        }
    }

    void races() const {
        std::vector<testing::KnownPair> racy = testing::known_races();
        std::ranges::copy(testing::rare_races(), std::back_inserter(racy));
        score("races", Quarry::races, Kind::race, racy, testing::without_races());
    }

    void sharing() const {
        score("false sharing", Quarry::sharing, Kind::false_sharing, testing::known_false_sharing(),
              testing::without_false_sharing());
    }

    void waste() const {
        for (const testing::KnownWaste& known : testing::known_waste()) {
            const testing::Bag bag = hunt(known.in, Quarry::waste);
            std::vector<std::string> shares;
            double worst = 0;
            for (const auto& [kind, truth] : {std::pair(Kind::dead_store, known.dead),
                                              {Kind::silent_store, known.silent},
                                              {Kind::redundant_load, known.redundant}}) {
                worst = std::max(worst, 100 * std::abs(bag.share(kind) - truth));
                shares.push_back(
                    fmt::format("{} {:.0f} for {:.0f}", to_string(kind), 100 * bag.share(kind), 100 * truth));
            }
            print_row("Worst error of a share in " + known.in.name, worst, "points",
                      fmt::format("{}; {} samples", join(shares, ", "), bag.samples), {Target::at_most, 10});
        }
    }

private:
    struct Contender {
        std::string name;
        Command command;
        Target target;
    };

    void compare(const std::string& work, const Command& program,
                 const std::vector<Contender>& others) const {
        std::vector<Contender> all{{"alone", program}};
        for (const char* quarry : quarries)
            all.push_back({fmt::format("`hunt {}`", quarry),
                           under_hunt(quarry, program),
                           {Target::at_most, quarry == std::string_view("races") ? 1.07 : 1.10, 1.03}});
        all.insert(all.end(), others.begin(), others.end());
        std::vector<std::function<double()>> measures;
        measures.reserve(all.size());
        for (const Contender& each : all)
            measures.emplace_back([&] { return Run(each.command).number("each_ns="); });
        const std::vector<double> ns = medians(rounds(7), measures);
        for (std::size_t i = 1; i < all.size(); ++i)
            print_row(fmt::format("Slowdown of {} under {}", work, all[i].name), ns[i] / ns[0], "×",
                      fmt::format("{:.0f} and {:.0f} µs a round", ns[i] / 1e3, ns[0] / 1e3), all[i].target);
    }

    /// At the default budget.
    testing::Bag hunt(const testing::Case& hunted, Quarry quarry) const {
        testing::Prey prey(testing::command_of(hunted));
        testing::Bag bag;
        bag.hunt(prey.pid(), quarry, {.duration = std::chrono::milliseconds(sized(5'000))});
        if (prey.finish().status != 0) throw std::runtime_error(hunted.name + " was harmed");
        return bag;
    }

    void score(const std::string& what, Quarry quarry, Kind kind,
               const std::vector<testing::KnownPair>& faulty, const std::vector<testing::Case>& clean) const {
        std::vector<std::string> missed;
        std::vector<std::string> blamed;
        for (const testing::KnownPair& known : faulty) {
            testing::Bag bag = hunt(known.in, quarry);
            if (bag.find(kind, known.one, known.other) == nullptr) missed.push_back(known.in.name);
            const auto is_another = [&](const Finding& each) {
                return each.kind == kind && !known.allows(each.first.stack) &&
                       !known.allows(each.second.stack);
            };
            if (std::ranges::any_of(bag.findings, is_another)) blamed.push_back(known.in.name);
        }
        for (const testing::Case& each : clean)
            if (hunt(each, quarry).count(kind) != 0) blamed.push_back(each.name);
        const auto listed = [](const std::vector<std::string>& names) {
            return names.empty() ? "none" : join(names, ", ");
        };
        print_row("Found, of the cases of " + what,
                  100 - 100.0 * static_cast<double>(missed.size()) / static_cast<double>(faulty.size()), "%",
                  fmt::format("{} cases; missed: {}", faulty.size(), listed(missed)),
                  {.sense = Target::at_least, .must = 90, .required = true});
        print_row("False reports of " + what, static_cast<double>(blamed.size()), "cases",
                  fmt::format("those and {} clean ones; blamed: {}", clean.size(), listed(blamed)),
                  {.must = 0, .required = true});
    }

    std::string mix_ = testing::build("timed_mix.c");
};

}  // namespace
}  // namespace trapline::benchmarks

int main(int argc, char** argv) {
    using Benchmarks = trapline::benchmarks::HuntBenchmarks;
    return trapline::benchmarks::run_named<Benchmarks>({{"cost", &Benchmarks::cost},
                                                        {"copying", &Benchmarks::copying},
                                                        {"serving", &Benchmarks::serving},
                                                        {"reruns", &Benchmarks::reruns},
                                                        {"memory", &Benchmarks::memory},
                                                        {"races", &Benchmarks::races},
                                                        {"sharing", &Benchmarks::sharing},
                                                        {"waste", &Benchmarks::waste}},
                                                       {argv + 1, argv + argc});
}
