// The page: the files of page/, around the data of one run. page/model.js describes that data.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <tuple>

#include "base/text.hpp"

#include "page_source.hpp"
#include "report/finding_text.hpp"
#include "report/json.hpp"
#include "report/profile.hpp"
#include "report/sinks.hpp"
#include "report/story.hpp"
#include "report/text_summary.hpp"
#include "report/timeline.hpp"
#include "select/own_code.hpp"

namespace trapline::report {
namespace {

/// Numbers keys from 0, in the order in which they first come.
template <typename Key>
class Numbering {
public:
    std::size_t operator()(const Key& key) {
        const auto [entry, is_new] = numbers_.try_emplace(key, keys_.size());
        if (is_new) keys_.push_back(key);
        return entry->second;
    }

    const std::vector<Key>& keys() const noexcept { return keys_; }

private:
    std::map<Key, std::size_t> numbers_;
    std::vector<Key> keys_;
};

class HtmlSink final : public Sink {
public:
    explicit HtmlSink(Output output) : output_(std::move(output)) {}

    void write(const Record& record) override {
        std::visit([this](const auto& each) { this->put(each); }, record);
    }

    void flush() override {}

private:
    static constexpr std::size_t most_events = 200;

    struct Event {
        std::string_view kind;
        std::optional<std::uint64_t> time_ns;
        std::string text;
        Stack stack;
    };

    void put(const Start& start) {
        start_ = start;
        for (const WatchInfo& watch : start.watches) watches_(watch.watch);
    }

    void put(const Hit& hit) {
        const std::size_t watch = watches_(hit.watch);
        const std::size_t stack = stacks_.index_of(hit.stack);
        const std::size_t thread = threads_({hit.pid, hit.tid});
        thread_names_.resize(threads_.keys().size());
        thread_names_[thread] = hit.comm;
        const std::size_t series = series_({watch, stack, thread});
        timeline_.add(series, since_start(hit.time_ns), hit);
        sample_.add(hit, series, hits_by_writer_[{watch, stack, hit.freed}]++);
    }

    void put(const Lost& lost) {
        add_event({"lost", since_start(lost.time_ns), counted(lost.count, "hit") + " lost"});
    }

    void put(const Unseen& unseen) {
        add_event({"unseen", since_start(unseen.time_ns),
                   fmt::format("{} changed with no hit: {} → {}", printable(unseen.watch),
                               describe_value(unseen.old_value, unseen.old_text),
                               describe_value(unseen.new_value, unseen.new_text))});
    }

    void put(const Crash& crash) {
        const std::string fault = crash.address ? fmt::format(" at address {:#x}", *crash.address) : "";
        add_event({"crash", since_start(crash.time_ns),
                   fmt::format("{}{}{} in {}", printable(crash.signal), fault,
                               crash.instruction.empty() ? "" : " (" + printable(crash.instruction) + ')',
                               describe_thread(crash.comm, crash.pid, crash.tid)),
                   crash.stack});
    }

    void put(const Notice& notice) {
        if (notice.warning) add_event({"warning", {}, printable(notice.text)});
    }

    void put(const Finding& finding) { findings_.push_back(finding); }

    void put(const Moved& moved) {
        if (const auto& change = moved.block_change)
            add_event({"block", since_start(moved.time_ns),
                       printable(moved.watch) + ": " + describe_block_change(*change), change->stack()});
    }

    static void put(const Suspended& /*not_shown*/) {}
    static void put(const Progress& /*not_shown*/) {}

    void put(const Summary& summary) {
        json_.open('{');
        put_facts(summary);
        put_series();
        put_totals(summary);
        put_listed_hits();
        put_events();
        if (summary.samples) put_hunt(summary);
        if (summary.explanation) put_explanation(*summary.explanation);
        put_tables();
        json_.close('}');
        output_.write(page_before_data);
        output_.write(data_);
        output_.write(page_after_data);
        output_.close();
    }

    void add_event(Event event) {
        if (events_of_kind_[event.kind]++ < most_events) events_.push_back(std::move(event));
    }

    std::uint64_t since_start(std::uint64_t time_ns) {
        if (start_.time_ns == 0) start_.time_ns = time_ns;
        return time_ns - std::min(time_ns, start_.time_ns);
    }

    void put_real(double number) {
        std::isfinite(number) ? json_.raw(fmt::format("{}", number)) : json_.null();
    }

    void put_facts(const Summary& summary) {
        json_.key("command")
            .string(printable(join(start_.command, " ")))
            .key("host")
            .string(printable(start_.host));
        json_.key("engine").string(printable(start_.engine)).key("seesKernel").boolean(start_.sees_kernel);
        json_.key("startMs")
            .number(start_.wall_time_ns / 1'000'000)
            .key("durationNs")
            .number(since_start(summary.time_ns));
        json_.key("noun")
            .string(noun_for_hits(start_))
            .key("hits")
            .number(summary.hits)
            .key("lost")
            .number(summary.lost);
        json_.key("exit")
            .string(summary.exit ? describe_exit(*summary.exit) : "")
            .key("by")
            .string(to_string(summary.by));
        json_.key("watchedShare");
        put_real(summary.watched_share.value_or(NAN));
        json_.key("gaps").open('[');
        for (const std::string& gap : summary.gaps) json_.string(printable(gap));
        json_.close(']');
    }

    void put_series() {
        json_.key("sliceNs").number(timeline_.slice_ns()).key("series").open('[');
        for (std::size_t series = 0; const auto& [watch, stack, thread] : series_.keys()) {
            json_.open('{')
                .key("watch")
                .number(watch)
                .key("stack")
                .number(stack)
                .key("thread")
                .number(thread)
                .key("cells")
                .open('[');
            for (const Timeline::Cell& cell : timeline_.cells(series++)) {
                json_.open('[').number(cell.slice).number(cell.count);
                for (const double number : {cell.low, cell.high, cell.net}) put_real(number);
                json_.close(']');
            }
            json_.close(']').close('}');
        }
        json_.close(']');
    }

    void put_totals(const Summary& summary) {
        json_.key("totals").open('[');
        if (sample_.seen() < summary.hits) {
            for (const Sample& sample : samples_of(summary)) {
                json_.open('{')
                    .key("watch")
                    .number(watches_(sample.watch))
                    .key("stack")
                    .number(stacks_.index_of(sample.stack));
                json_.key("count").number(sample.count).close('}');
            }
        }
        json_.close(']');
    }

    void put_listed_hits() {
        json_.key("listed").open('[');
        for (const auto& [number, series, is_pinned, hit] : sample_.finish()) {
            json_.open('{').key("number").number(number).key("series").number(series).key("time").number(
                since_start(hit.time_ns));
            json_.key("path")
                .string(printable(hit.path.empty() ? hit.watch : hit.path))
                .key("change")
                .string(describe_change(hit, {}));
            json_.key("instruction").string(printable(hit.instruction));
            if (hit.stack_truncated) json_.key("truncated").boolean(true);
            if (!hit.origin.empty()) json_.key("origin").number(stacks_.index_of(hit.origin));
            if (hit.block) put_block(*hit.block, hit.freed);
            std::vector<std::string> facts;
            for (std::size_t i = 0; i < hit.show.size(); ++i)
                facts.push_back(printable(hit.show[i].first) + " = " + describe_shown(hit, i));
            for (const auto& [name, content] : hit.registers)
                facts.push_back(fmt::format("{}={:#x}", printable(name), content));
            if (!facts.empty()) json_.key("facts").string(join(facts, "   "));
            json_.close('}');
        }
        json_.close(']');
    }

    void put_block(const HeapBlock& block, bool freed) {
        json_.key("block").open('{').key("text").string(describe_block(block));
        if (!block.allocated_at.empty())
            json_.key("allocatedAt").number(stacks_.index_of(block.allocated_at));
        if (freed) json_.key("freedAt").number(stacks_.index_of(block.freed_at));
        json_.close('}');
    }

    void put_events() {
        json_.key("events").open('[');
        for (const Event& event : events_) {
            json_.open('{').key("kind").string(event.kind).key("text").string(event.text).key("time");
            event.time_ns ? json_.number(*event.time_ns) : json_.null();
            json_.key("stack").number(stacks_.index_of(event.stack)).close('}');
        }
        json_.close(']').key("unseen").number(events_of_kind_["unseen"]);
    }

    void put_hunt(const Summary& summary) {
        json_.key("hunt").open('{').key("quarry").string(printable(start_.hunt));
        json_.key("samples").number(summary.samples.value_or(0)).key("caveats").open('[');
        for (const std::string& caveat : caveats_of(start_, summary)) json_.string(caveat);
        json_.close(']').key("findings").open('[');
        for (const Finding& finding : findings_) put_finding(finding);
        json_.close(']').close('}');
    }

    void put_finding(const Finding& finding) {
        json_.open('{')
            .key("title")
            .string(title_of(finding.kind))
            .key("subject")
            .string(subject_of(finding));
        json_.key("extent").string(describe_extent(finding)).key("advice").string(printable(finding.advice));
        json_.key("sides").open('[');
        for (const Hit* side : {&finding.first, &finding.second}) {
            json_.open('{').key("text").string(describe_side(finding, *side));
            json_.key("instruction").string(printable(side->instruction));
            json_.key("stack").number(stacks_.index_of(side->stack)).close('}');
        }
        json_.close(']').key("line").open('[');
        for (const Finding::Member& member : finding.line) {
            json_.open('{').key("address").address(member.address);
            json_.key("path").string(printable(member.path)).key("size").number(member.size);
            json_.key("users").string(describe_users(member)).close('}');
        }
        json_.close(']').close('}');
    }

    void put_explanation(const Explanation& why) {
        json_.key("why").open('{').key("verdict").string(to_string(why.verdict)).key("runs").number(why.runs);
        json_.key("symptom").string(printable(why.symptom)).key("stack").number(stacks_.index_of(why.stack));
        json_.key("advice")
            .string(printable(why.advice))
            .key("command")
            .string(watch_command_of(start_, why));
        json_.key("causes").open('[');
        for (const Cause& cause : why.causes) {
            json_.open('{').key("kind").string(to_string(cause.kind)).key("blamed").boolean(cause.blamed);
            json_.key("reason").string(printable(cause.reason)).key("text").string(describe_cause(cause, {}));
            json_.key("instruction").string(printable(cause.hit.instruction));
            json_.key("stack").number(stacks_.index_of(cause.hit.stack)).close('}');
        }
        json_.close(']').close('}');
    }

    static std::string frame_json(const Frame& frame) {
        std::string text;
        JsonWriter json(text);
        json.open('{').key("name").string(short_function_of(frame)).key("place").string(location_of(frame));
        if (short_function_of(frame) != function_of(frame)) json.key("fullName").string(function_of(frame));
        if (!select::runtime_of(frame).empty()) json.key("runtime").string(select::runtime_of(frame));
        json.key("path")
            .string(printable(frame.file.empty() ? frame.module : frame.file))
            .key("source")
            .string(source_of(frame));
        json.key("mark")
            .string(mark_of(frame))
            .key("owner")
            .string(frame.kernel              ? "kernel"
                    : is_in_the_system(frame) ? "system"
                                              : "program");
        json.close('}');
        return text;
    }

    /// Last, as all that comes before adds to them.
    void put_tables() {
        // Frames that differ only in their addresses are one on the page.
        Numbering<std::string> frames;
        std::vector<std::size_t> on_page;
        for (const Frame& frame : stacks_.frames()) on_page.push_back(frames(frame_json(frame)));
        json_.key("stacks").open('[');
        for (std::size_t i = 0; i < stacks_.size(); ++i) {
            json_.open('[');
            for (const auto number : stacks_.numbers(i)) json_.number(on_page[number]);
            json_.close(']');
        }
        json_.close(']').key("frames").open('[');
        for (const std::string& frame : frames.keys()) json_.raw(frame);
        json_.close(']').key("threads").open('[');
        for (std::size_t i = 0; const auto& [pid, tid] : threads_.keys())
            json_.string(describe_thread(thread_names_[i++], pid, tid));
        json_.close(']').key("watches").open('[');
        for (const std::string& name : watches_.keys()) {
            const auto watch = std::ranges::find(start_.watches, name, &WatchInfo::watch);
            json_.open('{').key("name").string(printable(name));
            json_.key("type").string(watch != start_.watches.end() ? printable(watch->type) : "").close('}');
        }
        json_.close(']');
    }

    Output output_;
    Start start_;
    select::StackTable stacks_;
    Numbering<std::string> watches_;
    Numbering<std::pair<Pid, Tid>> threads_;
    std::vector<std::string> thread_names_;
    Numbering<std::tuple<std::size_t, std::size_t, std::size_t>> series_;  ///< Watch, stack and thread.
    std::map<std::tuple<std::size_t, std::size_t, bool>, std::uint64_t> hits_by_writer_;
    Timeline timeline_;
    HitSample sample_;
    std::vector<Event> events_;
    std::vector<Finding> findings_;
    std::map<std::string_view, std::uint64_t> events_of_kind_;
    std::string data_;
    JsonWriter json_{data_};
};

}  // namespace

std::unique_ptr<Sink> open_html_sink(Output output) {
    return std::make_unique<HtmlSink>(std::move(output));
}

}  // namespace trapline::report
