// C++: the pointers, strings and containers of libstdc++ and libc++. Each list of names has libstdc++'s
// first.
#include <fmt/format.h>

#include <algorithm>

#include "expr/languages/cpp_nodes.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Storage;
using debuginfo::Type;
using debuginfo::TypePtr;
using debuginfo::TypeReader;
using WordBytes = std::span<const std::byte>;

/// The bytes of a record from the first of `fields` to the end of the last.
Range hull_of(std::initializer_list<Field> fields) {
    Range hull{~std::uint64_t{0}, 0};
    for (const Field& field : fields)
        hull = {std::min(hull.begin, field.offset), std::max(hull.end, field.end())};
    return hull;
}

/// A count that `function` works out from `bytes` of the container. See `Formula` for `leading`.
Accessor derived_count(Range bytes, Formula::Function function, const std::vector<Field>& leading = {}) {
    std::vector<Range> words;
    words.reserve(leading.size());
    for (const Field& word : leading) words.push_back({word.offset - bytes.begin, word.end() - bytes.begin});
    return {.field = {debuginfo::builtin_type("size_t"), bytes.begin},
            .formula = std::make_shared<const Formula>(bytes.size(), std::move(function), std::move(words))};
}

TypePtr element_behind(const Field& pointer, TypeReader& types) {
    const TypePtr element =
        pointer.is(Type::Kind::pointer) ? types.completed(types.pointee(*pointer.type)) : nullptr;
    return element && element->size > 0 ? element : nullptr;
}

Container cpp_unique_pointer(const Field& self) {
    // The deleter, which may be a pointer too, is the second element of a tuple.
    const Field head =
        self.find([](const auto& member) { return member.type->own_name.starts_with("std::_Head_base<0"); });
    const Field pointer = (head ? head : self.member({"__ptr_"})).pointer();
    if (!pointer) return unknown_layout(*self.type);
    Container unique{.kind = Container::Kind::handle, .pointer = pointer};
    unique.add({"get"}, {pointer});
    return unique;
}

Container cpp_shared_pointer(const Field& self, TypeReader& types) {
    const Field pointer = self.member({"_M_ptr", "__ptr_"});
    if (!pointer) return unknown_layout(*self.type);
    Container shared{.kind = Container::Kind::handle, .pointer = pointer};
    shared.add({"get"}, {pointer});
    const Field control = self.member({"_M_pi", "__cntrl_"});
    const Field block{element_behind(control, types)};
    shared.add({"use_count"}, Accessor::behind(control, block.member({"_M_use_count"})));
    Field owners = block.member({"__shared_owners_"});
    // clang leaves libc++'s control block out of the debug information. Its ABI has the count after the vptr.
    if (!owners && self.member({"__cntrl_"})) owners = {debuginfo::builtin_type("long"), sizeof(Address)};
    // libc++ counts from -1.
    if (owners) {
        Accessor count = derived_count(hull_of({owners}), [owners](WordBytes bytes) {
            return static_cast<std::int64_t>(owners.number_in(bytes, owners.offset) + 1);
        });
        count.search = Accessor::behind(control, owners).search;
        shared.add({"use_count"}, count);
    }
    if (!shared.parts.contains("use_count") && control.is(Type::Kind::pointer))
        shared.why_parts_lack = unknown_layout(*types.pointee(*control.type)).problem;
    return shared;
}

Container cpp_vector(const Field& self, TypeReader& types) {
    const Field begin = self.member({"_M_start", "__begin_"});
    const Field end = self.member({"_M_finish", "__end_"});
    const TypePtr element = element_behind(begin, types);
    if (!element || !end.is(Type::Kind::pointer)) return unknown_layout(*self.type);
    const auto stride = static_cast<std::int64_t>(element->size);
    Container vector = array_of(element, [=](const Reading& reading, const Storage& object) {
        const auto last = reading.number(object, end);
        const auto first = reading.number(object, begin);
        // While a vector moves, its end can be before its start.
        return first && last && *first <= *last ? std::optional(Extent{*first, (*last - *first) / stride})
                                                : std::nullopt;
    });
    const Range words = hull_of({begin, end});
    const auto size = [=](WordBytes bytes) -> std::optional<std::int64_t> {
        const Address first = begin.number_in(bytes, words.begin);
        const Address last = end.number_in(bytes, words.begin);
        if ((first == 0) != (last == 0)) return {};
        return static_cast<std::int64_t>(last - first) / stride;
    };
    vector.add({"size"}, derived_count(words, size, {begin}));
    vector.add({"data"}, {begin});
    return vector;
}

/// libstdc++'s string, a `string_view` or a `span`.
Container cpp_view(const Field& self, TypeReader& types, bool is_string) {
    const Field start = self.member({"_M_p", "_M_str", "_M_ptr", "__data", "__data_"});
    const Field count = self.member({"_M_string_length", "_M_len", "_M_extent_value", "__size", "__size_"});
    const TypePtr element = element_behind(start, types);
    // The extent of a span may be its template's last argument.
    const std::string_view name = self.type->own_name;
    const std::string_view last = name.substr(name.rfind(' ') + 1);
    const auto fixed = parse_unsigned(last.substr(0, last.find_first_of("uUlL>")));
    if (!element || (!count && !fixed)) return unknown_layout(*self.type);
    const auto with_fixed_count = [start, size = fixed.value_or(0)](const Reading& reading,
                                                                    const Storage& object) {
        const auto first = reading.number(object, start);
        return first ? std::optional(Extent{*first, size}) : std::nullopt;
    };
    Container view = array_of(element, count ? counted(start, count) : with_fixed_count,
                              is_string && element->is_character);
    view.add({"size", "length"}, count ? Accessor{count}
                                       : Accessor::computed(debuginfo::builtin_type("size_t"),
                                                            [fixed](auto&&...) { return fixed; }));
    view.add({"data", "c_str"}, {start});
    return view;
}

/// libc++'s string is one of two structs, and a bit that they share tells which.
Container libcxx_string(const Field& self, TypeReader& types) {
    const Field start = self.member({"__l"}).member({"__data_"});
    const Field long_size = self.member({"__l"}).member({"__size_"});
    const Field inside = self.member({"__s"}).member({"__data_"});
    Field short_size = self.member({"__s"}).member({"__size_"});
    Field is_long = self.member({"__s"}).member({"__is_long_"});
    const TypePtr element = element_behind(start, types);
    if (!element || !long_size || !inside || !short_size) return unknown_layout(*self.type);
    // Before version 15 the bit had no name. It is at the end of the size's byte that is the string's end
    // too.
    if (!is_long) {
        const bool comes_first = short_size.offset < inside.offset;
        is_long = {short_size.type, short_size.offset, comes_first ? 0U : 7U, 1};
        short_size = {short_size.type, short_size.offset, comes_first ? 1U : 0U, 7};
    }
    const ExtentReader extent = [=](const Reading& reading, const Storage& object) -> std::optional<Extent> {
        const auto flag = reading.number(object, is_long);
        if (flag == 1) return counted(start, long_size)(reading, object);
        const auto size = reading.number(object, short_size);
        if (!size || !object.address) return {};
        return Extent{*object.address + inside.offset, *size};
    };
    Container string = array_of(element, extent, element->is_character);
    const Field capacity = self.member({"__l"}).member({"__cap_"});
    if (!capacity) return unknown_layout(*self.type);
    const Range words = hull_of({is_long, short_size, long_size, capacity});
    const auto size = [=](WordBytes bytes) -> std::optional<std::int64_t> {
        const auto word = [&](const Field& field) { return field.number_in(bytes, words.begin); };
        if (word(is_long) == 0) return word(short_size);
        // While a string becomes long, characters are still where its size will be. From version 15 on,
        // `__cap_` may be half the capacity.
        return word(long_size) / 2 < word(capacity) ? std::optional<std::int64_t>(word(long_size))
                                                    : std::nullopt;
    };
    string.add({"size", "length"}, derived_count(words, size));
    string.add({"data", "c_str"}, Accessor::computed(start.type, [extent](const Reading& reading,
                                                                          const Storage& object, Subscripts) {
                   const auto found = extent(reading, object);
                   return found ? std::optional(found->start) : std::nullopt;
               }));
    return string;
}

/// One end of libstdc++'s deque.
struct DequeEnd {
    explicit DequeEnd(const Field& iterator)
        : at(iterator.member({"_M_cur"})),
          first(iterator.member({"_M_first"})),
          last(iterator.member({"_M_last"})),
          node(iterator.member({"_M_node"})) {}

    bool is_known() const { return at && first && last && node; }

    Field at;
    Field first;  ///< Of the block that `at` is in.
    Field last;
    Field node;  ///< Points to that block's pointer in the table of blocks.
};

struct LibstdcxxDeque {
    DequeEnd start;
    DequeEnd finish;
    std::uint64_t stride = 0;

    Range words() const { return hull_of({start.at, start.node, finish.at, finish.node}); }

    /// Nothing while an end is on its way to another block.
    std::optional<std::int64_t> size_from(WordBytes bytes) const {
        const auto word = [&](const Field& field) { return field.number_in(bytes, words().begin); };
        if (word(start.at) == 0 && word(finish.at) == 0) return 0;  // It has yet to be constructed.
        const std::uint64_t block = word(start.last) - word(start.first);
        for (const DequeEnd* end : {&start, &finish})
            if (word(end->last) - word(end->first) != block || word(end->at) - word(end->first) >= block)
                return {};
        const std::uint64_t blocks = (word(finish.node) - word(start.node)) / start.node.size();
        return (blocks * block + (word(finish.at) - word(finish.first)) -
                (word(start.at) - word(start.first))) /
               stride;
    }

    std::optional<std::uint64_t> size(const Reading& reading, const Storage& object) const {
        std::vector<std::byte> bytes(words().size());
        auto count =
            object.from(words().begin).read(reading.unfollowed, bytes) ? size_from(bytes) : std::nullopt;
        for (const DequeEnd* end : {&start, &finish}) {
            reading.number(object, end->at);
            const Address node = end->node.number_in(bytes, words().begin);
            if (reading.without_following().number(node, {end->at.type}) !=
                end->first.number_in(bytes, words().begin))
                count.reset();
        }
        // An optimiser may store the words of an end in any order.
        if (!count) object.from(words().begin).read(reading.followed, bytes);
        return count;
    }

    std::optional<Address> find(const Reading& reading, const Storage& object, std::uint64_t index) const {
        if (index >= size(reading, object).value_or(0)) return {};
        const Reading rest = reading.without_following();
        const auto word = [&](const Field& field) { return rest.number(object, field).value_or(0); };
        const std::uint64_t block = word(start.last) - word(start.first);
        const std::uint64_t distance = word(start.at) - word(start.first) + index * stride;
        if (block == 0) return {};
        const Address node = word(start.node) + distance / block * start.node.size();
        return rest.target({.address = node}, {start.at.type}).from(distance % block).address;
    }
};

Container libstdcxx_deque(const Field& self, TypeReader& types) {
    LibstdcxxDeque deque{DequeEnd(self.member({"_M_start"})), DequeEnd(self.member({"_M_finish"}))};
    const TypePtr element = element_behind(deque.start.at, types);
    if (!element || !deque.start.is_known() || !deque.finish.is_known()) return unknown_layout(*self.type);
    deque.stride = element->size;
    Container container = sequence_of(element, std::bind_front(&LibstdcxxDeque::size, deque),
                                      std::bind_front(&LibstdcxxDeque::find, deque));
    container.add({"size"}, derived_count(deque.words(), std::bind_front(&LibstdcxxDeque::size_from, deque),
                                          {deque.start.node, deque.finish.node}));
    return container;
}

Container libcxx_deque(const Field& self, TypeReader& types) {
    const Field table = self.member({"__map_"}).member({"__begin_"});
    const Field skipped = self.member({"__start_"});
    const Field count = self.member({"__size_"}).integer();
    const Field block{element_behind(table, types)};
    const TypePtr element = element_behind(block, types);
    if (!element || !skipped || !count) return unknown_layout(*self.type);
    // This is `__block_size`, which compilers leave out of the debug information. libc++'s ABI fixes it.
    const std::uint64_t per_block = element->size < 256 ? 4096 / element->size : 16;
    const auto size = [count](const Reading& reading, const Storage& object) {
        return reading.number(object, count);
    };
    const auto find = [=](const Reading& reading, const Storage& object,
                          std::uint64_t index) -> std::optional<Address> {
        if (index >= size(reading, object).value_or(0)) return {};
        const auto before = reading.number(object, skipped);
        if (!before) return {};
        const Storage slot = reading.target(object, table).from((*before + index) / per_block * block.size());
        return reading.without_following()
            .target(slot, block)
            .from((*before + index) % per_block * element->size)
            .address;
    };
    Container deque = sequence_of(element, size, find);
    deque.add({"size"}, {count});
    return deque;
}

Container cpp_optional(const Field& self) {
    const Field engaged = self.member({"_M_engaged", "__engaged_"});
    const Field value = self.member({"_M_value", "__val_"});
    if (!engaged || !value) return unknown_layout(*self.type);
    const auto is_engaged = [engaged](const Reading& reading, const Storage& object) {
        return reading.number(object, engaged) == 1;
    };
    Container optional = holder_of(Accessor::guarded(value, is_engaged), "nullopt");
    optional.add({"value"}, optional.target);
    optional.add({"has_value"}, {engaged});
    return optional;
}

Container cpp_variant(const Field& self, TypeReader& types) {
    const Field index = self.member({"_M_index", "__index"});
    std::vector<Field> alternatives;
    for (Field rest = self.member({"_M_u", "__data"}); rest; rest = rest.member({"_M_rest", "__tail"}))
        if (const Field head = rest.member({"_M_first", "__head"}))
            alternatives.push_back(head.as(types.completed(types.template_argument(*head.type, 0))));
    if (!index || alternatives.empty() || !std::ranges::all_of(alternatives, &Field::operator bool))
        return unknown_layout(*self.type);
    Container variant{.kind = Container::Kind::holder, .empty_word = "valueless"};
    variant.add({"index"}, {index});
    for (std::size_t number = 0; number < alternatives.size(); ++number) {
        const auto is_held = [=](const Reading& reading, const Storage& object) {
            return reading.number(object, index) == number;
        };
        const Field& alternative = alternatives[number];
        variant.add({fmt::format("get<{}>", number), fmt::format("get<{}>", alternative.type->name)},
                    Accessor::guarded(alternative, is_held));
        variant.entry_types.push_back(alternative.type);
    }
    variant.entries = [=](const Reading& reading, const Storage& object,
                          std::size_t) -> std::optional<std::vector<Entry>> {
        const auto held = reading.number(object, index);
        if (!held) return {};
        if (*held >= alternatives.size()) return std::vector<Entry>();
        return std::vector<Entry>{{{object.from(alternatives[*held].offset), alternatives[*held].type}}};
    };
    return variant;
}

/// Each element of a tuple is in a base whose first template argument is the element's index.
void add_tuple_elements(const Field& record, TypeReader& types, std::map<std::uint64_t, Field>& elements) {
    for (const debuginfo::Member& member : record.type->members) {
        const Field base{member.type, record.offset + member.offset};
        if (!is_instance(*base.type, "std::_Head_base") && !is_instance(*base.type, "std::__tuple_leaf")) {
            add_tuple_elements(base, types, elements);
            continue;
        }
        const std::string_view arguments =
            std::string_view(base.type->own_name).substr(base.type->own_name.find('<') + 1);
        if (const auto index = parse_unsigned(arguments.substr(0, arguments.find_first_of(",uU"))))
            elements[*index] = base.as(types.completed(types.template_argument(*base.type, 0)));
    }
}

Container cpp_tuple(const Field& self, TypeReader& types) {
    std::map<std::uint64_t, Field> elements;
    add_tuple_elements(self, types, elements);
    Container tuple;
    for (const auto& [index, element] : elements) {
        if (!element) return unknown_layout(*self.type);
        tuple.add({fmt::format("get<{}>", index), fmt::format("get<{}>", element.type->name)}, {element});
        tuple.entry_types.push_back(element.type);
    }
    tuple.entries = [elements](const Reading&, const Storage& object, std::size_t) {
        std::vector<Entry> entries;
        entries.reserve(elements.size());
        for (const auto& [index, element] : elements)
            entries.push_back({{object.from(element.offset), element.type}});
        return std::optional(entries);
    };
    return tuple;
}

/// An optimised destructor ends with a jump to `operator delete`, so for a global it is not on the stack.
bool is_free_at_exit(const Stack& stack) {
    const auto call =
        std::ranges::find_if(stack, [](const Frame& frame) { return is_function(frame, "free"); });
    const auto exit =
        std::find_if(call, stack.end(), [](const Frame& frame) { return is_function(frame, "exit"); });
    return exit != stack.end() && std::all_of(call, exit, [&](const Frame& frame) {
               return frame.module == exit->module || frame.function.starts_with("operator delete");
           });
}

/// Is `stack` that of the allocator, as it takes back a shared pointer's counts?
bool frees_counts(const Stack& stack) {
    const Frame* call =
        std::ranges::find_if(stack, [](const Frame& frame) { return is_function(frame, "free"); });
    const Frame* caller = std::find_if(call, stack.end(), [&](const Frame& frame) {
        return frame.module != call->module && !frame.function.starts_with("operator delete");
    });
    return caller != stack.end() &&
           (caller->function.starts_with("std::") || caller->function.starts_with("__gnu_cxx::"));
}

class Cpp final : public Language {
public:
    std::optional<Container> container(const TypePtr& type, Containers& others) const override {
        const auto is = [&](auto... names) {
            return (is_instance(*type, std::string("std::") + names) || ...);
        };
        if (!type->own_name.starts_with("std::")) return {};
        TypeReader& types = others.types();
        const Field self{type};
        if (is("unique_ptr")) return cpp_unique_pointer(self);
        if (is("shared_ptr", "weak_ptr")) return cpp_shared_pointer(self, types);
        if (is("vector")) return cpp_vector(self, types);
        if (is("basic_string"))
            return self.member({"__l"}) ? libcxx_string(self, types) : cpp_view(self, types, true);
        if (is("basic_string_view", "span")) return cpp_view(self, types, !is("span"));
        if (is("deque"))
            return self.member({"__map_"}) ? libcxx_deque(self, types) : libstdcxx_deque(self, types);
        if (auto closed = closed_container(type)) return closed;
        if (is("variant")) return cpp_variant(self, types);
        if (is("tuple")) return cpp_tuple(self, types);
        if (is("list")) return cpp_list(self, others);
        const bool is_tree = is("map", "multimap", "set", "multiset");
        if (is_tree || is("unordered_map", "unordered_multimap", "unordered_set", "unordered_multiset")) {
            const bool is_map = is("map", "multimap", "unordered_map", "unordered_multimap");
            Container nodes = is_tree ? cpp_tree(self, others, is_map) : cpp_hash_table(self, others, is_map);
            if (!is("map", "unordered_map")) nodes.element = {};
            return nodes;
        }
        // An adaptor keeps its container in the member `c`.
        if (!is("queue", "stack", "priority_queue") || !self.member({"c"})) return {};
        Container adaptor = holder_of({.field = self.member({"c"}), .home = Accessor::Home::inside}, "?");
        adaptor.lends_members = true;
        return adaptor;
    }

    std::optional<Container> closed_container(const TypePtr& type) const override {
        return is_instance(*type, "std::optional") ? std::optional(cpp_optional({type})) : std::nullopt;
    }

    bool frees(const Type& container, const Stack& stack) const override {
        const auto path = debuginfo::split_name(container.own_name);
        const std::string_view name = path.empty() ? "" : debuginfo::without_arguments(path.back());
        // A shared pointer's destructor lowers its count, which must be seen.
        if (name.ends_with("_ptr")) return frees_counts(stack);
        bool is_all_library = true;
        for (const Frame& frame : stack) {
            const std::string& function = frame.function;
            const bool is_library = function.starts_with("std::") || function.starts_with("__gnu_cxx::");
            if (is_library && function.ends_with("::deallocate")) return true;
            // What an element's own destructor does is worth seeing. `memset` may stand for a library's loop.
            is_all_library = is_all_library && (is_library || function.find("memset") != std::string::npos);
            if (is_all_library && function.find(name, function.rfind("::~")) != std::string::npos)
                return true;
        }
        return is_free_at_exit(stack);
    }
};

}  // namespace

const Language& cpp_language() {
    static const Cpp language;
    return language;
}

}  // namespace trapline::expr
