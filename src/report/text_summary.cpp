#include "report/text_summary.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/frame_pool.hpp"
#include "base/text.hpp"
#include "report/call_tree_text.hpp"
#include "select/groups.hpp"

namespace trapline::report {
namespace {

std::string describe_watch(const WatchInfo& watch, Painter paint) {
    constexpr std::array purposes{"writes", "reads", "reads and writes", "execution"};
    constexpr std::array covers{"by debug register", "by page protection", "by sampling", "once it exists"};
    std::vector<std::string> facts;
    if (watch.access != Access::execute && !watch.type.empty()) facts.push_back(printable(watch.type));
    if (watch.access != Access::execute && watch.size != 0) facts.push_back(counted(watch.size, "byte"));
    if (watch.address) facts.push_back(fmt::format("at {:#x}", *watch.address));
    return fmt::format("{}{} for {}, {}", paint(Ink::bold, printable(watch.watch)),
                       facts.empty() ? "" : " (" + join(facts, ", ") + ')',
                       purposes[static_cast<std::size_t>(watch.access)],
                       covers[static_cast<std::size_t>(watch.cover)]);
}

/// Never 0% or 100% unless it is exactly that.
std::string describe_share(std::uint64_t part, std::uint64_t whole) {
    const double percent = whole == 0 ? 0 : 100.0 * static_cast<double>(part) / static_cast<double>(whole);
    if (part != 0 && percent < 1) return "<1%";
    return part < whole && percent > 99 ? ">99%" : fmt::format("{:.0f}%", percent);
}

std::string describe_route(const Site& site, GroupBy by) {
    if (site.stack.empty()) return "";
    const Frame* caller = telling_caller(
        site.stack, by == GroupBy::caller ? select::caller_in(site.stack) : site.stack.begin());
    return caller != nullptr ? describe_frame(*caller, {}) : "";
}

std::string net_cell(const Site& site) {
    return site.unchanged == site.count ? "unchanged" : describe_net(site.net);
}

std::string describe_tenant(const Site& site) {
    if (!site.block) return site.freed ? "freed" : "";
    const HeapBlock& block = *site.block;
    return fmt::format(
        "{}{}{}", site.freed ? "freed " : "", block.number != 0 ? std::to_string(block.number) : "others",
        block.allocated_at.empty() ? "" : ", from " + describe_allocator_caller(block.allocated_at, {}));
}

/// The cells that say which group a row is.
void add_identity(std::vector<Table::Cell>& row, const Start& start, const Site& site) {
    row.push_back({start.watches.size() != 1 ? printable(site.watch) : "", Ink::bold});
    row.push_back({site.tid ? describe_thread(site.comm, {}, *site.tid) : ""});
    row.push_back({short_function_of(site.frame), Ink::name});
    row.push_back({location_of(site.frame)});
}

std::vector<Cell> ranking_row(const Start& start, const Summary& summary, const Site& site) {
    std::vector<Cell> row{{grouped(site.count), Ink::bold, true},
                          {describe_share(site.count, summary.hits), Ink::plain, true}};
    add_identity(row, start, site);
    row.push_back({summary.by == GroupBy::stack ? "" : describe_route(site, summary.by)});
    row.push_back({noun_for_hits(start) == "read" ? "" : net_cell(site), Ink::plain, true});
    row.push_back({describe_tenant(site), site.freed ? Ink::alarm : Ink::plain});
    return row;
}

void print_ranking(const Start& start, const Summary& summary, Painter paint, const SinkOptions& options,
                   const Print& print) {
    if (summary.by == GroupBy::function)
        return print(describe_call_tree(summary, paint, options.every_stack));
    constexpr std::size_t top = 30;
    constexpr std::size_t bottom = 10;
    constexpr std::size_t indent = 2;
    const std::span<const Site> sites = select::ranked_sites(summary);
    const bool in_full = options.summary_only || options.every_stack;
    const bool is_cut = !in_full && summary.by == GroupBy::site && sites.size() > 2 * top;
    const std::span<const Site> first = is_cut ? sites.first(top) : sites;
    const std::span<const Site> last = sites.last(is_cut ? bottom : 0);
    Columns columns({"count", "share", "watch", "thread",
                     summary.by == GroupBy::thread ? "mostly in" : "function", "place", "mostly via", "net",
                     "block"});
    for (const std::span<const Site> part : {first, last})
        for (const Site& site : part) columns.measure(ranking_row(start, summary, site));

    const auto print_site = [&](const Site& site) {
        print(columns.render(ranking_row(start, summary, site), paint, indent));
        if (summary.by == GroupBy::stack)
            print(describe_stack(without_startup(expanded_copy(site.stack)), paint,
                                 options.every_stack ? Frames::all : Frames::own));
    };
    print(columns.render_titles(paint, indent));
    std::ranges::for_each(first, print_site);
    if (is_cut)
        print(paint(Ink::faint, fmt::format("  ... {} more; --summary-only or -g lists them all",
                                            grouped(sites.size() - top - bottom))) +
              '\n');
    std::ranges::for_each(last, print_site);
}

std::string describe_loss(std::uint64_t lost, Painter paint) {
    return lost == 0 ? "none lost" : paint(Ink::alarm, grouped(lost) + " lost");
}

}  // namespace

std::string describe_start(const Start& start, Painter paint) {
    const std::string engine =
        start.engine.empty() ? "" : fmt::format("with the {} engine", printable(start.engine));
    std::string text = start.hunt.empty() ? "" : "hunting " + paint(Ink::bold, printable(start.hunt)) + '\n';
    if (start.watches.size() == 1) {
        text += fmt::format("watching {}, {}\n", describe_watch(start.watches[0], paint), engine);
    } else if (!start.watches.empty()) {
        text += fmt::format("watching, {}:\n", engine);
        for (const WatchInfo& watch : start.watches) text += "  " + describe_watch(watch, paint) + '\n';
    }
    const auto is_data = [](const WatchInfo& watch) { return watch.access != Access::execute; };
    if (!start.sees_kernel && std::ranges::any_of(start.watches, is_data))
        text += paint(Ink::warning, fmt::format("{} by system calls, such as read(2), are not seen",
                                                noun_for_hits(start) == "write" ? "writes" : "accesses")) +
                '\n';
    return text;
}

std::string_view noun_for_hits(const Start& start) {
    const auto all_are = [&](Access access) {
        return !start.watches.empty() && std::ranges::all_of(start.watches, [&](const WatchInfo& watch) {
            return watch.access == access;
        });
    };
    return all_are(Access::write) ? "write" : all_are(Access::read) ? "read" : "hit";
}

void print_groups(const Start& start, const Summary& summary, Painter paint, const SinkOptions& options,
                  const Print& print) {
    constexpr std::array group_nouns{"place", "caller", "stack", "thread", "function"};
    std::string text = paint(Ink::bold, counted(summary.hits, noun_for_hits(start)));
    if (!summary.sites.empty())
        text += " from " + counted(select::ranked_sites(summary).size(),
                                   group_nouns[static_cast<std::size_t>(summary.by)]);
    std::uint64_t after_free = 0;
    for (const Site& site : summary.by == GroupBy::function ? summary.call_paths : summary.sites)
        after_free += site.freed ? site.count : 0;
    if (after_free != 0) text += ", " + paint(Ink::alarm, grouped(after_free) + " after a free");
    print(text + ", " + describe_loss(summary.lost, paint) + '\n');
    print_ranking(start, summary, paint, options, print);
    // The final write has named the only one.
    if (summary.members.empty() ||
        (summary.members.front().second == summary.hits && !summary.final_writes.empty()))
        return;

    Table members;
    for (const auto& [path, count] : summary.members)
        members.add({{grouped(count), Ink::bold, true}, {printable(path)}});
    print("\ntouched most:\n" + members.render(paint, 2));
}

std::string describe_ending(const Summary& summary, Painter paint) {
    std::string text;
    if (summary.watched_share)
        text += fmt::format("watched {:.3g}% of the time and bytes; the counts are of that part alone\n",
                            *summary.watched_share * 100);
    for (const std::string& gap : summary.gaps)
        text += paint(Ink::warning, "not exact: ") + printable(gap) + '\n';
    if (summary.exit && (summary.exit->signal != 0 || summary.exit->code != 0))
        text += "the command " + describe_exit(*summary.exit) + '\n';
    return text;
}

std::string describe_progress(const Start& start, const Progress& now, const Progress& earlier, Painter paint,
                              std::size_t width) {
    constexpr std::size_t most_rows = 12;
    const std::uint64_t since = std::max(earlier.time_ns, start.time_ns);
    const auto rate = [&](std::uint64_t count, std::uint64_t before) {
        if (now.time_ns <= since || count < before) return std::string();
        const double per_second =
            static_cast<double>(count - before) * 1e9 / static_cast<double>(now.time_ns - since);
        return grouped(std::llround(per_second)) + "/s";
    };
    Table headline;
    headline.add(
        {{counted(now.hits, noun_for_hits(start)) + " so far", Ink::bold},
         {rate(now.hits, earlier.hits)},
         {now.lost == 0 ? "" : grouped(now.lost) + " lost", Ink::alarm},
         {now.sites.size() > most_rows ? fmt::format("the top {} of {}", most_rows, now.sites.size()) : ""}});
    Table table({"count", "rate", "watch", "thread", "function", "place", "last value"});
    for (std::size_t i = 0; i < std::min(now.sites.size(), most_rows); ++i) {
        const Site& site = now.sites[i];
        const auto before = std::ranges::find_if(earlier.sites, [&](const Site& other) {
            return other.watch == site.watch && other.tid == site.tid && other.count <= site.count &&
                   (site.tid ||
                    (other.frame.function == site.frame.function && other.frame.line == site.frame.line));
        });
        std::vector<Table::Cell> row{
            {grouped(site.count), Ink::bold, true},
            {rate(site.count, before == earlier.sites.end() ? 0 : before->count), Ink::plain, true}};
        add_identity(row, start, site);
        row.push_back({describe_value(site.last_value, site.last_text), Ink::value});
        table.add(std::move(row));
    }
    return headline.render(paint, 0, width) + table.render(paint, 2, width);
}

}  // namespace trapline::report
