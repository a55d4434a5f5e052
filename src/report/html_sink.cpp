// The page: the files of page/, around the data of one run. page/model.js describes that data.
#include <fmt/format.h>

#include <cmath>
#include <map>
#include <tuple>

#include "base/text.hpp"

#include "page_source.hpp"
#include "report/finding_text.hpp"
#include "report/findings.hpp"
#include "report/html_stacks.hpp"
#include "report/json.hpp"
#include "report/numbering.hpp"
#include "report/profile.hpp"
#include "report/sinks.hpp"
#include "report/story.hpp"
#include "report/text_summary.hpp"
#include "report/timeline.hpp"

namespace trapline::report {
namespace {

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
        std::string instruction;
    };

    void put(const Start& start) {
        start_ = start;
        for (const WatchInfo& watch : start.watches) watches_(watch.watch);
    }

    void put(const Hit& hit) {
        const std::size_t watch = watches_(hit.watch);
        const std::size_t stack = stacks_.index_of(hit.stack);
        const std::size_t series = series_({watch, stack, note_thread(hit.pid, hit.tid, hit.comm)});
        value_names_[watch].add(hit);
        has_unnumbered_hits_ |= hit.number == 0;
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
                   fmt::format("{}{} in {}", printable(crash.signal), fault,
                               describe_thread(crash.comm, crash.pid, crash.tid)),
                   crash.stack, printable(crash.instruction)});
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
        put_listed_hits(summary);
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

    std::size_t note_thread(Pid pid, Tid tid, const std::string& name) {
        const std::size_t thread = threads_({pid, tid});
        thread_names_.resize(threads_.keys().size());
        thread_names_[thread] = name;
        return thread;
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
            const auto& sites = summary.by == GroupBy::function ? summary.call_paths : summary.sites;
            const std::vector<Sample> samples = samples_of(summary);
            for (std::size_t i = 0; i < sites.size(); ++i) put_total(sites[i], samples[i].stack);
        }
        json_.close(']');
    }

    void put_total(const Site& site, const Stack& stack) {
        json_.open('{').key("watch").number(watches_(site.watch));
        json_.key("stack").number(stacks_.index_of(stack));
        if (site.tid) {
            // A site does not say which process its thread is of.
            const auto known = std::ranges::find(threads_.keys(), *site.tid, &std::pair<Pid, Tid>::second);
            const Pid pid = known != threads_.keys().end() ? known->first : Pid(0);
            json_.key("thread").number(note_thread(pid, *site.tid, site.comm));
        }
        json_.key("count").number(site.count).key("net");
        put_real(exact_number(site.net));
        json_.close('}');
    }

    void put_listed_hits(const Summary& summary) {
        json_.key("hasRunNumbers").boolean(sample_.seen() >= summary.hits || !has_unnumbered_hits_);
        json_.key("listed").open('[');
        for (const auto& [number, series, is_pinned, hit] : sample_.finish()) {
            json_.open('{').key("number").number(hit.number != 0 ? hit.number : number);
            json_.key("series").number(series).key("time").number(since_start(hit.time_ns));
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
            json_.key("instruction").string(event.instruction);
            json_.key("stack").number(stacks_.index_of(event.stack)).close('}');
        }
        json_.close(']').key("unseen").number(events_of_kind_["unseen"]);
    }

    void put_hunt(const Summary& summary) {
        json_.key("hunt").open('{').key("quarry").string(printable(start_.hunt));
        const auto doubtful = std::ranges::count(findings_, true, &Finding::doubtful);
        json_.key("result").string(describe_result(findings_.size(), doubtful, summary));
        json_.key("samples").number(summary.samples.value_or(0)).key("caveats").open('[');
        for (const std::string& caveat : caveats_of(start_, summary)) json_.string(caveat);
        json_.close(']').key("findings").open('[');
        for (const Finding& finding : findings_) put_finding(finding);
        json_.close(']').close('}');
    }

    void put_finding(const Finding& finding) {
        json_.open('{').key("title").string(title_of(finding)).key("subject").string(subject_of(finding));
        json_.key("extent").string(describe_extent(finding)).key("advice").string(printable(finding.advice));
        json_.key("also").string(describe_other_places(finding)).key("sides").open('[');
        for (const Hit* side : {&finding.first, &finding.second}) {
            if (side == &finding.second && is_one_access(finding)) break;
            json_.open('{').key("text").string(describe_side(finding, *side));
            json_.key("instruction").string(printable(side->instruction));
            json_.key("stack").number(stacks_.index_of(side->stack)).close('}');
        }
        json_.close(']').key("line").open('[');
        for (const Finding::Member& member : finding.line) {
            json_.open('{').key("address").address(member.address);
            json_.key("path").string(printable(member.path)).key("size").number(member.size);
            put_users(member, finding.first.pid);
            json_.close('}');
        }
        json_.close(']').close('}');
    }

    void put_users(const Finding::Member& member, Pid pid) {
        json_.key("users").open('[');
        if (member.users.empty()) json_.open('{').key("text").string(describe_users(member)).close('}');
        for (const Finding::User& user : member.users) {
            const char* verb = std::ranges::count(member.writers, user.tid) != 0 ? "written" : "read";
            json_.open('{').key("text").string(
                fmt::format("{} by {}", verb, describe_thread(user.comm, pid, user.tid)));
            json_.key("stack").number(stacks_.index_of(user.stack)).close('}');
        }
        json_.close(']');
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

    /// Last, as all that comes before adds to them.
    void put_tables() {
        put_stack_tree(json_, stacks_);
        json_.key("threads").open('[');
        for (std::size_t i = 0; const auto& [pid, tid] : threads_.keys())
            json_.string(describe_thread(thread_names_[i++], pid, tid));
        json_.close(']').key("watches").open('[');
        for (const std::string& name : watches_.keys()) {
            const auto watch = std::ranges::find(start_.watches, name, &WatchInfo::watch);
            json_.open('{').key("name").string(printable(name));
            json_.key("type").string(watch != start_.watches.end() ? printable(watch->type) : "");
            json_.key("valueNames").open('[');
            for (const auto& [value, text] : value_names_[watches_(name)].names())
                json_.open('[').number(value).string(printable(text)).close(']');
            json_.close(']').close('}');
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
    std::map<std::size_t, ValueNames> value_names_;  ///< By watch.
    Timeline timeline_;
    HitSample sample_;
    bool has_unnumbered_hits_ = false;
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
