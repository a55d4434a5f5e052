// The call tree of `--by function`, and where in it a count's ups and downs fail to cancel.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "select/values.hpp"
#include "trapline/records.hpp"

namespace trapline::report {

/// The hits under one path of calls. A root stands for a watch, and has no frame.
struct CallNode {
    static constexpr std::size_t no_parent = SIZE_MAX;

    std::string watch;
    Frame frame;
    std::uint64_t count = 0;
    select::Sum net;
    std::size_t parent = no_parent;
    std::vector<std::size_t> children;  ///< The largest net change first, and then the most hits.
};

/// A net change that a call leaves, and that none of the calls under it accounts for.
struct Imbalance {
    std::size_t node = 0;
    double net = 0;
    /// The one line under that call which makes just this change, and which nothing else calls or undoes.
    std::optional<Frame> line = {};
};

class CallTree {
public:
    explicit CallTree(std::span<const Site> call_paths);

    const std::vector<std::size_t>& roots() const noexcept { return roots_; }
    std::size_t size() const noexcept { return nodes_.size(); }
    const CallNode& operator[](std::size_t index) const noexcept { return nodes_[index]; }

    /// The innermost calls that account for the net change of each watch, the largest first. A function
    /// whose change is undone by some caller, such as one that takes a reference, is a helper: its change
    /// counts for its caller.
    std::vector<Imbalance> imbalances() const;

private:
    /// The hits whose innermost frame is at one line.
    struct Line {
        Frame frame;
        select::Sum net;
        std::vector<std::size_t> nodes;
    };

    bool is_under(std::size_t node, std::size_t call) const noexcept;
    std::optional<Frame> line_behind(const Imbalance& imbalance) const;

    std::map<std::pair<std::string, std::string>, Line> lines_;  ///< By watch and place.
    std::vector<CallNode> nodes_;
    std::vector<std::size_t> roots_;
};

}  // namespace trapline::report
