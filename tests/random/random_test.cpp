// Watches random programs in every way, as root and as nobody. TRAPLINE_FIRST_SEED and TRAPLINE_SEEDS choose
// them.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>

#include "os/helpers.hpp"
#include "random/judge.hpp"

namespace trapline::testing {
namespace {

/// One way of watching.
struct Way {
    std::string name;
    Words options;
    std::function<void()> in_child;
    bool is_large = false;  ///< The whole record, which does not fit the debug registers.
};

std::vector<Way> every_way() {
    const auto with_ptrace_alone = [] {
        become_nobody(), filter_out(SYS_perf_event_open), filter_out(SYS_bpf);
    };
    return {{"root, bpf", {"--engine", "bpf"}, {}},
            {"root, perf", {"--engine", "perf"}, {}},
            {"root, ptrace", {"--engine", "ptrace"}, {}},
            {"root, pages", {}, {}, true},
            {"nobody, auto", {}, become_nobody},
            {"nobody, perf", {"--engine", "perf"}, become_nobody},
            {"nobody, ptrace alone", {}, with_ptrace_alone},
            {"nobody, pages", {}, become_nobody, true}};
}

Filter random_filter(Choices& choices) {
    using Number = std::uint64_t;
    return choices.one_of<Filter>(
        {{{"--changes"}, [](Number before, Number after) { return before != after; }, true},
         {{"--if", "new > old"}, [](Number before, Number after) { return after > before; }, true},
         {{"--if", "new % 2 == 1"}, [](Number, Number after) { return after % 2 == 1; }},
         {{"--if", "new > 100"}, [](Number, Number after) { return after > 100; }}});
}

/// A random program, compiled and run alone, with what to watch in it.
class Trial {
public:
    /// With `for_patching`, it watches writes to private memory that is no stack, and makes each step thrice.
    explicit Trial(int seed, bool for_patching = false)
        : seed_(seed), choices_(static_cast<std::uint64_t>(seed)) {
        constexpr int storages = 5;
        constexpr std::array patchable{Storage::global, Storage::behind_pointer, Storage::private_mapping};
        program_ = random_program(choices_, for_patching ? patchable.at(seed % patchable.size())
                                                         : static_cast<Storage>(seed % storages));
        choose_requests(for_patching ? "" : choices_.one_of({"", "", "", ":rw", ":r"}));
        const Words flags = for_patching ? Words{"-DROUNDS=3"} : Words{};
        std::ofstream(scratch_ / "random.c") << program_.source;
        compiler_ = {choices_.one_of({"gcc", "clang"}), choices_.one_of({"-O0", "-O2", "-O3"}),
                     choices_.one_of({"-march=x86-64", "-march=native"})};
        const Outcome compiled = run(compiler_ + flags +
                                     Words{"-g", "-w", "-pthread", "-I", target_source("."),
                                           scratch_ / "random.c", "-o", scratch_ / "random"});
        if (compiled.status != 0) throw std::runtime_error(compiled.err);
        description_ = run({scratch_ / "random", "describe"}).out;
    }

    /// The stack holds more than a local, and page protection leaves it alone.
    bool suits(const Way& way) const { return !way.is_large || program_.storage != Storage::local; }

    /// In place of the whole record. They are too many for the debug registers, and leave its arrays out.
    void watch_each_member() {
        large_.watches.clear();
        for (const Member& member : record_members)
            large_.watches[fmt::format("{}{}", program_.member_prefix(), member.name)] = member.extent;
    }

    WatchRun watch(const Way& way, const std::string& command) const {
        return RunningWatch(arguments(way) + Words{"--", scratch_ / "random"}, way.in_child, {command})
            .finish();
    }

    Words judge(const Way& way, const WatchRun& watched, Tally& tally) const {
        return wrong_answers(program_, Account(description_), request(way), watched, tally);
    }

    bool is_racing(int line) const {
        return program_.statements.contains(line) && program_.statements.at(line).is_racing;
    }
    const Filter& filter() const { return small_.filter; }

    /// Keeps the program and the records, and says how to repeat the run.
    std::string keep(const Way& way, const WatchRun& watched) const {
        const auto folder = std::filesystem::temp_directory_path() / fmt::format("trapline-seed-{}", seed_);
        std::filesystem::create_directories(folder);
        using Options = std::filesystem::copy_options;
        std::filesystem::copy(scratch_ / "", folder, Options::recursive | Options::overwrite_existing);
        std::ofstream records(folder / (way.name + ".jsonl"));
        for (const Json& record : watched.records) records << record << '\n';
        return fmt::format("seed {} ({}), {}: trapline watch '{}' -- {}", seed_, fmt::join(compiler_, " "),
                           way.name, fmt::join(arguments(way), "' '"), (folder / "random").string());
    }

private:
    const Request& request(const Way& way) const { return way.is_large ? large_ : small_; }
    Words arguments(const Way& way) const { return request(way).arguments() + way.options; }

    void choose_requests(const std::string& access) {
        small_.reads = !access.empty();
        small_.writes = access != ":r";
        large_ = small_;
        large_.watches[program_.record_spec() + access] = whole_record;
        if (access.empty() && choices_.one_in(2)) small_.filter = random_filter(choices_);
        // A pointer takes one of the registers, and reads alone take two.
        const int count =
            access == ":r" ? 1 : choices_.between(1, program_.storage == Storage::global ? 4 : 2);
        while (std::ssize(small_.watches) < count) {
            const Member& member = record_members.at(choices_.bits() % record_members.size());
            // The judge works out conditions for integers alone.
            if (small_.filter.keeps && member.name == "real") continue;
            small_.watches[fmt::format("{}{}{}", program_.member_prefix(), member.name, access)] =
                member.extent;
        }
    }

    int seed_;
    Choices choices_;
    Scratch scratch_;
    RandomProgram program_;
    Words compiler_;
    Request small_;
    Request large_;
    std::string description_;
};

int setting(const char* name, int otherwise) {
    const char* value = std::getenv(name);
    return value != nullptr ? std::stoi(value) : otherwise;
}

void print_tallies(const std::map<std::string, Tally>& tallies) {
    fmt::print("| Way | Runs | Inexact | Hits | Wrong | Unknown | Approximate | `old` last seen |\n");
    for (const auto& [name, each] : tallies) {
        fmt::print("| {} | {} | {} | {} | {} | {} | {} | {} |\n", name, each.runs, each.inexact_runs,
                   each.hits, each.wrong, each.unknown, each.approximate, each.last_seen);
    }
}

/// The seeds are dealt out among the tests, so that they can run side by side.
class RandomPrograms : public ::testing::TestWithParam<int> {};
constexpr int shares = 2;
INSTANTIATE_TEST_SUITE_P(, RandomPrograms, ::testing::Range(0, shares));

TEST_P(RandomPrograms, GetNoWrongAnswer) {
    NEEDS_X86("instructions");
    NEEDS_ROOT();
    NEEDS_ENGINE("bpf");
    // The user nobody may be unable to reach the build folder.
    const Scratch scratch;
    std::filesystem::copy_file(trapline_command(), scratch / "trapline");
    std::map<std::string, Tally> tallies;
    const int first = setting("TRAPLINE_FIRST_SEED", 0);
    const int count = setting("TRAPLINE_SEEDS", 40);
    for (int seed = first + GetParam(); seed < first + count; seed += shares) {
        const Trial trial(seed);
        for (const Way& way : every_way()) {
            if (!trial.suits(way)) continue;
            const WatchRun watched = trial.watch(way, scratch / "trapline");
            const Words faults = trial.judge(way, watched, tallies[way.name]);
            if (!faults.empty())
                ADD_FAILURE() << fmt::format("{}\n  {}", trial.keep(way, watched), fmt::join(faults, "\n  "));
        }
    }
    print_tallies(tallies);
}

/// The hits in order, without those of the threads that race.
std::vector<Json> comparable_hits(const Trial& trial, const WatchRun& watched) {
    std::map<int, int> actors;
    for (const auto& [actor, ids] : Account(watched.out).actors) actors[ids.tid] = actor;
    std::vector<Json> hits;
    // Whether a change with no hit is noticed before the next hit depends on timing, and so does that `old`.
    std::set<std::string> changed_unseen;
    for (const Json& hit : watched.records) {
        if (hit.at("type") == "unseen") changed_unseen.insert(hit.at("watch"));
        if (hit.at("type") != "hit") continue;
        const bool follows_unseen = changed_unseen.erase(hit.at("watch")) != 0;
        Json lines = Json::array();
        for (const Json& frame : hit.at("stack")) lines.push_back({frame.at("function"), frame.at("line")});
        if (!lines.empty() && lines[0][1].is_number() && trial.is_racing(lines[0][1])) continue;
        Json& kept = hits.emplace_back(Json{{"actor", actors[hit.at("tid")]}, {"stack", lines}});
        for (const char* key : {"watch", "path", "access", "instruction", "old", "new"})
            kept[key] = hit.at(key);
        if (hit.value("approximate", false)) kept["new"] = nullptr;
        if (follows_unseen) kept["old"] = nullptr;
    }
    return hits;
}

/// A value that only one of the two knows is no difference.
std::string first_difference(std::vector<Json> plain, std::vector<Json> patched) {
    for (std::size_t i = 0; i < std::min(plain.size(), patched.size()); ++i) {
        for (const char* key : {"old", "new"})
            if (plain[i][key].is_null() || patched[i][key].is_null()) plain[i][key] = patched[i][key];
        if (plain[i] != patched[i]) return fmt::format("{}\n  became {}", plain[i].dump(), patched[i].dump());
    }
    return plain.size() == patched.size() ? ""
                                          : fmt::format("{} hits became {}", plain.size(), patched.size());
}

TEST_P(RandomPrograms, GiveTheSameHitsWithEveryWriterPatched) {
    NEEDS_X86("instructions");
    NEEDS_ENGINE("bpf");
    const int first = setting("TRAPLINE_FIRST_SEED", 0);
    int compared = 0;
    long without_a_trap = 0;
    for (int seed = first + GetParam(); seed < first + setting("TRAPLINE_SEEDS", 16); seed += shares) {
        const Trial trial(seed, true);
        // With a condition on `old`, the ptrace engine finds the writes of system calls in time.
        const Words true_old_values =
            trial.filter().keeps ? Words{} : Words{"--if", "old == new || old != new || 1"};
        const bool stops = seed / shares % 4 != 0 && (!trial.filter().keeps || trial.filter().uses_old);
        Way way{
            "plain", stops ? Words{"--engine", "ptrace"} + true_old_values : Words{"--engine", "bpf"}, {}};
        const WatchRun plain = trial.watch(way, trapline_command());
        way = {"patched", way.options + Words{"--patch", "--patch-after", "1"}, [stops] {
                   if (!stops) setenv("PAUSE", "", 1);
               }};
        const WatchRun patched = trial.watch(way, trapline_command());
        EXPECT_EQ(Account(patched.out).result, Account(plain.out).result) << trial.keep(way, patched);
        // Either run may leave out a hit, and say so, if threads that race follow it closely.
        if (plain.summary().at("exact") == false ||
            (!stops && patched.summary().at("gap_codes") == Json::array({"condition-unknown"})))
            continue;
        EXPECT_EQ(first_difference(comparable_hits(trial, plain), comparable_hits(trial, patched)), "")
            << trial.keep(way, patched);
        ++compared;
        for (const Json& notice : patched.all("notice"))
            if (const std::string text = notice.at("text"); notice.at("code") == "patched")
                without_a_trap += std::stol(text.substr(text.find(": ") + 1));
    }
    fmt::print("{} programs were compared, in which {} writes took no trap\n", compared, without_a_trap);
    EXPECT_GT(without_a_trap, 0);
}

/// The instructions that touch the record's arrays also touch its members at times.
TEST_P(RandomPrograms, GiveTheSameHitsWithEveryNeighbourPatched) {
    NEEDS_X86("instructions");
    NEEDS_HARDWARE(has_protection_keys(), "protection keys");
    const int first = setting("TRAPLINE_FIRST_SEED", 0);
    const auto with_keys = [] { setenv("TRAPLINE_USERFAULTFD", "0", 1); };
    int with_patches = 0;
    for (int seed = first + GetParam(); seed < first + setting("TRAPLINE_SEEDS", 8); seed += shares) {
        Trial trial(seed, true);
        trial.watch_each_member();
        const WatchRun plain = trial.watch({"plain", {}, with_keys, true}, trapline_command());
        const Way way{"patched", {"--patch", "--patch-after", "1"}, with_keys, true};
        const WatchRun patched = trial.watch(way, trapline_command());
        EXPECT_EQ(Account(patched.out).result, Account(plain.out).result) << trial.keep(way, patched);
        if (plain.summary().at("exact") == false) continue;
        EXPECT_EQ(first_difference(comparable_hits(trial, plain), comparable_hits(trial, patched)), "")
            << trial.keep(way, patched);
        with_patches += std::ranges::any_of(patched.all("notice"),
                                            [](const Json& notice) { return notice.at("code") == "patched"; })
                            ? 1
                            : 0;
    }
    fmt::print("{} programs were compared with patches in them\n", with_patches);
    EXPECT_GT(with_patches, 0);
}

TEST(TheJudge, FindsEachKindOfWrongAnswer) {
    NEEDS_X86("instructions");
    const Trial trial(0);
    const Way way{"pages", {}, {}, true};
    const WatchRun honest = trial.watch(way, trapline_command());
    Tally tally;
    ASSERT_THAT(trial.judge(way, honest, tally), ::testing::IsEmpty());
    const auto after = [&](const std::function<void(std::vector<Json>&)>& falsify) {
        WatchRun watched = honest;
        falsify(watched.hits);
        return fmt::to_string(fmt::join(trial.judge(way, watched, tally), "\n"));
    };
    using ::testing::HasSubstr;
    const auto set_all = [](const std::string& key, const Json& value) {
        return [=](std::vector<Json>& hits) {
            for (Json& hit : hits) hit[key] = value;
        };
    };
    EXPECT_THAT(after([](auto& hits) { hits.pop_back(); }), HasSubstr("no hit"));
    EXPECT_THAT(after([](auto& hits) { hits.push_back(hits.back()); }), HasSubstr("several hits"));
    EXPECT_THAT(after(set_all("new", 12345)), HasSubstr("`new` is"));
    EXPECT_THAT(after(set_all("old", 12345)), HasSubstr("`old` is"));
    EXPECT_THAT(after(set_all("tid", 1)), HasSubstr("made no such access"));
    EXPECT_THAT(after(set_all("pid", 1)), HasSubstr("the wrong process"));
}

}  // namespace
}  // namespace trapline::testing
