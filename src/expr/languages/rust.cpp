// Rust: slices, enums with data, and the collections, pointers and cells of its standard library.
#include <algorithm>

#include "expr/languages/language.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Storage;
using debuginfo::Type;
using debuginfo::TypePtr;

/// The standard library moves its types between modules, so only the crate and the name count.
bool is_from_std(const Type& type, std::initializer_list<std::string_view> names) {
    const auto path = debuginfo::split_name(type.own_name);
    return path.size() > 1 && (path.front() == "alloc" || path.front() == "core" || path.front() == "std") &&
           std::ranges::find(names, debuginfo::without_arguments(path.back())) != names.end();
}

Container rust_slice(const TypePtr& element, const Field& start, const Field& length, bool is_text) {
    Container slice = array_of(element, counted(start, length), is_text);
    slice.target = slice.range;
    slice.add({"first"}, slice.parts.extract("front").mapped());
    slice.add({"last"}, slice.parts.extract("back").mapped());
    slice.add({"len"}, {length});
    slice.add({"as_ptr"}, {start});
    return slice;
}

/// `&[T]`, `&str`, `Box<[T]>` and the like. Other pointers with a length point to a struct that ends in a
/// slice.
Container wide_pointer(const Field& self, debuginfo::TypeReader& types) {
    std::string_view target = self.type->own_name;
    for (const std::string_view prefix : {"&mut ", "&", "*const ", "*mut ", "alloc::boxed::Box<"})
        if (target.starts_with(prefix)) target.remove_prefix(prefix.size());
    const bool is_text = target == "str" || target.starts_with("str,");
    const Field start = self.member({"data_ptr"});
    if ((!is_text && !target.starts_with('[')) || !start.is(Type::Kind::pointer))
        return unknown_layout(*self.type);
    return rust_slice(types.pointee(*start.type), start, self.member({"length"}), is_text);
}

Container rust_vector(const Field& vector, debuginfo::TypeReader& types, bool is_text) {
    const TypePtr element = types.template_argument(*vector.type, 0);
    const Field start = vector.member({"buf"}).member({"ptr"}).pointer();
    const Field length = vector.member({"len"}).integer();
    if (!element || !start || !length) return unknown_layout(*vector.type);
    Container container = rust_slice(element, start, length, is_text);
    container.add({"capacity"}, {vector.member({"buf"}).member({"cap"}).integer()});
    return container;
}

Container rust_deque(const Field& self, debuginfo::TypeReader& types) {
    const TypePtr element = types.template_argument(*self.type, 0);
    const Field start = self.member({"buf"}).member({"ptr"}).pointer();
    const Field capacity = self.member({"buf"}).member({"cap"}).integer();
    const Field head = self.member({"head"}).integer();
    const Field length = self.member({"len"}).integer();
    if (!element || !start || !capacity || !head || !length) return unknown_layout(*self.type);
    const auto size = [length](const Reading& reading, const Storage& object) {
        return reading.number(object, length);
    };
    const auto find = [=](const Reading& reading, const Storage& object,
                          std::uint64_t index) -> std::optional<Address> {
        if (index >= size(reading, object).value_or(0)) return {};
        // A deque grows only to take more elements, so its length changes afterwards.
        const std::uint64_t slots = reading.without_following().number(object, capacity).value_or(0);
        const auto first = reading.number(object, head);
        if (!first || slots == 0) return {};
        return reading.target(object, start).from((*first + index) % slots * element->size).address;
    };
    Container deque = sequence_of(element, size, find);
    deque.add({"len"}, {length});
    return deque;
}

Container reference_counted(const Field& self, debuginfo::TypeReader& types, bool is_weak) {
    const Field pointer = self.member({"ptr"}).member({"pointer"});
    const Field block = pointer.is(Type::Kind::pointer) ? Field{types.pointee(*pointer.type)} : Field();
    const Field strong = block.member({"strong"}).integer();
    const Field weak = block.member({"weak"}).integer();
    const Accessor value = Accessor::behind(pointer, block.member({"value", "data"}));
    if (!strong || !weak || !value) return unknown_layout(*self.type);
    Container counted = is_weak ? Container{.kind = Container::Kind::handle} : holder_of(value, "?");
    counted.lends_members = !is_weak;
    counted.add({"strong_count"}, Accessor::behind(pointer, strong));
    // The strong references together hold one weak reference, which is not counted.
    Accessor others = Accessor::behind(pointer, weak);
    others.formula = std::make_shared<const Formula>(weak.size(), [weak](std::span<const std::byte> bytes) {
        return std::max<std::int64_t>(static_cast<std::int64_t>(weak.number_in(bytes, weak.offset)), 1) - 1;
    });
    counted.add({"weak_count"}, others);
    return counted;
}

/// A cell or a lock, which holds its value among its members.
Container rust_cell(const Field& self) {
    const Field value = self.member({"value", "data"});
    if (!value) return unknown_layout(*self.type);
    Container cell = holder_of({.field = value, .home = Accessor::Home::inside}, "?");
    cell.lends_members = true;
    cell.add({"borrow", "borrow_mut", "lock", "read", "write"}, cell.target);
    return cell;
}

/// Each variant is a part, and so is each field that only one variant has.
Container rust_enum(const TypePtr& type) {
    Container choice{.kind = Container::Kind::handle};
    std::multimap<std::string, Accessor> fields;
    for (const debuginfo::Variant& variant : type->variants) {
        const auto is_held = [type, wanted = &variant](const Reading& reading, const Storage& object) {
            return variant_in(*type, reading, object) == wanted;
        };
        const debuginfo::Member& all = variant.fields;
        choice.add({all.name}, Accessor::guarded({all.type, all.offset}, is_held));
        for (const debuginfo::Member& field : all.type->members) {
            const Accessor part = Accessor::guarded({field.type, all.offset + field.offset}, is_held);
            fields.emplace(field.name, part);
            if (all.name == "Some" || all.name == "Ok") choice.add({"unwrap"}, part);
        }
    }
    for (const auto& [name, part] : fields)
        if (fields.count(name) == 1) choice.add({name}, part);
    return choice;
}

class Rust final : public Language {
public:
    std::optional<Container> container(const TypePtr& type, Containers& others) const override {
        const Field self{type};
        debuginfo::TypeReader& types = others.types();
        if (!type->variants.empty()) return rust_enum(type);
        if (type->members.size() == 2 && type->members[0].name == "data_ptr" &&
            type->members[1].name == "length")
            return wide_pointer(self, types);
        if (is_from_std(*type, {"Vec"})) return rust_vector(self, types, false);
        if (is_from_std(*type, {"String"}) && self.member({"vec"}))
            return rust_vector(self.member({"vec"}), types, true);
        if (is_from_std(*type, {"VecDeque"})) return rust_deque(self, types);
        if (is_from_std(*type, {"Rc", "Arc", "Weak"}))
            return reference_counted(self, types, is_from_std(*type, {"Weak"}));
        if (is_from_std(*type, {"RefCell", "Mutex", "RwLock", "ManuallyDrop"})) return rust_cell(self);
        if (!is_from_std(*type, {"HashMap", "HashSet", "BTreeMap", "BTreeSet", "LinkedList"})) return {};
        Container collection{.kind = Container::Kind::handle};
        collection.add({"len"}, {self.member({"items", "length", "len"})});
        return collection;
    }

    bool frees(const Type& /*container*/, const Stack& stack) const override {
        return std::ranges::any_of(stack, [](const Frame& frame) {
            return frame.function.starts_with("alloc::alloc::dealloc") ||
                   frame.function.starts_with("alloc::alloc::realloc");
        });
    }

    bool indexes_through(const Type& pointer, const Type& /*target*/) const override {
        return pointer.name.starts_with('&') || pointer.name.starts_with("alloc::boxed::Box<");
    }

    bool gives_its_receiver(std::string_view method, std::string_view receiver) const override {
        const auto follows = [&](std::initializer_list<std::string_view> calls) {
            return std::ranges::any_of(calls, [&](auto call) { return receiver.ends_with(call); });
        };
        // These give a guard or a reference in Rust, perhaps to be unwrapped, and here the value itself.
        const auto is_wrapped = [&] {
            return follows({".lock()", ".read()", ".write()", ".first()", ".last()"});
        };
        if (method == "unwrap") return is_wrapped();
        if (method != "*") return method == "as_ref" || method == "as_mut" || method == "get";
        if (receiver.starts_with('*')) return false;
        if (constexpr std::string_view unwrap = ".unwrap()"; receiver.ends_with(unwrap)) {
            receiver.remove_suffix(unwrap.size());
            return is_wrapped();
        }
        return follows({".borrow()", ".borrow_mut()"});
    }

    Notation record_notation(const Type& record) const override {
        const bool is_tuple = record.own_name.starts_with('(');
        const auto path = debuginfo::split_name(record.own_name);
        const std::string name(is_tuple || path.empty() ? "" : debuginfo::without_arguments(path.back()));
        if (record.members.empty() && !is_tuple) return {name, "", ""};
        if (is_tuple || record.members.front().name == "__0") return {name + "(", ")", ""};
        if (is_from_std(record, {"Vec", "String", "VecDeque"})) return {name + " { ", ", .. }", ": ", "len"};
        if (is_from_std(record, {"HashMap", "HashSet"})) return {name + " { ", ", .. }", ": ", "items"};
        if (is_from_std(record, {"BTreeMap", "BTreeSet"})) return {name + " { ", ", .. }", ": ", "length"};
        return {name + " { ", " }", ": "};
    }

    Notation list_notation() const override { return {"[", "]"}; }
};

}  // namespace

const Language& rust_language() {
    static const Rust language;
    return language;
}

}  // namespace trapline::expr
