#include "report/call_tree_text.hpp"

#include <fmt/format.h>

#include <map>
#include <set>

#include "base/text.hpp"
#include "report/call_tree.hpp"

namespace trapline::report {
namespace {

std::string describe_imbalances(const CallTree& tree, std::span<const Imbalance> imbalances, Painter paint) {
    Table table;
    for (const Imbalance& each : imbalances) {
        const CallNode& node = tree[each.node];
        const Frame& caller = tree[node.parent].frame;
        table.add({{fmt::format("{:+}", each.net), Ink::alarm, true},
                   {tree.roots().size() > 1 ? printable(node.watch) : "", Ink::bold},
                   {short_function_of(node.frame), Ink::name},
                   {location_of(node.frame)},
                   {caller == Frame() ? "" : "called from " + short_function_of(caller)}});
        if (each.line)
            table.add_text(fmt::format("      as much as this line makes: {}{}{}\n",
                                       describe_frame(*each.line, paint),
                                       each.line->source.empty() ? "" : "  ", source_of(*each.line)));
    }
    return imbalances.empty() ? "" : "calls that leave the value changed:\n" + table.render(paint, 2) + '\n';
}

/// The paths to the imbalances, and then the nodes with the most hits.
std::set<std::size_t> nodes_worth_showing(const CallTree& tree, std::span<const Imbalance> imbalances,
                                          std::size_t most) {
    std::set<std::size_t> shown;
    std::multimap<std::uint64_t, std::size_t> candidates;
    const auto show = [&](std::size_t node) {
        if (!shown.insert(node).second) return;
        for (const std::size_t child : tree[node].children) candidates.emplace(tree[child].count, child);
    };
    for (const std::size_t root : tree.roots()) show(root);
    for (const Imbalance& each : imbalances)
        for (std::size_t node = each.node; node != CallNode::no_parent; node = tree[node].parent) show(node);
    while (shown.size() < most && !candidates.empty())
        show(candidates.extract(std::prev(candidates.end())).mapped());
    return shown;
}

}  // namespace

std::string describe_call_tree(const Summary& summary, Painter paint, bool in_full) {
    constexpr std::size_t most_imbalances = 5;
    constexpr std::size_t most_rows = 40;
    constexpr std::size_t deepest_indent = 30;
    const CallTree tree(summary.call_paths);
    std::vector<Imbalance> imbalances = tree.imbalances();
    if (!in_full && imbalances.size() > most_imbalances) imbalances.resize(most_imbalances);
    const std::set<std::size_t> shown = nodes_worth_showing(tree, imbalances, in_full ? SIZE_MAX : most_rows);

    Table table({"count", "net", "call tree"});
    std::vector<std::pair<std::size_t, std::size_t>> pending;
    const auto push = [&](const std::vector<std::size_t>& nodes, std::size_t depth) {
        for (std::size_t i = nodes.size(); i-- > 0;)
            if (shown.contains(nodes[i])) pending.emplace_back(nodes[i], depth);
    };
    push(tree.roots(), 0);
    while (!pending.empty()) {
        const auto [index, depth] = pending.back();
        pending.pop_back();
        const CallNode& node = tree[index];
        const std::string name = depth == 0 ? printable(node.watch) : describe_frame(node.frame, {});
        const std::string net = describe_net(node.net.total());
        table.add({{grouped(node.count), Ink::bold, true},
                   {net.empty() ? "?" : net, net == "0" ? Ink::faint : Ink::plain, true},
                   {std::string(2 * std::min(depth, deepest_indent), ' ') + name,
                    depth == 0 ? Ink::bold : Ink::name}});
        push(node.children, depth + 1);
    }
    if (shown.size() < tree.size()) {
        table.add_text(paint(Ink::faint, fmt::format("  ... {} more; -g shows all",
                                                     grouped(tree.size() - shown.size()))) +
                       '\n');
    }
    return describe_imbalances(tree, imbalances, paint) + table.render(paint, 2);
}

}  // namespace trapline::report
