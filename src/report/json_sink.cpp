// The recording: one JSON object a line. docs/records.md describes the keys.
#include "base/codes.hpp"
#include "base/frame_pool.hpp"
#include "report/json.hpp"
#include "report/sinks.hpp"

namespace trapline::report {
namespace {

class JsonSink final : public Sink {
public:
    JsonSink(Output output, const SinkOptions& options) : output_(std::move(output)), options_(options) {}

    void write(const Record& record) override {
        line_.clear();
        written_of_line_ = 0;
        std::visit([this](const auto& each) { this->put(each); }, record);
        if (line_.empty()) return;
        output_.write(line_ += "}\n");
        if (std::holds_alternative<Start>(record)) output_.flush();
        if (std::holds_alternative<Summary>(record)) output_.close();
    }

    void flush() override { output_.flush(); }

private:
    JsonWriter& begin(std::string_view type) { return json_.open('{').key("type").string(type); }

    void put(const Start& start) {
        begin("start").key("format").number(recording_format).key("engine").string(start.engine);
        json_.key("watches").open('[');
        for (const WatchInfo& watch : start.watches) {
            json_.open('{').key("watch").string(watch.watch).key("access").string(to_string(watch.access));
            json_.key("cover").string(to_string(watch.cover)).key("address").address(watch.address);
            json_.key("size").number(watch.size).key("value_type").string_or_null(watch.type).close('}');
        }
        json_.close(']').key("sees_kernel").boolean(start.sees_kernel);
        put_strings("command", start.command);
        put_ids("pids", start.pids);
        json_.key("host").string(start.host).key("time_ns").number(start.time_ns);
        json_.key("wall_time_ns").number(start.wall_time_ns).key("version").string(version());
        json_.key("by").string(to_string(options_.by));
        if (start.why) json_.key("why").boolean(true);
        if (!start.hunt.empty()) json_.key("hunt").string(start.hunt);
        if (options_.summary_only || options_.last_hits)
            json_.key("keeps").string(options_.summary_only ? "summary" : "last");
    }

    void put(const Hit& hit) {
        if (options_.summary_only) return;
        begin("hit");
        if (hit.number != 0) json_.key("number").number(hit.number);
        put_hit_keys(hit);
    }

    void put(const Moved& moved) {
        if (moved.block_change) return put_block_change(moved, *moved.block_change);
        begin("moved").key("watch").string(moved.watch).key("address").address(moved.address);
        json_.key("time_ns").number(moved.time_ns).key("pid").number(moved.pid.value);
    }

    void put_block_change(const Moved& moved, const BlockChange& change) {
        if (options_.summary_only) return;
        begin("block").key("watch").string(moved.watch).key("event").string(to_string(change.event));
        put_block_keys(change.block);
        if (change.moved_to) json_.key("moved_to").address(change.moved_to);
        json_.key("watch_address").address(moved.address).key("time_ns").number(moved.time_ns);
        json_.key("pid")
            .number(moved.pid.value)
            .key("tid")
            .number(change.tid.value)
            .key("comm")
            .string(change.comm);
        put_stack("stack", change.stack());
        if (change.event != BlockChange::Event::allocated)
            put_stack("allocated_at", change.block.allocated_at);
    }

    void put_block_keys(const HeapBlock& block) {
        json_.key("number").number(block.number).key("address");
        json_.address(block.number != 0 ? std::optional(block.address) : std::nullopt).key("size");
        block.size ? json_.number(*block.size) : json_.null();
    }

    void put_block(const std::optional<HeapBlock>& block, bool freed) {
        if (freed) json_.key("freed").boolean(true);
        if (!block) return;
        json_.key("block").open('{');
        put_block_keys(*block);
        put_stack("allocated_at", block->allocated_at);
        if (!block->freed_at.empty()) put_stack("freed_at", block->freed_at);
        json_.close('}');
    }

    void put_registers(const std::vector<std::pair<std::string, std::uint64_t>>& registers) {
        if (registers.empty()) return;
        json_.key("registers").open('{');
        for (const auto& [name, content] : registers) json_.quoted_key(name).address(content);
        json_.close('}');
    }

    void put(const Unseen& unseen) {
        begin("unseen").key("watch").string(unseen.watch).key("path").string(unseen.path);
        put_value("old", "old_kind", unseen.old_value);
        put_text("old_text", unseen.old_value, unseen.old_text);
        put_value("new", "new_kind", unseen.new_value);
        put_text("new_text", unseen.new_value, unseen.new_text);
        json_.key("time_ns").number(unseen.time_ns).key("pid").number(unseen.pid.value);
    }

    void put(const Lost& lost) {
        begin("lost").key("count").number(lost.count).key("time_ns").number(lost.time_ns);
    }

    void put(const Crash& crash) {
        begin("crash").key("signal").string(crash.signal).key("address").address(crash.address);
        json_.key("time_ns").number(crash.time_ns).key("pid").number(crash.pid.value);
        json_.key("tid").number(crash.tid.value).key("comm").string(crash.comm);
        json_.key("instruction").string_or_null(crash.instruction);
        put_registers(crash.registers);
        put_stack("stack", crash.stack);
    }

    void put(const Finding& finding) {
        begin("finding").key("kind").string(to_string(finding.kind)).key("count").number(finding.count);
        json_.key("share").value(finding.share).key("advice").string(finding.advice);
        if (finding.doubtful) json_.key("doubtful").boolean(true);
        if (finding.weak()) json_.key("weak").boolean(true);
        if (!finding.other_places.empty()) put_stack("other_places", Stack(finding.other_places));
        json_.key("first").open('{');
        put_hit_keys(finding.first);
        json_.close('}').key("second").open('{');
        put_hit_keys(finding.second);
        json_.close('}');
        if (finding.line.empty()) return;
        json_.key("line").open('[');
        for (const Finding::Member& member : finding.line) {
            json_.open('{').key("path").string(member.path).key("address").address(member.address);
            json_.key("size").number(member.size);
            put_ids("readers", member.readers);
            put_ids("writers", member.writers);
            json_.key("users").open('[');
            for (const Finding::User& user : member.users) {
                json_.open('{').key("tid").number(user.tid.value).key("comm").string(user.comm);
                put_stack("stack", user.stack);
                json_.close('}');
            }
            json_.close(']').close('}');
        }
        json_.close(']');
    }

    void put(const Notice& notice) {
        begin("notice").key("warning").boolean(notice.warning).key("text").string(notice.text);
        json_.key("code").string(notice.code.empty() ? Code("unknown").name() : notice.code);
    }

    static void put(const Suspended& /*unrecorded*/) {}
    static void put(const Progress& /*unrecorded*/) {}

    /// A whole line.
    void put_cause(const Cause& cause) {
        begin("cause").key("kind").string(to_string(cause.kind));
        if (cause.blamed) json_.key("blamed").boolean(true);
        json_.key("reason").string_or_null(cause.reason);
        put_hit_keys(cause.hit);
        output_.write(line_ += "}\n");
        line_.clear();
    }

    void put_explanation(const Explanation& explanation) {
        json_.key("runs").number(explanation.runs).key("verdict").string(to_string(explanation.verdict));
        json_.key("symptom")
            .string_or_null(explanation.symptom)
            .key("advice")
            .string_or_null(explanation.advice);
        put_strings("watch_arguments", explanation.watch_arguments);
        put_stack("symptom_stack", explanation.stack);
    }

    void put(const Summary& summary) {
        if (summary.explanation)
            for (const Cause& cause : summary.explanation->causes) put_cause(cause);
        begin("summary").key("hits").number(summary.hits).key("lost").number(summary.lost);
        json_.key("exact").boolean(summary.exact()).key("exit");
        summary.exit ? json_.number(summary.exit->shell_status()) : json_.null();
        if (summary.exit && summary.exit->signal != 0) json_.key("exit_signal").number(summary.exit->signal);
        if (summary.explanation) put_explanation(*summary.explanation);
        put_strings("gaps", summary.gaps);
        put_strings("gap_codes", gap_codes_of(summary));
        if (summary.watched_share) json_.key("watched_share").value(*summary.watched_share);
        if (summary.samples)
            json_.key("samples").number(*summary.samples).key("weighted_by").string(summary.weighted_by);
        if (const auto& coverage = summary.coverage) {
            json_.key("coverage").open('{').key("shared").number(coverage->shared);
            json_.key("tried").number(coverage->tried).key("left_out").number(coverage->left_out).close('}');
            json_.key("runs").number(coverage->runs);
        }
        json_.key("time_ns").number(summary.time_ns).key("by").string(to_string(summary.by));
        json_.key("sites").open('[');
        for (const Site& site : summary.sites) put_site(site);
        if (summary.by == GroupBy::function || !summary.call_paths.empty()) {
            json_.close(']').key("call_paths").open('[');
            for (const Site& path : summary.call_paths) put_site(path);
        }
        json_.close(']').key("final_writes").open('[');
        for (const Hit& hit : summary.final_writes) {
            json_.open('{');
            put_hit_keys(hit);
            json_.close('}');
        }
        json_.close(']').key("members").open('[');
        for (const auto& [path, count] : summary.members)
            json_.open('{').key("path").string(path).key("count").number(count).close('}');
        json_.close(']');
    }

    void put_hit_keys(const Hit& hit) {
        json_.key("watch").string(hit.watch).key("path").string(hit.path).key("address").address(hit.address);
        json_.key("size").number(hit.size).key("access").string(to_string(hit.access));
        put_value("old", "old_kind", hit.old_value);
        put_text("old_text", hit.old_value, hit.old_text);
        put_value("new", "new_kind", hit.new_value);
        put_text("new_text", hit.new_value, hit.new_text);
        if (hit.approximate) json_.key("approximate").boolean(true);
        json_.key("time_ns")
            .number(hit.time_ns)
            .key("pid")
            .number(hit.pid.value)
            .key("tid")
            .number(hit.tid.value);
        json_.key("comm").string(hit.comm).key("cpu");
        hit.cpu >= 0 ? json_.number(hit.cpu) : json_.null();
        json_.key("kernel")
            .boolean(hit.kernel)
            .key("ip")
            .address(hit.ip)
            .key("instruction")
            .string_or_null(hit.instruction);
        if (!hit.show.empty()) put_shown(hit);
        put_registers(hit.registers);
        put_block(hit.block, hit.freed);
        // The stacks go last, where the reader can know them again without parsing them.
        put_stack("stack", hit.stack);
        if (hit.stack_truncated) json_.key("stack_truncated").boolean(true);
        if (!hit.origin.empty()) put_stack("origin", hit.origin);
    }

    void put_shown(const Hit& hit) {
        json_.key("show").open('{');
        for (const auto& [expression, value] : hit.show) json_.quoted_key(expression).value(value);
        json_.close('}').key("show_kinds").open('{');
        for (const auto& [expression, value] : hit.show)
            if (const std::string kind = kind_of(value); !kind.empty())
                json_.quoted_key(expression).string(kind);
        json_.close('}');
        if (std::ranges::all_of(hit.show_texts, &std::string::empty)) return;
        json_.key("show_texts").open('{');
        for (std::size_t i = 0; i < std::min(hit.show.size(), hit.show_texts.size()); ++i)
            if (!hit.show_texts[i].empty()) json_.quoted_key(hit.show[i].first).string(hit.show_texts[i]);
        json_.close('}');
    }

    void put_site(const Site& site) {
        json_.open('{').key("watch").string(site.watch).frame(site.frame).key("count").number(site.count);
        put_value("net", "net_kind", site.net);
        json_.key("unchanged").number(site.unchanged);
        put_value("last", "last_kind", site.last_value);
        put_text("last_text", site.last_value, site.last_text);
        if (site.tid) json_.key("tid").number(site.tid->value).key("comm").string(site.comm);
        // Readers limit the length of a line.
        const auto has_room = [this] { return written_of_line_ + line_.size() < longest_line / 4; };
        if (has_room()) put_stack("stack", site.stack);
        put_block(has_room() ? site.block : std::nullopt, site.freed);
        write_if_long();
        json_.close('}');
    }

    /// For the moment before a closing bracket, which needs no comma.
    void write_if_long() {
        if (line_.size() < 1 << 20) return;
        output_.write(line_);
        written_of_line_ += line_.size();
        line_.clear();
    }

    void put_text(std::string_view name, const Value& value, const std::string& text) {
        if (is_known(value) && !text.empty()) json_.key(name).string(text);
    }

    void put_value(std::string_view name, std::string_view kind_name, const Value& value) {
        json_.key(name).value(value);
        if (const std::string kind = kind_of(value); !kind.empty()) json_.key(kind_name).string(kind);
    }

    void put_strings(std::string_view name, const std::vector<std::string>& texts) {
        json_.key(name).open('[');
        for (const std::string& text : texts) json_.string(text);
        json_.close(']');
    }

    void put_ids(std::string_view name, const auto& ids) {
        json_.key(name).open('[');
        for (const auto id : ids) json_.number(id.value);
        json_.close(']');
    }

    void put_stack(std::string_view name, const Stack& stack) {
        const auto object_of = [](const Frame& frame) {
            std::string text;
            JsonWriter(text).open('{').frame(frame).close('}');
            return text;
        };
        json_.key(name).open('[');
        frame_json_.for_each(stack, object_of, [this](const std::string& text) { json_.raw(text); });
        json_.close(']');
    }

    Output output_;
    SinkOptions options_;
    std::string line_;
    JsonWriter json_{line_};
    std::size_t written_of_line_ = 0;  ///< What is no longer in `line_`.
    FrameCache<std::string> frame_json_;
};

}  // namespace

std::unique_ptr<Sink> open_json_sink(Output output, const SinkOptions& options) {
    return std::make_unique<JsonSink>(std::move(output), options);
}

}  // namespace trapline::report
