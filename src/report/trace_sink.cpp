// The Trace Event format's JSON object form, which Perfetto and chrome://tracing read.
#include <fmt/format.h>

#include <unordered_map>
#include <utility>

#include "base/text.hpp"
#include "report/json.hpp"
#include "report/sinks.hpp"
#include "report/wording.hpp"
#include "select/stack_cache.hpp"
#include "select/values.hpp"

namespace trapline::report {
namespace {

class TraceSink final : public Sink {
public:
    explicit TraceSink(Output output) : output_(std::move(output)) {}

    void write(const Record& record) override {
        text_.clear();
        std::visit([this](const auto& each) { this->put(each); }, record);
        output_.write(text_);
        if (std::holds_alternative<Summary>(record)) output_.close();
    }

    void flush() override { output_.flush(); }

private:
    /// Opens an event and its `args`, for `end_event` to close. The format counts microseconds.
    JsonWriter& begin_event(std::string_view phase, std::string_view name, std::uint64_t time_ns, Pid pid,
                            Tid tid, std::string_view scope = {}) {
        text_ += std::exchange(has_events_, true) ? ",\n" : "\n";
        json_.open('{').key("ph").string(phase).key("name").string(name).key("cat").string("trapline");
        json_.key("ts").raw(fmt::format("{}.{:03}", time_ns / 1000, time_ns % 1000));
        json_.key("pid").number(pid.value).key("tid").number(tid.value);
        if (!scope.empty()) json_.key("s").string(scope);
        return json_.key("args").open('{');
    }

    void end_event() { json_.close('}').close('}'); }

    void put(const Start& /*start*/) { text_ += R"({"displayTimeUnit":"ns","traceEvents":[)"; }

    void put(const Hit& hit) {
        name_thread(hit);
        const std::string name = hit.stack.empty() ? "?" : function_of(hit.stack.front());
        begin_event("i", name, hit.time_ns, hit.pid, hit.tid, "t").key("watch").string(hit.watch);
        json_.key("path").string(hit.path).key("access").string(to_string(hit.access));
        json_.key("old").value(hit.old_value).key("new").value(hit.new_value);
        if (hit.approximate) json_.key("approximate").boolean(true);
        for (const auto& [expression, value] : hit.show) json_.quoted_key("show " + expression).value(value);
        put_stack(hit.stack);
        end_event();
        put_counter(hit.watch, hit.new_value, hit.time_ns, hit.pid);
    }

    void put(const Unseen& unseen) {
        begin_event("i", "changed with no hit", unseen.time_ns, unseen.pid, Tid(unseen.pid.value), "p");
        json_.key("watch")
            .string(unseen.watch)
            .key("old")
            .value(unseen.old_value)
            .key("new")
            .value(unseen.new_value);
        end_event();
        put_counter(unseen.watch, unseen.new_value, unseen.time_ns, unseen.pid);
    }

    void put(const Moved& moved) {
        if (const auto& change = moved.block_change) {
            begin_event("i", describe_block_change(*change), moved.time_ns, moved.pid, change->tid, "t");
            json_.key("watch").string(moved.watch);
            put_stack(change->stack());
            return end_event();
        }
        begin_event("i", "moved", moved.time_ns, moved.pid, Tid(moved.pid.value), "p");
        json_.key("watch").string(moved.watch).key("address").address(moved.address);
        end_event();
    }

    void put(const Lost& lost) {
        begin_event("i", "lost hits", lost.time_ns, {}, {}, "g").key("count").number(lost.count);
        end_event();
    }

    void put(const Crash& crash) {
        begin_event("i", crash.signal, crash.time_ns, crash.pid, crash.tid, "p")
            .key("address")
            .address(crash.address);
        put_stack(crash.stack);
        end_event();
    }

    void put(const Finding& finding) {
        for (const Hit* side : {&finding.first, &finding.second}) {
            name_thread(*side);
            begin_event("i", to_string(finding.kind), side->time_ns, side->pid, side->tid, "t");
            json_.key("path").string(side->path).key("access").string(to_string(side->access));
            json_.key("count").number(finding.count).key("share").value(finding.share);
            put_stack(side->stack);
            end_event();
        }
    }

    void put(const Summary& summary) {
        text_ += "\n]";
        json_.key("otherData").open('{').key("hits").number(summary.hits).key("lost").number(summary.lost);
        json_.key("exact").boolean(summary.exact()).key("gaps").string(join(summary.gaps, "; "));
        text_ += "}}\n";
    }

    static void put(const Notice& /*untimed*/) {}
    static void put(const Suspended& /*untimed*/) {}
    static void put(const Progress& /*unrecorded*/) {}

    void name_thread(const Hit& hit) {
        std::string& name = thread_names_[hit.tid.value];
        if (name == hit.comm) return;
        name = hit.comm;
        for (const std::string_view what : {"thread_name", "process_name"}) {
            begin_event("M", what, 0, hit.pid, hit.tid).key("name").string(name);
            end_event();
            if (hit.pid.value != hit.tid.value) break;
        }
    }

    void put_counter(const std::string& watch, const Value& value, std::uint64_t time_ns, Pid pid) {
        const auto number = select::as_number(value);
        if (!number) return;
        begin_event("C", watch, time_ns, pid, Tid(pid.value)).key("value").raw(fmt::format("{}", *number));
        end_event();
    }

    /// As an argument: Perfetto does not show the format's own `stackFrames`.
    void put_stack(const Stack& stack) {
        json_.key("stack").raw(stack_json_.result_for(stack, [](const Stack& each) {
            std::vector<std::string> lines;
            for (const Frame& frame : each) lines.push_back(function_of(frame) + ' ' + location_of(frame));
            return to_json(join(lines, "\n"));
        }));
    }

    Output output_;
    std::string text_;
    JsonWriter json_{text_};
    bool has_events_ = false;
    std::unordered_map<int, std::string> thread_names_;
    select::StackCache<std::string> stack_json_;
};

}  // namespace

std::unique_ptr<Sink> open_trace_sink(Output output) {
    return std::make_unique<TraceSink>(std::move(output));
}

}  // namespace trapline::report
