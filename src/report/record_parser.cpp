#include "report/record_parser.hpp"

#include <fmt/format.h>
#include <simdjson.h>

#include <climits>
#include <unordered_map>

#include "base/codes.hpp"
#include "base/text.hpp"
#include "report/json.hpp"
#include "select/stack_table.hpp"

namespace trapline::report {
namespace {

namespace dom = simdjson::dom;

/// One member of an object. One that is absent or null reads as empty, zero or unknown; one of the wrong type
/// is `Malformed`.
class Field {
public:
    explicit Field(std::string_view name) : name_(name) {}
    Field(std::string_view name, dom::element element)
        : name_(name), element_(element), is_given_(!element.is_null()) {}

    std::string_view name() const { return name_; }
    bool is_given() const { return is_given_; }
    bool is_text() const { return is_given_ && element_.is_string(); }

    Field operator[](std::string_view key) const {
        dom::element member;
        return is_given_ && as<dom::object>("an object").at_key(key).get(member) == simdjson::SUCCESS
                   ? Field(key, member)
                   : Field(key);
    }

    void for_each_member(const auto& visit) const {
        if (is_given_)
            for (const auto [key, member] : as<dom::object>("an object")) visit(Field(key, member));
    }

    auto list(const auto& convert) const {
        std::vector<decltype(convert(*this))> items;
        if (is_given_)
            for (const dom::element item : as<dom::array>("an array"))
                items.push_back(convert(Field(name_, item)));
        return items;
    }

    bool truth() const { return is_given_ && as<bool>("true or false"); }
    double real() const { return is_given_ ? as<double>("a number") : 0; }
    std::string_view word() const { return is_given_ ? as<std::string_view>("a string") : ""; }
    void read(std::string& text) const { restore_bytes(text.assign(word())); }

    std::string text() const {
        std::string text;
        read(text);
        return text;
    }

    std::vector<std::string> texts() const {
        return list([](const Field& item) { return item.text(); });
    }

    /// jq writes a large integer with an exponent.
    std::uint64_t count() const {
        if (!is_given_ || element_.is_uint64()) return is_given_ ? as<std::uint64_t>("a count") : 0;
        const double number = real();
        if (number < 0 || number > 0x1p64) refuse("a count");
        return number == 0x1p64 ? UINT64_MAX : static_cast<std::uint64_t>(number);
    }

    int integer(int otherwise = 0) const {
        const std::int64_t number = is_given_ ? as<std::int64_t>("an integer") : otherwise;
        if (number < INT_MIN || number > INT_MAX) refuse("an integer of 32 bits");
        return static_cast<int>(number);
    }

    std::optional<Address> address() const {
        if (!is_given_) return {};
        const std::string_view digits = word();
        const auto address = digits.starts_with("0x") ? parse_unsigned(digits.substr(2), 16) : std::nullopt;
        if (!address) refuse("a hex address");
        return address;
    }

    Value value() const {
        if (!is_given_) return {};
        if (element_.is_int64()) return as<std::int64_t>("a value");
        if (element_.is_uint64()) return count();
        if (element_.is_bool()) return truth();
        return element_.is_string() ? Value(text()) : Value(as<double>("a value"));
    }

    /// One of an enumeration of four; the first if it is absent, or a name from a later version.
    template <typename Enum>
    Enum choice(std::string_view (*name_of)(Enum) noexcept, int count = 4) const {
        for (int i = 1; i < count; ++i)
            if (word() == name_of(static_cast<Enum>(i))) return static_cast<Enum>(i);
        return {};
    }

private:
    template <typename T>
    T as(std::string_view wanted) const {
        T result{};
        if (element_.get(result) != simdjson::SUCCESS) refuse(wanted);
        return result;
    }

    [[noreturn]] void refuse(std::string_view wanted) const {
        throw RecordParser::Malformed(fmt::format("\"{}\" is not {}", printable(name_), wanted));
    }

    std::string_view name_;
    dom::element element_;
    bool is_given_ = false;
};

Value typed_value(const Field& object, std::string_view name, std::string_view kind_name) {
    return with_kind(object[name].value(), object[kind_name].word());
}

Frame frame_from(const Field& object) {
    return {.function = object["function"].text(),
            .file = object["file"].text(),
            .line = object["line"].integer(),
            .module = object["module"].text(),
            .address = object["address"].address(),
            .offset = object["offset"].address().value_or(0),
            .inlined = object["inlined"].truth(),
            .tail_call = object["tail_call"].truth(),
            .kernel = object["kernel"].truth(),
            .aliases = object["aliases"].texts(),
            .source = object["source"].text(),
            .language = object["language"].text()};
}

std::vector<std::pair<std::string, std::uint64_t>> registers_from(const Field& object) {
    std::vector<std::pair<std::string, std::uint64_t>> registers;
    object.for_each_member(
        [&](const Field& each) { registers.emplace_back(each.name(), each.address().value_or(0)); });
    return registers;
}

WatchInfo watch_from(const Field& object) {
    if (object.is_text()) return {.watch = object.text()};
    return {.watch = object["watch"].text(),
            .access = object["access"].choice<Access>(to_string),
            .cover = object["cover"].choice<WatchInfo::Cover>(to_string),
            .address = object["address"].address(),
            .size = object["size"].count(),
            .type = object["value_type"].text()};
}

/// jq rounds the largest 64-bit integers up to ones that do not fit, which simdjson refuses. This makes them
/// floating point; their `_kind` has the exact digits.
std::string with_huge_integers_as_reals(std::string_view line) {
    std::string repaired;
    bool in_string = false;
    for (std::size_t i = 0; i < line.size(); ++i) {
        repaired += line[i];
        if (line[i] == '"') in_string = !in_string;
        if (line[i] == '\\' && i + 1 < line.size()) repaired += line[++i];
        if (in_string || line[i] != ':') continue;
        const std::string_view number =
            line.substr(i + 1, line.find_first_not_of(" -0123456789", i + 1) - i - 1);
        if (!number.ends_with("18446744073709552000") && !number.ends_with("-9223372036854776000")) continue;
        (repaired += number) += ".0";
        i += number.size();
    }
    return repaired;
}

struct TextHash {
    using is_transparent = void;
    std::size_t operator()(std::string_view text) const noexcept {
        return std::hash<std::string_view>{}(text);
    }
};

}  // namespace

class RecordParser::State {
public:
    Header header;

    bool parse(std::string_view line, Record& record) {
        if (parse_with_known_stacks(line, record)) return true;
        simdjson::error_code error = load(line);
        if (error == simdjson::NUMBER_ERROR) error = load(with_huge_integers_as_reals(line));
        if (error == simdjson::DEPTH_ERROR) throw Malformed("it is nested more than 1,024 deep");
        if (error != simdjson::SUCCESS) throw Malformed("it is not JSON", true);
        if (!root_.is_object() || !Field("", root_)["type"].is_text())
            throw Malformed("it is no object with a \"type\"");
        if (!convert(Field("", root_), record)) return false;
        if (const auto* hit = std::get_if<Hit>(&record)) remember_stacks(line, *hit);
        return true;
    }

private:
    static constexpr std::string_view stack_key = ",\"stack\":[";

    struct Stacks {
        Stack stack;
        Stack origin;
        bool truncated;
    };

    simdjson::error_code load(std::string_view json, std::string_view ending = {}) {
        padded_.assign(json).append(ending).append(simdjson::SIMDJSON_PADDING, ' ');
        return parser_.parse(padded_.data(), json.size() + ending.size(), false).get(root_);
    }

    /// Most of a hit's line is its stacks, at the end. If that very text has come before, only the rest is
    /// parsed.
    bool parse_with_known_stacks(std::string_view line, Record& record) {
        const std::size_t split = line.find(stack_key);
        const auto known = split == std::string_view::npos ? tails_.end() : tails_.find(line.substr(split));
        if (known == tails_.end() || load(line.substr(0, split), "}") != simdjson::SUCCESS) return false;
        const Field object("", root_);
        if (object["type"].word() != "hit") return false;
        Hit& hit = reused_hit(record);
        read_hit(object, hit);
        hit.stack = known->second.stack;
        hit.stack_truncated |= known->second.truncated;
        if (!known->second.origin.empty()) hit.origin = known->second.origin;
        return true;
    }

    void remember_stacks(std::string_view line, const Hit& hit) {
        const std::size_t split = line.find(stack_key);
        if (split == std::string_view::npos || load("{", line.substr(split + 1)) != simdjson::SUCCESS) return;
        const Field tail("", root_);
        bool has_only_stacks = true;
        tail.for_each_member([&](const Field& field) {
            has_only_stacks &=
                field.name() == "stack" || field.name() == "stack_truncated" || field.name() == "origin";
        });
        if (!has_only_stacks) return;
        if (tails_.size() > 4 * shared_.size()) tails_.clear();
        tails_.emplace(line.substr(split), Stacks{hit.stack, tail["origin"].is_given() ? hit.origin : Stack(),
                                                  tail["stack_truncated"].truth()});
    }

    static Hit& reused_hit(Record& record) {
        return std::holds_alternative<Hit>(record) ? std::get<Hit>(record) : record.emplace<Hit>();
    }

    bool convert(const Field& object, Record& record) {
        const std::string_view type = object["type"].word();
        const auto time_ns = [&] { return object["time_ns"].count(); };
        const auto pid = [&] { return Pid(object["pid"].integer()); };
        if (type == "hit")
            read_hit(object, reused_hit(record));
        else if (type == "start")
            record = start_from(object);
        else if (type == "moved")
            record = Moved{object["watch"].text(), object["address"].address(), time_ns(), pid()};
        else if (type == "block")
            record = Moved{object["watch"].text(), object["watch_address"].address(), time_ns(), pid(),
                           block_change_from(object)};
        else if (type == "unseen")
            record = Unseen{object["watch"].text(),
                            object["path"].text(),
                            typed_value(object, "old", "old_kind"),
                            typed_value(object, "new", "new_kind"),
                            time_ns(),
                            pid(),
                            object["old_text"].text(),
                            object["new_text"].text()};
        else if (type == "lost")
            record = Lost{object["count"].count(), time_ns()};
        else if (type == "crash")
            record = Crash{object["signal"].text(),
                           object["address"].address(),
                           time_ns(),
                           pid(),
                           Tid(object["tid"].integer()),
                           object["comm"].text(),
                           stack_from(object["stack"]),
                           object["instruction"].text(),
                           registers_from(object["registers"])};
        else if (type == "finding")
            return read_finding(object, record.emplace<Finding>());
        else if (type == "cause")
            return keep_cause(object);
        else if (type == "notice")
            record = Notice{object["warning"].truth(), object["text"].text(),
                            object["code"].is_given() ? object["code"].text() : Code("unknown").name()};
        else if (type == "summary")
            record = summary_from(object);
        else
            return false;
        return true;
    }

    /// Equal stacks share their frames, so that whoever gets them need not look at each.
    Stack stack_from(const Field& array) {
        constexpr std::size_t most_frames = 1 << 15;
        if (!array.is_given()) return {};
        if (frames_shared_ > most_frames) {
            shared_.clear();
            tails_.clear();
            frames_shared_ = 0;
        }
        const Stack fresh(array.list(frame_from));
        const auto [entry, is_new] = shared_.try_emplace(stacks_.index_of(fresh));
        if (is_new) {
            entry->second = stacks_.stack(entry->first);
            frames_shared_ += fresh.size();
        }
        return entry->second;
    }

    Start start_from(const Field& object) {
        header = {.format = object["format"].count()};
        if (header.format > recording_format) return {};
        header.options = {.summary_only = object["keeps"].word() == "summary",
                          .last_hits = object["keeps"].word() == "last",
                          .by = object["by"].choice<GroupBy>(to_string, 5)};
        return {.engine = object["engine"].text(),
                .watches = object["watches"].list(watch_from),
                .sees_kernel = object["sees_kernel"].truth(),
                .command = object["command"].texts(),
                .pids = object["pids"].list([](const Field& pid) { return Pid(pid.integer()); }),
                .host = object["host"].text(),
                .time_ns = object["time_ns"].count(),
                .wall_time_ns = object["wall_time_ns"].count(),
                .hunt = object["hunt"].text(),
                .why = object["why"].truth()};
    }

    void read_hit(const Field& object, Hit& hit) {
        if (!object["watch"].is_given()) throw Malformed("the hit has no \"watch\"");
        object["watch"].read(hit.watch);
        object["path"].read(hit.path);
        hit.address = object["address"].address().value_or(0);
        hit.size = object["size"].count();
        hit.access = object["access"].choice<Access>(to_string);
        hit.old_value = typed_value(object, "old", "old_kind");
        hit.new_value = typed_value(object, "new", "new_kind");
        object["old_text"].read(hit.old_text);
        object["new_text"].read(hit.new_text);
        hit.approximate = object["approximate"].truth();
        hit.time_ns = object["time_ns"].count();
        hit.pid = object["pid"].integer();
        hit.tid = Tid(object["tid"].integer());
        object["comm"].read(hit.comm);
        hit.cpu = object["cpu"].integer(-1);
        hit.kernel = object["kernel"].truth();
        hit.ip = object["ip"].address();
        object["instruction"].read(hit.instruction);
        hit.stack = stack_from(object["stack"]);
        hit.stack_truncated = object["stack_truncated"].truth();
        hit.origin = stack_from(object["origin"]);
        hit.show.clear();
        hit.show_texts.clear();
        object["show"].for_each_member([&](const Field& shown) {
            hit.show.emplace_back(shown.name(),
                                  with_kind(shown.value(), object["show_kinds"][shown.name()].word()));
            restore_bytes(hit.show.back().first);
            if (object["show_texts"].is_given())
                hit.show_texts.push_back(object["show_texts"][shown.name()].text());
        });
        hit.registers = registers_from(object["registers"]);
        hit.block = block_from(object["block"]);
        hit.freed = object["freed"].truth();
        hit.number = object["number"].count();
    }

    std::optional<HeapBlock> block_from(const Field& object) {
        if (!object.is_given()) return {};
        return HeapBlock{
            .number = object["number"].count(),
            .address = object["address"].address().value_or(0),
            .size = object["size"].is_given() ? std::optional(object["size"].count()) : std::nullopt,
            .allocated_at = stack_from(object["allocated_at"]),
            .freed_at = stack_from(object["freed_at"])};
    }

    BlockChange block_change_from(const Field& object) {
        BlockChange change{.event = object["event"].choice<BlockChange::Event>(to_string, 3),
                           .block = block_from(object).value_or(HeapBlock()),
                           .moved_to = object["moved_to"].address(),
                           .tid = Tid(object["tid"].integer()),
                           .comm = object["comm"].text()};
        const bool begins = change.event == BlockChange::Event::allocated;
        (begins ? change.block.allocated_at : change.block.freed_at) = stack_from(object["stack"]);
        return change;
    }

    /// Returns false for a kind from a later version.
    bool read_finding(const Field& object, Finding& finding) {
        while (to_string(finding.kind) != object["kind"].word()) {
            if (finding.kind == Finding::Kind::redundant_load) return false;
            finding.kind = static_cast<Finding::Kind>(static_cast<int>(finding.kind) + 1);
        }
        finding.count = object["count"].count();
        finding.share = std::clamp(object["share"].real(), 0.0, 1.0);
        finding.advice = object["advice"].text();
        finding.doubtful = object["doubtful"].truth();
        const Stack other_places = stack_from(object["other_places"]);
        finding.other_places.assign(other_places.begin(), other_places.end());
        read_hit(object["first"], finding.first);
        read_hit(object["second"], finding.second);
        finding.line = object["line"].list([this](const Field& member) {
            const auto thread = [](const Field& id) { return Tid(id.integer()); };
            const auto user = [this](const Field& each) {
                return Finding::User{Tid(each["tid"].integer()), each["comm"].text(),
                                     stack_from(each["stack"])};
            };
            return Finding::Member{member["path"].text(),          member["address"].address().value_or(0),
                                   member["size"].count(),         member["readers"].list(thread),
                                   member["writers"].list(thread), member["users"].list(user)};
        });
        return true;
    }

    Site site_from(const Field& object) {
        return {.watch = object["watch"].text(),
                .frame = frame_from(object),
                .stack = stack_from(object["stack"]),
                .tid = object["tid"].is_given() ? std::optional(Tid(object["tid"].integer())) : std::nullopt,
                .comm = object["comm"].text(),
                .count = object["count"].count(),
                .unchanged = object["unchanged"].count(),
                .net = typed_value(object, "net", "net_kind"),
                .last_value = typed_value(object, "last", "last_kind"),
                .block = block_from(object["block"]),
                .freed = object["freed"].truth(),
                .last_text = object["last_text"].text()};
    }

    /// The causes are delivered with the summary that follows them, so this returns false.
    bool keep_cause(const Field& object) {
        constexpr std::size_t most_causes = 1000;
        if (causes_.size() == most_causes) throw Malformed("there are more than 1,000 causes");
        Cause& cause = causes_.emplace_back(
            Cause{.blamed = object["blamed"].truth(), .reason = object["reason"].text()});
        for (auto kind = static_cast<int>(Cause::Kind::input); kind > 0; --kind)
            if (object["kind"].word() == to_string(static_cast<Cause::Kind>(kind)))
                cause.kind = static_cast<Cause::Kind>(kind);
        read_hit(object, cause.hit);
        return false;
    }

    Explanation explanation_from(const Field& object) {
        return {.verdict = object["verdict"].choice<Explanation::Verdict>(to_string),
                .runs = object["runs"].count(),
                .symptom = object["symptom"].text(),
                .stack = stack_from(object["symptom_stack"]),
                .causes = std::exchange(causes_, {}),
                .advice = object["advice"].text(),
                .watch_arguments = object["watch_arguments"].texts()};
    }

    Summary summary_from(const Field& object) {
        Summary summary{.hits = object["hits"].count(),
                        .lost = object["lost"].count(),
                        .gaps = object["gaps"].texts(),
                        .time_ns = object["time_ns"].count(),
                        .by = object["by"].choice<GroupBy>(to_string, 5),
                        .sites = object["sites"].list([this](const Field& site) { return site_from(site); })};
        if (object["samples"].is_given()) summary.samples = object["samples"].count();
        summary.call_paths = object["call_paths"].list([this](const Field& site) { return site_from(site); });
        if (object["verdict"].is_given()) summary.explanation = explanation_from(object);
        if (const auto& coverage = object["coverage"]; coverage.is_given())
            summary.coverage = {coverage["shared"].count(), coverage["tried"].count(), object["runs"].count(),
                                coverage["left_out"].count()};
        summary.weighted_by = object["weighted_by"].text();
        if (summary.exact() && object["exact"].is_given() && !object["exact"].truth())
            summary.gaps.emplace_back("the recording does not say why");
        summary.gap_codes = object["gap_codes"].texts();
        summary.gap_codes = gap_codes_of(summary);
        if (object["watched_share"].is_given()) summary.watched_share = object["watched_share"].real();
        if (const int signal = object["exit_signal"].integer(); signal > 0 && signal < 128)
            summary.exit = ExitStatus{.signal = signal};
        else if (object["exit"].is_given())
            summary.exit = ExitStatus{.code = object["exit"].integer()};
        summary.final_writes = object["final_writes"].list([this](const Field& write) {
            Hit hit;
            read_hit(write, hit);
            return hit;
        });
        summary.members = object["members"].list(
            [](const Field& member) { return std::pair(member["path"].text(), member["count"].count()); });
        return summary;
    }

    std::vector<Cause> causes_;
    dom::parser parser_;
    std::string padded_;
    dom::element root_;
    select::StackTable stacks_;
    std::unordered_map<std::size_t, Stack> shared_;
    std::size_t frames_shared_ = 0;
    std::unordered_map<std::string, Stacks, TextHash, std::equal_to<>> tails_;
};

RecordParser::RecordParser() : state_(std::make_unique<State>()) {}
RecordParser::~RecordParser() = default;

bool RecordParser::parse(std::string_view line, Record& record) {
    return state_->parse(line, record);
}

const RecordParser::Header& RecordParser::header() const noexcept {
    return state_->header;
}

}  // namespace trapline::report
