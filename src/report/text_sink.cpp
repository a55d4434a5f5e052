// Text for people.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.hpp"
#include "report/finding_text.hpp"
#include "report/findings.hpp"
#include "report/sinks.hpp"
#include "report/story.hpp"
#include "report/text_summary.hpp"
#include "report/thinning.hpp"

namespace trapline::report {
namespace {

class TextSink final : public Sink {
public:
    TextSink(Output output, const SinkOptions& options)
        : output_(std::move(output)), options_(options), paint_{options.colour} {}

    void write(const Record& record) override {
        std::visit([this](const auto& each) { put(each); }, record);
    }

    void flush() override { output_.flush(); }

private:
    void put(const Start& start) {
        start_ = start;
        print_paragraph(describe_start(start, paint_));
        output_.flush();
    }

    void put(const Hit& hit) {
        if (options_.summary_only) return;
        hits_ += 1 + hit.repeats;
        skipped_hits_ += hit.repeats;
        const auto detail = thinning_.judge(hit, hits_, options_.every_stack || options_.last_hits);
        if (detail == Thinning::Detail::nothing) {
            ++skipped_hits_;
            return;
        }
        if (options_.last_hits && hits_ == 1)
            print_paragraph(
                paint_(Ink::bold, fmt::format("the last {}s, oldest first:", noun_for_hits(start_))) + '\n');
        const std::string line = paint_(Ink::faint, fmt::format("#{}", hits_)) + "  " + headline(hit);
        if (options_.every_stack)
            print_paragraph(line + '\n' + registers(hit.registers) + details(hit));
        else if (detail == Thinning::Detail::stack)
            print_paragraph(line + '\n' + registers(hit.registers) +
                            details(hit, thinning_.show_origin(hit, hits_)));
        else
            print(line + reference(hit) + '\n' + registers(hit.registers));
    }

    void put(const Moved& moved) {
        if (moved.block_change) return put_block_change(moved, *moved.block_change);
        if (options_.summary_only || options_.last_hits || !admit_other(moved.time_ns)) return;
        const std::string where = moved.address ? fmt::format("is now at {:#x}", *moved.address) : "is gone";
        print(paint_(Ink::faint, printable(moved.watch) + ' ' + where) + '\n');
    }

    /// The stack comes with a hit after the free, where it matters.
    void put_block_change(const Moved& moved, const BlockChange& change) {
        if (options_.summary_only || (!options_.last_hits && !admit_other(moved.time_ns))) return;
        const std::string line = fmt::format("{}  {}   {}", paint_(Ink::bold, printable(moved.watch)),
                                             paint_(Ink::value, describe_block_change(change)),
                                             describe_thread(change.comm, moved.pid, change.tid));
        if (options_.every_stack)
            print_paragraph(line + '\n' + frames(change.stack()));
        else
            print(line + "   " + describe_allocator_caller(change.stack(), paint_) + '\n');
    }

    void put(const Unseen& unseen) {
        if (!admit_other(unseen.time_ns)) return;
        print(fmt::format(
            "{}  {} -> {}  {}\n",
            paint_(Ink::bold, printable(unseen.path.empty() ? unseen.watch : unseen.path)),
            describe_value(unseen.old_value, unseen.old_text),
            describe_value(unseen.new_value, unseen.new_text),
            paint_(Ink::warning, "changed with no hit: by the kernel, or through another mapping")));
    }

    void put(const Lost& lost) {
        unreported_loss_ += lost.count;
        if (thinning_.admits_line(lost.time_ns)) print("");
    }

    void put(const Crash& crash) {
        // The story begins with it.
        if (start_.why) return;
        const std::string fault = crash.address ? fmt::format(" at address {:#x}", *crash.address) : "";
        print_paragraph(
            paint_(Ink::alarm, "crash: " + printable(crash.signal) + fault) + "  in " +
            describe_thread(crash.comm, crash.pid, crash.tid) + '\n' + registers(crash.registers) +
            (crash.instruction.empty() ? "" : note(printable(crash.instruction))) + frames(crash.stack));
    }

    void put(const Finding& finding) {
        constexpr std::uint64_t most_of_a_kind = 10;
        ++findings_;
        if (finding.doubtful && doubtful_++ == 0)
            print_paragraph(paint_(Ink::bold, "These may be harmless, and --fail ignores them:") + '\n');
        const std::string title = title_of(finding);
        if (++findings_by_title_[title] > most_of_a_kind && !options_.every_stack) return;
        std::string text =
            fmt::format("{}  {}   {}\n", paint_(finding.doubtful ? Ink::warning : Ink::alarm, title),
                        paint_(Ink::bold, subject_of(finding)), describe_extent(finding));
        for (const Hit* side : {&finding.first, &finding.second})
            if (side == &finding.first || !is_one_access(finding))
                text += "  " + describe_side(finding, *side) + '\n' + details(*side);
        if (!finding.other_places.empty()) text += "  " + describe_other_places(finding) + '\n';
        Table members;
        for (const Finding::Member& member : finding.line)
            members.add({{fmt::format("{:#x}", member.address), Ink::faint},
                         {printable(member.path), Ink::bold},
                         {counted(member.size, "byte"), Ink::plain, true},
                         {describe_users(member)}});
        if (!finding.line.empty()) text += "  the cache line holds\n" + members.render(paint_, 6);
        print_paragraph(text + "  " + paint_(Ink::value, printable(finding.advice)) + '\n');
        ++findings_shown_;
    }

    void put(const Notice& notice) {
        print((notice.warning ? paint_(Ink::warning, "warning: ") : "") + printable(notice.text) + '\n');
    }

    void put(const Suspended& /*suspended*/) { print(""); }

    /// The table is drawn below the cursor, which is put back: erasing from the cursor down then never
    /// erases what the watched program has printed in the meantime.
    void put(const Progress& progress) {
        const int columns = output_.columns();
        if (columns == 0) return;
        const std::string table = describe_progress(start_, progress, progress_, paint_, columns - 1);
        const auto rows = std::ranges::count(table, '\n') + 1;
        std::string make_room;
        for (int i = 0; i < rows; ++i) make_room += "\033D";
        output_.write(fmt::format("\033[J{}\033[{}A\0337\n{}\0338", make_room, rows, table));
        output_.flush();
        table_is_drawn_ = true;
        progress_ = progress;
    }

    void put(const Summary& summary) {
        if (summary.explanation) {
            print_paragraph(describe_ending(summary, paint_) +
                            tell_story(start_, *summary.explanation, paint_, options_.every_stack));
            return output_.close();
        }
        for (const Hit& hit : summary.final_writes) {
            // In a short report, the stack is still in sight.
            constexpr std::uint64_t short_report = 20;
            const bool in_sight = thinning_.shown_with(hit) != 0 && hits_ <= short_report;
            print_paragraph("final write:  " + headline(hit) +
                            (in_sight ? reference(hit) + '\n' : '\n' + details(hit)));
        }
        if (!summary.samples || !start_.watches.empty()) {
            begin_paragraph();
            print_groups(start_, summary, paint_, options_,
                         [this](const std::string& lines) { print(lines); });
            after_paragraph_ = true;
        }
        if (summary.samples) print_paragraph(end_of_hunt(summary));
        print_paragraph(describe_ending(summary, paint_));
        output_.close();
    }

    std::string end_of_hunt(const Summary& summary) const {
        std::string text = paint_(Ink::bold, describe_result(findings_, doubtful_, summary));
        if (findings_shown_ < findings_)
            text += fmt::format("; the {} largest are shown, and -g shows all", findings_shown_);
        for (const std::string& caveat : caveats_of(start_, summary)) text += '\n' + caveat;
        return text + '\n';
    }

    std::string headline(const Hit& hit) const {
        std::string text = paint_(Ink::bold, printable(hit.path.empty() ? hit.watch : hit.path)) + "  " +
                           describe_change(hit, paint_);
        if (hit.freed) text += "  " + paint_(Ink::alarm, "AFTER FREE");
        for (std::size_t i = 0; i < hit.show.size(); ++i)
            text += fmt::format("   {} = {}", printable(hit.show[i].first),
                                paint_(Ink::value, describe_shown(hit, i)));
        text += "   " + describe_thread(hit.comm, hit.pid, hit.tid);
        if (start_.time_ns == 0 || hit.time_ns < start_.time_ns) return text;
        return text + "  " +
               paint_(Ink::faint,
                      fmt::format("{:.6f} s", static_cast<double>(hit.time_ns - start_.time_ns) / 1e9));
    }

    /// What stands for the stack on a hit's own line.
    std::string reference(const Hit& hit) {
        if (hit.stack.empty()) return "";
        const std::string text = "   " + describe_frame(hit.stack.front(), paint_);
        if (const std::uint64_t number = thinning_.shown_with(hit); number != 0)
            return text + paint_(Ink::faint, fmt::format(", as in #{}", number));
        const Frame* caller = telling_caller(hit.stack, hit.stack.begin());
        return caller != nullptr ? text + ", via " + describe_frame(*caller, paint_) : text;
    }

    std::string frames(const Stack& stack) const {
        return describe_stack(without_startup(stack), paint_,
                              options_.every_stack ? Frames::all : Frames::brief);
    }

    std::string note(std::string_view text) const { return "      " + paint_(Ink::faint, text) + '\n'; }

    std::string history(const HeapBlock& block) const {
        return "    " + describe_block(block) + " was freed by:\n" + frames(block.freed_at) +
               (block.allocated_at.empty() ? "" : "    and allocated by:\n" + frames(block.allocated_at));
    }

    /// `same_origin` is the number of a hit that has shown the origin, or 0.
    std::string details(const Hit& hit, std::uint64_t same_origin = 0) const {
        std::string text = hit.instruction.empty() ? "" : note(printable(hit.instruction));
        text += hit.stack.empty() ? note("(stack unknown)") : frames(hit.stack);
        if (hit.stack_truncated) text += note("... the outer frames are missing");
        if (hit.freed && hit.block) return text + history(*hit.block);
        if (hit.origin.empty()) return text;
        if (same_origin == 0) return text + "    watched since:\n" + frames(hit.origin);
        return text + "    watched since: " + describe_frame(hit.origin.front(), paint_) +
               paint_(Ink::faint, fmt::format(", as in #{}", same_origin)) + '\n';
    }

    std::string registers(const std::vector<std::pair<std::string, std::uint64_t>>& all) const {
        constexpr std::size_t per_row = 4;
        if (!options_.registers) return "";
        Table table;
        std::vector<Table::Cell> row;
        for (const auto& each : all) {
            row.push_back({printable(each.first), Ink::faint});
            row.push_back({fmt::format("{:016x}", each.second)});
            if (row.size() == 2 * per_row || &each == &all.back()) table.add(std::exchange(row, {}));
        }
        return table.render(paint_, 6);
    }

    bool admit_other(std::uint64_t time_ns) {
        const bool admitted = options_.every_stack || thinning_.admits_line(time_ns);
        skipped_others_ += !admitted;
        return admitted;
    }

    /// What has been left out since the last line.
    std::string take_omissions() {
        std::vector<std::string> skipped;
        if (skipped_hits_ != 0)
            skipped.push_back(counted(std::exchange(skipped_hits_, 0), noun_for_hits(start_)) +
                              " from places shown above");
        if (skipped_others_ != 0)
            skipped.push_back(counted(std::exchange(skipped_others_, 0), "other event"));
        std::string text;
        if (!skipped.empty())
            text =
                paint_(Ink::faint,
                       "... not shown: " + join(skipped, " and ") +
                           (std::exchange(thinned_, true) ? "" : " (the counts stay exact; -g shows all)")) +
                '\n';
        if (unreported_loss_ != 0)
            text +=
                paint_(Ink::alarm, "... lost: " + counted(std::exchange(unreported_loss_, 0), "hit")) + '\n';
        return text;
    }

    void print(const std::string& lines) {
        if (std::exchange(table_is_drawn_, false)) output_.write("\033[J");
        const std::string text = take_omissions() + lines;
        if (text.empty()) return;
        output_.write(std::exchange(after_paragraph_, false) ? '\n' + text : text);
        is_blank_ = false;
    }

    void begin_paragraph() {
        print("");
        after_paragraph_ = !is_blank_;
    }

    /// With a blank line before and after.
    void print_paragraph(const std::string& lines) {
        if (lines.empty()) return;
        begin_paragraph();
        print(lines);
        after_paragraph_ = true;
    }

    Output output_;
    SinkOptions options_;
    Painter paint_;
    Start start_;
    Progress progress_;
    Thinning thinning_;
    std::uint64_t hits_ = 0;
    std::uint64_t findings_ = 0;
    std::uint64_t findings_shown_ = 0;
    std::uint64_t doubtful_ = 0;
    std::map<std::string, std::uint64_t> findings_by_title_;
    std::uint64_t skipped_hits_ = 0;
    std::uint64_t skipped_others_ = 0;
    std::uint64_t unreported_loss_ = 0;
    bool thinned_ = false;
    bool is_blank_ = true;
    bool after_paragraph_ = false;
    bool table_is_drawn_ = false;
};

}  // namespace

std::unique_ptr<Sink> open_text_sink(Output output, const SinkOptions& options) {
    return std::make_unique<TextSink>(std::move(output), options);
}

}  // namespace trapline::report
