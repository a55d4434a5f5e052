#include "random/judge.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <sstream>

namespace trapline::testing {
namespace {

RecordBytes from_hex(const std::string& text) {
    RecordBytes bytes;
    for (std::size_t i = 0; i + 1 < text.size(); i += 2)
        bytes.push_back(static_cast<std::uint8_t>(std::stoi(text.substr(i, 2), nullptr, 16)));
    return bytes;
}

RecordBytes part_of(const RecordBytes& record, Extent extent) {
    return {record.begin() + extent.offset, record.begin() + extent.offset + extent.size};
}

std::uint64_t number_of(const RecordBytes& bytes) {
    std::uint64_t number = 0;
    std::memcpy(&number, bytes.data(), std::min(bytes.size(), sizeof number));
    return number;
}

/// Nothing for an unknown value, nor for a NaN, whose bits the record does not give.
std::optional<RecordBytes> bytes_of(const Json& hit, const std::string& key) {
    const Json& value = hit.at(key);
    const bool is_float = hit.value(key + "_kind", "") == "float";
    if (value.is_null() || value == "nan" || value == "-nan") return {};
    if (value.is_string() && !is_float) return from_hex(value);
    std::uint64_t number = 0;
    if (!is_float)
        number = value.get<std::uint64_t>();
    else
        number = std::bit_cast<std::uint64_t>(value.is_string() ? std::stod(value.get<std::string>())
                                                                : value.get<double>());
    RecordBytes bytes(hit.at("size").get<std::size_t>());
    std::memcpy(bytes.data(), &number, std::min(bytes.size(), sizeof number));
    return bytes;
}

/// Judges the hits of one watch.
class WatchJudge {
public:
    WatchJudge(const RandomProgram& program, const Request& request, const WatchRun& run,
               const std::string& spec, Tally& tally)
        : program_(program),
          request_(request),
          spec_(spec),
          watched_(request.watches.at(spec)),
          actors_(Account(run.out).actors),
          is_exact_(run.summary().at("exact") == true),
          sees_kernel_(run.start().at("sees_kernel") == true),
          tally_(tally) {
        for (const Json& hit : run.hits) {
            if (hit.at("watch") == spec) hits_[key_of(hit)].push_back(hit);
        }
    }

    Words judge(const std::vector<Step>& steps) && {
        for (const Step& step : steps) {
            auto hits = hits_.extract({step.line, step.call_line, actors_.at(step.actor).tid});
            judge_step(step, hits ? hits.mapped() : std::vector<Json>{});
        }
        for (const auto& [key, hits] : hits_) {
            fault_at(std::get<0>(key),
                     fmt::format("thread {} made no such access, under a call from line {}: {}",
                                 std::get<2>(key), std::get<1>(key), hits[0].at("instruction").dump()));
        }
        return std::move(faults_);
    }

private:
    using Maker = Statement::Maker;
    /// The statement's line, the line of the call of the local's function, and the thread.
    using Key = std::tuple<int, int, int>;

    /// The bytes that a process last had before a change that made no hit.
    struct Superseded {
        int pid;
        RecordBytes bytes;
    };

    static Key key_of(const Json& hit) {
        int line = 0;
        int call_line = 0;
        bool is_caller = false;
        for (const Json& frame : hit.at("stack")) {
            if (!frame.at("file").is_string() || !frame.at("file").get<std::string>().ends_with("/random.c"))
                continue;
            if (line == 0) line = frame.at("line");
            if (is_caller) call_line = frame.at("line");
            is_caller = frame.at("function") == "owner";
        }
        return {line, call_line, hit.at("tid")};
    }

    void fault_at(int line, const std::string& what) {
        faults_.push_back(fmt::format("{} at line {}: {}", spec_, line, what));
    }

    bool is_watched(const Step& step) const {
        return program_.storage == Storage::local || step.is_at_cursor;
    }
    bool changes_watch(const Step& step) const {
        return part_of(step.before, watched_) != part_of(step.after, watched_);
    }
    bool is_visible(const Statement& statement) const {
        return statement.maker != Maker::mapping && (statement.maker != Maker::syscall || sees_kernel_);
    }

    bool may_hit(const Step& step, const Statement& statement) const {
        // After a gap, the watch may still be where the pointer was.
        if (!is_watched(step) && is_exact_) return false;
        return (request_.writes && statement.written.overlaps(watched_)) ||
               (request_.reads && statement.read.overlaps(watched_));
    }

    bool must_hit(const Step& step, const Statement& statement) const {
        if (!is_exact_ || !may_hit(step, statement) || !is_visible(statement)) return false;
        if (request_.filter.keeps) return can_judge_filter(statement) && passes_filter(step);
        return statement.maker != Maker::compiler || (request_.writes && changes_watch(step));
    }

    /// Only one instruction has known values before and after it.
    bool can_judge_filter(const Statement& statement) const {
        const bool is_old_fixed = !statement.is_racing && superseded_.empty() && is_exact_;
        return statement.maker == Maker::one_instruction && (is_old_fixed || !request_.filter.uses_old);
    }

    bool passes_filter(const Step& step) const {
        return request_.filter.keeps(number_of(part_of(step.before, watched_)),
                                     number_of(part_of(step.after, watched_)));
    }

    void judge_step(const Step& step, const std::vector<Json>& hits) {
        const Statement& statement = program_.statements.at(step.line);
        if (hits.empty() && must_hit(step, statement)) fault_at(step.line, "no hit, in an exact run");
        if (!hits.empty() && !may_hit(step, statement)) return fault_at(step.line, "a hit on other bytes");
        if (hits.size() > 1 && statement.maker == Maker::one_instruction)
            fault_at(step.line, "several hits for one instruction");
        if (!hits.empty() && request_.filter.keeps && can_judge_filter(statement) && !passes_filter(step))
            fault_at(step.line, "a hit for which the condition is false");
        for (const Json& hit : hits)
            judge_hit(step, statement, hit, &hit == &hits.front(), &hit == &hits.back());
        track_unseen_changes(step, statement, !hits.empty());
    }

    void track_unseen_changes(const Step& step, const Statement& statement, bool has_hits) {
        const int pid = actors_.at(step.actor).pid;
        if (!is_visible(statement) && !has_hits && changes_watch(step)) {
            superseded_.push_back({pid, step.before});
        } else if (has_hits && watched_.size <= 8 && statement.written.has(watched_.offset) &&
                   statement.written.has(watched_.offset + watched_.size - 1)) {
            std::erase_if(superseded_, [&](const Superseded& each) { return each.pid == pid; });
        }
    }

    void judge_hit(const Step& step, const Statement& statement, const Json& hit, bool is_first,
                   bool is_last) {
        const bool is_approximate = hit.value("approximate", false);
        ++tally_.hits;
        tally_.unknown += hit.at("new").is_null() ? 1 : 0;
        tally_.approximate += is_approximate && !hit.at("new").is_null() ? 1 : 0;
        const bool is_kernel = statement.maker == Maker::syscall || statement.maker == Maker::mapping;
        if (hit.at("pid") != actors_.at(step.actor).pid) fault_at(step.line, "the wrong process");
        if (hit.at("kernel") != is_kernel) fault_at(step.line, "`kernel` is wrong");
        if (is_approximate) return;

        const auto address = std::stoull(hit.at("address").get<std::string>(), nullptr, 16);
        const Extent touched{watched_.size == whole_record.size
                                 ? static_cast<int>(address % whole_record.size)
                                 : watched_.offset,
                             hit.at("size")};
        const bool is_alone = statement.maker == Maker::one_instruction;
        const bool has_all_hits = !request_.filter.keeps && is_exact_;
        const bool writes = hit.at("access") != "read";
        const bool ends_step = is_alone || (has_all_hits && is_last && writes && request_.writes);
        const bool begins_step = is_alone || (has_all_hits && is_first && request_.writes);
        const auto check = [&](const std::string& key, const RecordBytes& truth, bool is_fixed) {
            const auto got = bytes_of(hit, key);
            if (!got || *got == part_of(truth, touched) ||
                (!is_fixed && is_mixed(*got, step, statement, touched)))
                return;
            if (key == "old" && was_last_seen(*got, step, touched, is_fixed)) {
                ++tally_.last_seen;
                return;
            }
            fault_at(step.line,
                     fmt::format("`{}` is {:02x}, not {:02x}, after {}", key, fmt::join(*got, ""),
                                 fmt::join(part_of(truth, touched), ""), hit.at("instruction").dump()));
        };
        check("new", step.after, ends_step);
        if (is_exact_ && !statement.is_racing && !statement.is_first_write)
            check("old", step.before, begins_step);
    }

    /// Between two instructions of a step, each byte has its value from before the step or from after it.
    static bool is_mixed(const RecordBytes& got, const Step& step, const Statement& statement,
                         Extent touched) {
        if (statement.is_first_write) return true;
        return is_made_of(got, touched, {&step.before, &step.after});
    }

    /// Unless `is_fixed`, an earlier instruction of the step may have written some of the bytes.
    bool was_last_seen(const RecordBytes& got, const Step& step, Extent touched, bool is_fixed) const {
        std::vector<const RecordBytes*> values{&step.before};
        if (!is_fixed) values.push_back(&step.after);
        for (const Superseded& each : superseded_) values.push_back(&each.bytes);
        return !superseded_.empty() && is_made_of(got, touched, values);
    }

    static bool is_made_of(const RecordBytes& got, Extent touched,
                           const std::vector<const RecordBytes*>& records) {
        for (auto at = static_cast<std::size_t>(touched.offset); const std::uint8_t byte : got) {
            if (std::ranges::none_of(records, [&](const RecordBytes* each) { return each->at(at) == byte; }))
                return false;
            ++at;
        }
        return true;
    }

    const RandomProgram& program_;
    const Request& request_;
    std::string spec_;
    Extent watched_;
    std::map<int, Account::Ids> actors_;
    bool is_exact_;
    bool sees_kernel_;
    Tally& tally_;
    std::map<Key, std::vector<Json>> hits_;
    std::vector<Superseded> superseded_;
    Words faults_;
};

}  // namespace

Account::Account(const std::string& output) {
    std::istringstream words(output);
    for (std::string kind; words >> kind;) {
        if (kind == "step") {
            Step& step = steps.emplace_back();
            std::string before;
            std::string after;
            words >> step.line >> step.call_line >> step.actor >> step.is_at_cursor >> before >> after;
            step.before = from_hex(before);
            step.after = from_hex(after);
        } else if (int actor = 0; kind == "actor" && words >> actor) {
            words >> actors[actor].pid >> actors[actor].tid;
        } else {
            words >> result;
        }
    }
}

Words Request::arguments() const {
    Words words;
    for (const auto& [spec, extent] : watches) words.push_back(spec);
    return words + filter.options;
}

Words wrong_answers(const RandomProgram& program, const Account& alone, const Request& request,
                    const WatchRun& run, Tally& tally) {
    Words faults;
    if (run.status != 0 || Account(run.out).result != alone.result) {
        faults.push_back(
            fmt::format("the program did not do what it does alone: status {}, {}", run.status, run.err));
    } else {
        tally.inexact_runs += run.summary().at("exact") == true ? 0 : 1;
        for (const auto& [spec, extent] : request.watches)
            faults = faults + WatchJudge(program, request, run, spec, tally).judge(alone.steps);
    }
    ++tally.runs;
    tally.wrong += static_cast<int>(faults.size());
    return faults;
}

}  // namespace trapline::testing
