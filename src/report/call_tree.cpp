#include "report/call_tree.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "select/functions.hpp"
#include "select/groups.hpp"
#include "select/own_code.hpp"

namespace trapline::report {
namespace {

std::optional<double> net_of(const CallNode& node) {
    return select::as_number(node.net.total());
}

double magnitude_of(const CallNode& node) {
    return std::abs(net_of(node).value_or(0));
}

/// Judges the calls under one watch.
class Accounts {
public:
    Accounts(const CallTree& tree, std::size_t root) : tree_(tree), outermost_(tree[root].children) {
        // What the runtime does before and after the program's own code, such as a last release, is no
        // imbalance.
        const auto is_own = [&](std::size_t call) { return select::is_own_code(tree[call].frame); };
        if (std::ranges::any_of(outermost_, is_own)) std::erase_if(outermost_, std::not_fn(is_own));
        for (const std::size_t call : outermost_) hits_ += tree[call].count;
        find_helpers();
    }

    std::vector<std::size_t> outermost() const { return unbalanced(outermost_); }

    /// Without the helpers, and without each two that cancel exactly, as a function that opens and one that
    /// closes do.
    std::vector<std::size_t> unbalanced(const std::vector<std::size_t>& calls) const {
        std::vector<std::size_t> rest;
        for (const std::size_t call : calls) {
            if (is_balanced(call) || helpers_.contains(select::function_key(tree_[call].frame))) continue;
            const double net = net_of(tree_[call]).value_or(0);
            const auto opposite =
                std::ranges::find_if(rest, [&](std::size_t other) { return net_of(tree_[other]) == -net; });
            if (opposite != rest.end())
                rest.erase(opposite);
            else
                rest.push_back(call);
        }
        return rest;
    }

private:
    /// A call that holds every hit may have begun before the watch did, so that its net of 0 proves nothing.
    bool is_balanced(std::size_t call) const {
        return net_of(tree_[call]) == 0 && tree_[call].count != hits_;
    }

    void find_helpers() {
        std::vector<std::pair<std::size_t, bool>> pending;
        for (const std::size_t call : outermost_) pending.emplace_back(call, false);
        while (!pending.empty()) {
            const auto [call, is_undone] = pending.back();
            pending.pop_back();
            if (is_undone && magnitude_of(tree_[call]) != 0)
                helpers_.insert(select::function_key(tree_[call].frame));
            for (const std::size_t child : tree_[call].children)
                pending.emplace_back(child, is_undone || is_balanced(call));
        }
    }

    const CallTree& tree_;
    std::vector<std::size_t> outermost_;
    std::uint64_t hits_ = 0;
    std::set<std::string> helpers_;
};

/// Leaves in `calls` those that account for their caller's `net`, and returns the part that is the caller's
/// own.
double keep_accountable(const CallTree& tree, double net, std::vector<std::size_t>& calls) {
    const auto sole =
        std::ranges::find_if(calls, [&](std::size_t call) { return net_of(tree[call]) == net; });
    if (sole != calls.end()) calls = {*sole};
    std::erase_if(calls, [&](std::size_t call) { return net_of(tree[call]).value_or(0) * net < 0; });
    double theirs = 0;
    for (const std::size_t call : calls) theirs += net_of(tree[call]).value_or(0);
    // If most of what they do is undone, the fault lies with the caller, which undoes too little.
    if (theirs / net > 2) {
        calls.clear();
        return net;
    }
    return theirs / net >= 1 ? 0 : net - theirs;
}

}  // namespace

CallTree::CallTree(std::span<const Site> call_paths) {
    constexpr std::size_t no_parent = CallNode::no_parent;
    std::map<std::pair<std::size_t, std::string>, std::size_t> places;
    for (const Site& path : call_paths) {
        const auto enter = [&](std::size_t parent, const std::string& key, const Frame& frame) {
            const auto [place, is_new] = places.try_emplace({parent, key}, nodes_.size());
            if (is_new) {
                nodes_.push_back({.watch = path.watch, .frame = frame, .parent = parent});
                nodes_.back().frame.line = 0;
                (parent == no_parent ? roots_ : nodes_[parent].children).push_back(place->second);
            }
            nodes_[place->second].count += path.count;
            nodes_[place->second].net.add(path.net);
            return place->second;
        };
        std::size_t node = enter(no_parent, path.watch, {});
        for (std::size_t i = path.stack.size(); i-- > 0;)
            node = enter(node, select::function_key(path.stack[i]), path.stack[i]);
        if (path.stack.empty() || path.stack.front().line == 0) continue;
        Line& line = lines_[{path.watch, select::place_key(path.stack.front())}];
        line.frame = path.stack.front();
        line.net.add(path.net);
        line.nodes.push_back(node);
    }
    for (CallNode& node : nodes_) {
        std::ranges::stable_sort(node.children, std::greater<>(), [&](std::size_t child) {
            return std::pair(magnitude_of(nodes_[child]), nodes_[child].count);
        });
    }
}

bool CallTree::is_under(std::size_t node, std::size_t call) const noexcept {
    while (node != call && node != CallNode::no_parent) node = nodes_[node].parent;
    return node == call;
}

std::optional<Frame> CallTree::line_behind(const Imbalance& imbalance) const {
    const auto is_inside = [&](std::size_t node) { return is_under(node, imbalance.node); };
    const Line* found = nullptr;
    for (const auto& [key, line] : lines_) {
        const double net = select::as_number(line.net.total()).value_or(0);
        if (std::abs(net) != std::abs(imbalance.net) || !std::ranges::all_of(line.nodes, is_inside)) continue;
        if (found != nullptr || net != imbalance.net) return {};
        found = &line;
    }
    return found != nullptr ? std::optional(found->frame) : std::nullopt;
}

std::vector<Imbalance> CallTree::imbalances() const {
    std::vector<Imbalance> found;
    for (const std::size_t root : roots_) {
        const Accounts accounts(*this, root);
        std::vector<std::size_t> pending = accounts.outermost();
        while (!pending.empty()) {
            const std::size_t node = pending.back();
            pending.pop_back();
            std::vector<std::size_t> calls = accounts.unbalanced(nodes_[node].children);
            // Where some change is unknown, nothing can be said of the whole, but the parts can still be
            // judged.
            if (const double net = net_of(nodes_[node]).value_or(0); net != 0) {
                if (const double own = keep_accountable(*this, net, calls); own != 0)
                    found.push_back({node, own});
            }
            pending.insert(pending.end(), calls.begin(), calls.end());
        }
    }
    for (Imbalance& each : found) each.line = line_behind(each);
    // Among equals, the innermost first.
    std::ranges::reverse(found);
    std::ranges::stable_sort(found, std::greater<>(),
                             [](const Imbalance& each) { return std::abs(each.net); });
    return found;
}

}  // namespace trapline::report
