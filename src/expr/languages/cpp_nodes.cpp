#include "expr/languages/cpp_nodes.hpp"

#include <algorithm>

#include "expr/evaluate.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Storage;
using debuginfo::Type;
using debuginfo::TypePtr;

/// No balanced tree is deeper. One that is being changed, or has been overwritten, can hold a loop.
constexpr std::size_t deepest_tree = 128;

/// A container's nodes, and what is in each.
struct Nodes {
    Field node;
    Field value;  ///< Of a map, the mapped value.
    Field key;    ///< False unless it is a map.
    std::optional<Container> key_text;

    Entry entry(Address at) const {
        return {{{.address = at + value.offset}, value.type},
                key ? Found{{.address = at + key.offset}, key.type} : Found{}};
    }

    /// The key at the node, as an operand for comparing with `wanted`.
    Datum key_at(const Reading& reading, Address at, const Datum& wanted) const {
        if (key_text) {
            const auto* text = std::get_if<std::string>(&wanted.value);
            const auto own = text_in(*key_text, reading, {.address = at + key.offset},
                                     text != nullptr ? text->size() + 1 : 0);
            return own ? Datum{*own} : Datum{};
        }
        std::vector<std::byte> bytes(key.size());
        bytes.resize(reading.unfollowed.read_some(at + key.offset, bytes));
        return {value_of({{0, key.size()}, {}, key.type}, bytes), static_cast<unsigned>(key.size() * 8)};
    }

    std::optional<bool> compare(const Reading& reading, Address at, Operator op, const Datum& typed) const {
        const Datum wanted = key_text ? typed : convert(typed, *key.type);
        return truth_of(apply(op, key_at(reading.without_following(), at, wanted), wanted).value);
    }
};

/// No member has the type of a node, but the allocator has it as its argument.
Nodes nodes_in(const Field& self, Containers& others, Field::Names node_names, bool is_map) {
    debuginfo::TypeReader& types = others.types();
    TypePtr node;
    self.find([&](const debuginfo::Member& member) {
        node = types.template_argument(*member.type, 0);
        if (node && std::ranges::none_of(node_names, [&](auto name) { return is_instance(*node, name); }))
            node = nullptr;
        return node != nullptr;
    });
    if (!node) return {};
    Nodes nodes{.node = {types.completed(node)}};
    nodes.value = nodes.node.member({"_M_storage", "_M_data", "__value_"})
                      .as(types.completed(types.template_argument(*nodes.node.type, 0)));
    if (!is_map) return nodes;
    nodes.key = nodes.value.member({"first"});
    nodes.value = nodes.key ? nodes.value.member({"second"}) : Field();
    if (const Container* key = others.of(nodes.key.type);
        key != nullptr && key->kind == Container::Kind::text)
        nodes.key_text = *key;
    return nodes;
}

/// The first `limit` nodes in order.
using NodeLister =
    std::function<std::optional<std::vector<Address>>(const Reading&, const Storage&, std::size_t limit)>;
using NodeFinder = std::function<std::optional<Address>(const Reading&, const Storage&, const Datum& key)>;

Container node_container(const Nodes& nodes, const Field& count, const NodeLister& list,
                         const NodeFinder& find) {
    Container container{.has_keys = static_cast<bool>(nodes.key),
                        .entry_types = {nodes.value.type, nodes.key.type}};
    container.add({"size"}, {count});
    container.entries = [nodes, list](const Reading& reading, const Storage& object,
                                      std::size_t limit) -> std::optional<std::vector<Entry>> {
        const auto all = list(reading, object, limit);
        if (!all) return {};
        std::vector<Entry> entries;
        for (const Address at : *all) entries.push_back(nodes.entry(at));
        return entries;
    };
    if (!nodes.key || (!nodes.key_text && !nodes.key.type->is_scalar())) return container;
    container.element = {nodes.value,
                         [find](const Reading& reading, const Storage& object, Subscripts subscripts) {
                             return Found{{.address = find(reading, object, subscripts.front().value)}};
                         }};
    return container;
}

/// Up to `count` nodes, from the one at `first` on.
std::optional<std::vector<Address>> chain_from(const Reading& reading, std::optional<Address> first,
                                               const Field& next, std::optional<std::uint64_t> count,
                                               std::size_t limit) {
    if (!count) return {};
    std::vector<Address> nodes;
    for (auto at = first; nodes.size() < std::min<std::uint64_t>(*count, limit);
         at = reading.number(*at, next)) {
        if (!at || *at == 0) return {};
        nodes.push_back(*at);
    }
    return nodes;
}

struct Tree {
    Nodes nodes;
    Field root;
    Field count;
    Field left;
    Field right;
    /// How a key in the left subtree compares with its node's; nothing if the program has its own order.
    std::optional<Operator> order;
    /// libc++ counts a node out before it unlinks it, so there the links tell when to search again.
    bool follows_links = false;

    std::optional<std::vector<Address>> list(const Reading& reading, const Storage& object,
                                             std::size_t limit) const {
        std::vector<Address> listed;
        std::vector<Address> above;
        for (auto at = reading.number(object, root); at && above.size() < deepest_tree;) {
            if (listed.size() >= limit || (*at == 0 && above.empty())) return listed;
            if (*at != 0) {
                above.push_back(*at);
                at = reading.number(*at, left);
                continue;
            }
            listed.push_back(above.back());
            above.pop_back();
            at = reading.number(listed.back(), right);
        }
        return {};
    }

    std::optional<Address> find(const Reading& reading, const Storage& object, const Datum& key) const {
        reading.number(object, count);
        std::vector<std::pair<Address, const Field*>> links;
        Address at = reading.number(object, root).value_or(0);
        while (at != 0 && links.size() < deepest_tree &&
               nodes.compare(reading, at, Operator::equal, key) != true) {
            links.emplace_back(
                at, nodes.compare(reading, at, order.value_or(Operator::less), key) == true ? &right : &left);
            at = reading.without_following().number(at, *links.back().second).value_or(0);
        }
        if (links.size() == deepest_tree) return {};
        // The link to a node changes when the node goes. Any link on the way may change when one comes.
        for (std::size_t index = at != 0 ? links.size() - 1 : 0; follows_links && index < links.size();
             ++index)
            reading.number(links[index].first, *links[index].second);
        return at != 0 ? std::optional(at) : std::nullopt;
    }
};

}  // namespace

Container cpp_tree(const Field& self, Containers& others, bool is_map) {
    Tree tree{.nodes = nodes_in(self, others, {"std::_Rb_tree_node", "std::__tree_node"}, is_map),
              .root = self.member({"_M_parent", "__left_"}),
              .count = self.member({"_M_node_count", "__pair3_", "__size_"}).integer()};
    tree.left = tree.nodes.node.member({"_M_left", "__left_"});
    tree.right = tree.nodes.node.member({"_M_right", "__right_"});
    tree.follows_links = !self.member({"_M_node_count"});
    if (!tree.nodes.value || !tree.root || !tree.count || !tree.left || !tree.right)
        return unknown_layout(*self.type);
    const TypePtr comparison = others.types().template_argument(*self.type, 2);
    if (comparison && is_instance(*comparison, "std::less")) tree.order = Operator::less;
    if (comparison && is_instance(*comparison, "std::greater")) tree.order = Operator::greater;
    Container container = node_container(tree.nodes, tree.count, std::bind_front(&Tree::list, tree),
                                         std::bind_front(&Tree::find, tree));
    if (!tree.order) container.element = {};
    return container;
}

Container cpp_hash_table(const Field& self, Containers& others, bool is_map) {
    const Nodes nodes = nodes_in(self, others, {"std::__detail::_Hash_node", "std::__hash_node"}, is_map);
    const Field first = self.member({"_M_before_begin", "__p1_", "__first_node_"}).pointer();
    const Field count = self.member({"_M_element_count", "__p2_", "__size_"}).integer();
    const Field next = nodes.node.member({"_M_nxt", "__next_"});
    const Field buckets = self.member({"_M_buckets"});
    if (!nodes.value || !first || !count || !next) return unknown_layout(*self.type);
    const auto list = [=](const Reading& reading, const Storage& object, std::size_t limit) {
        return chain_from(reading, reading.number(object, first), next, reading.number(object, count), limit);
    };
    // The hash function is the program's own, so this goes through all the nodes.
    const auto find = [=](const Reading& reading, const Storage& object,
                          const Datum& key) -> std::optional<Address> {
        constexpr std::uint64_t most_nodes = 1 << 24;
        // libstdc++ takes its list apart to rehash, and stores the new buckets when it is whole again.
        if (buckets) reading.number(object, buckets);
        const std::uint64_t size = reading.number(object, count).value_or(0);
        Address at = reading.number(object, first).value_or(0);
        for (std::uint64_t seen = 1; at != 0 && seen <= std::min(size, most_nodes); ++seen) {
            if (nodes.compare(reading, at, Operator::equal, key) == true) return at;
            const Address following = reading.without_following().number(at, next).value_or(0);
            // A copy counts its nodes first, and then links them one by one.
            if (following == 0 && seen < size) reading.number(at, next);
            at = following;
        }
        return {};
    };
    return node_container(nodes, count, list, find);
}

Container cpp_list(const Field& self, Containers& others) {
    const Nodes nodes = nodes_in(self, others, {"std::_List_node", "std::__list_node"}, false);
    const Field first = self.member({"_M_next", "__next_"});
    const Field count = self.member({"_M_size", "__size_alloc_", "__size_"}).integer();
    const Field next = nodes.node.member({"_M_next", "__next_"});
    if (!nodes.value || !first || !count || !next) return unknown_layout(*self.type);
    const auto list = [=](const Reading& reading, const Storage& object, std::size_t limit) {
        return chain_from(reading, reading.number(object, first), next, reading.number(object, count), limit);
    };
    return node_container(nodes, count, list, {});
}

}  // namespace trapline::expr
