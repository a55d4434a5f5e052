// Fortran: `a(i,j)%b` in any letter case, and arrays that are described at run time.
#include <fmt/format.h>

#include <algorithm>

#include "debuginfo/variables/array_layout.hpp"
#include "expr/languages/language.hpp"
#include "expr/path.hpp"

namespace trapline::expr {
namespace {

using debuginfo::ArrayLayout;
using debuginfo::Storage;
using debuginfo::Type;
using debuginfo::TypePtr;

/// An array of kind `dynamic_array`.
struct DescribedArray {
    Field descriptor;
    TypePtr element;
    std::size_t rank = 0;
    /// The language promises that it has no gaps, so the words that hold its strides need not be followed.
    bool is_dense = false;

    /// Calls `use` with its layout now.
    template <typename Use>
    auto with_layout(const Reading& reading, const Storage& object, const Use& use) const {
        const Storage own = object.from(descriptor.offset);
        Memory& memory = ArrayLayout::can_move(*descriptor.type) ? reading.followed : reading.unfollowed;
        return use(ArrayLayout(*descriptor.type, own, memory));
    }

    /// The element or section that `subscripts` select. A section with gaps is nowhere.
    Found select(const ArrayLayout& layout, Subscripts subscripts) const {
        const auto start = layout.start();
        if (!start) return {};
        Address address = *start;
        TypePtr type = element;
        auto dense_stride = static_cast<std::int64_t>(element->size);
        for (std::size_t dimension = 0; dimension < rank; ++dimension) {
            const Subscript wanted = subscripts.empty() ? Subscript{.is_range = true} : subscripts[dimension];
            const auto lower = layout.lower_bound(dimension);
            const auto upper = layout.upper_bound(dimension);
            const auto stride =
                !is_dense && layout.states_stride(dimension) ? layout.stride(dimension) : dense_stride;
            const std::optional<std::int64_t> index = integer_of(wanted.value.value);
            const auto first = wanted.is_range ? (wanted.first ? wanted.first : lower) : index;
            const auto last = wanted.is_range ? (wanted.last ? wanted.last : upper) : index;
            // Only the last upper bound may be unknown, as it is in `a(n,*)`.
            if (!lower || !first || !last || stride.value_or(0) == 0 || (!upper && dimension + 1 < rank))
                return {};
            if (*first < *lower || *last > upper.value_or(*last) || *last < *first) return {};
            std::int64_t steps = 0;
            std::int64_t offset = 0;
            std::int64_t span = 0;
            if (__builtin_sub_overflow(*first, *lower, &steps) ||
                __builtin_mul_overflow(steps, *stride, &offset) ||
                __builtin_sub_overflow(upper.value_or(*last), *lower, &span) ||
                __builtin_add_overflow(span, 1, &span) ||
                __builtin_mul_overflow(span, dense_stride, &dense_stride))
                return {};
            address += offset;
            if (!wanted.is_range) continue;
            if (*last > *first && *stride != static_cast<std::int64_t>(type->size)) return {};
            type = debuginfo::array_of(type, *last - *first + std::uint64_t{1}, *first);
        }
        return {{.address = address}, type != element ? type : nullptr};
    }

    /// Along the dimension that `subscripts` name, from 1.
    std::optional<std::uint64_t> bound(const ArrayLayout& layout, Subscripts subscripts,
                                       bool is_upper) const {
        const std::uint64_t dimension =
            subscripts.empty() ? (rank == 1 ? 1 : 0) : integer_of(subscripts.front().value.value).value_or(0);
        if (dimension == 0 || dimension > rank || layout.exists() != true) return {};
        return is_upper ? layout.upper_bound(dimension - 1) : layout.lower_bound(dimension - 1);
    }

    /// The number of elements along the dimension that `subscripts` name, from 1; or in all.
    std::optional<std::uint64_t> size(const ArrayLayout& layout, Subscripts subscripts) const {
        std::uint64_t count = 1;
        for (std::size_t dimension = 0; dimension < rank; ++dimension) {
            if (!subscripts.empty() && integer_of(subscripts.front().value.value) != dimension + 1) continue;
            const auto lower = layout.lower_bound(dimension);
            const auto upper = layout.upper_bound(dimension);
            if (!lower || !upper || layout.exists() != true) return {};
            count *= *upper < *lower ? 0 : static_cast<std::uint64_t>(*upper) - *lower + 1;
            if (!subscripts.empty()) return count;
        }
        return subscripts.empty() ? std::optional(count) : std::nullopt;
    }
};

Container described_array(const Field& descriptor, bool is_polymorphic) {
    const Type& type = *descriptor.type;
    const bool is_allocatable = type.entry && debuginfo::entry_attribute(*type.entry, DW_AT_allocated);
    const DescribedArray array{descriptor, type.element, ArrayLayout::rank_of(type),
                               is_allocatable && !is_polymorphic};
    if (array.rank == 0 || array.element->size == 0)
        return {.problem = fmt::format("the layout of {} is not known", type.name)};
    const Search select = [array](const Reading& reading, const Storage& object, Subscripts subscripts) {
        return array.with_layout(reading, object, [&](const ArrayLayout& layout) {
            if (reading.through != nullptr) *reading.through = layout.start().value_or(0);
            return array.select(layout, subscripts);
        });
    };
    Container container;
    container.kind = array.element->is_character ? Container::Kind::text : Container::Kind::holder;
    container.element = Accessor::found_by(array.element, select);
    container.rank = array.rank;
    container.range = Accessor::found_by(debuginfo::array_of(array.element, {}, 1), select);
    container.is_its_target = true;
    container.entry_types = {array.element};
    container.empty_word = "unallocated";
    Type unbounded = *container.range.field.type;
    unbounded.name = type.name;
    container.range.field.type = std::make_shared<const Type>(std::move(unbounded));
    container.target = container.range;
    container.entries = [array](const Reading& reading, const Storage& object, std::size_t) {
        return array.with_layout(reading, object, [&](const ArrayLayout& layout) {
            return std::optional(layout.exists() == false ? std::vector<Entry>()
                                                          : std::vector<Entry>{{array.select(layout, {})}});
        });
    };
    const auto exists = [array](const Reading& reading, const Storage& object, Subscripts) {
        return std::optional<std::uint64_t>(
            array.with_layout(reading, object, std::mem_fn(&ArrayLayout::exists)));
    };
    const auto size = [array](const Reading& reading, const Storage& object, Subscripts subscripts) {
        return array.with_layout(reading, object,
                                 [&](const ArrayLayout& layout) { return array.size(layout, subscripts); });
    };
    for (const bool is_upper : {false, true}) {
        const auto bound = [=](const Reading& reading, const Storage& object, Subscripts subscripts) {
            return array.with_layout(reading, object, [&](const ArrayLayout& layout) {
                return array.bound(layout, subscripts, is_upper);
            });
        };
        container.add({is_upper ? "ubound" : "lbound"},
                      Accessor::computed(debuginfo::builtin_type("int64_t"), bound));
    }
    container.add({"allocated", "associated"}, Accessor::computed(debuginfo::builtin_type("bool"), exists));
    container.add({"size", "len"}, Accessor::computed(debuginfo::builtin_type("int64_t"), size));
    return container;
}

bool is_range_text(const std::string& subscript) {
    const std::size_t colons = std::ranges::count(subscript, ':');
    return colons % 2 == 1;  // The others are those of `scope::name`.
}

/// Takes the subscripts off the end of `path`, if they select a section.
std::vector<std::string> take_section_subscripts(std::string& path) {
    std::vector<std::string> subscripts;
    int depth = 0;
    for (std::size_t at = path.ends_with(')') ? path.size() : 0, end = at - 1; at-- > 0;) {
        depth += (path[at] == ')' ? 1 : 0) - (path[at] == '(' ? 1 : 0);
        if (depth > 1 || (depth == 1 && path[at] != ',')) continue;
        subscripts.insert(subscripts.begin(), path.substr(at + 1, end - at - 1));
        end = at;
        if (depth > 0) continue;
        if (std::ranges::none_of(subscripts, is_range_text)) break;
        path.resize(at);
        return subscripts;
    }
    return {};
}

class Fortran final : public Language {
public:
    std::optional<Container> container(const TypePtr& type, Containers& others) const override {
        if (type->kind == Type::Kind::dynamic_array) return described_array({type}, false);
        // gfortran makes a `class(t)` a record of where the data is, and of its dynamic type.
        const Field data =
            type->own_name.find("__class_") != std::string::npos ? Field{type}.member({"_data"}) : Field();
        if (data.is(Type::Kind::dynamic_array)) return described_array(data, true);
        if (!data.is(Type::Kind::reference)) return {};
        Container polymorphic =
            holder_of(Accessor::behind(data, {others.types().pointee(*data.type)}), "unallocated");
        polymorphic.is_its_target = polymorphic.lends_members = true;
        return polymorphic;
    }

    /// `deallocate` and an assignment call the C library themselves, and then update the descriptor.
    bool frees(const Type& /*container*/, const Stack& stack) const override {
        return std::ranges::any_of(stack, [](const Frame& frame) {
            return is_function(frame, "free") || is_function(frame, "realloc");
        });
    }

    bool subscripts_in_parentheses() const override { return true; }

    std::string member_name(std::string_view typed) const override { return debuginfo::lower_case(typed); }

    std::string stored_text(std::string literal, const Type& type) const override {
        if (literal.size() < type.size) literal.resize(type.size, ' ');
        return literal;
    }

    void add_member(std::string& path, std::string_view member) const override {
        path = fmt::format("{}%{}", as_operand(path), member);
    }

    /// The elements of `a` are `a(:,1)` and so on, and those of `a(:,1)` are `a(1,1)` and so on.
    void add_elements(std::string& path, const Type& array, std::int64_t first,
                      std::uint64_t count) const override {
        auto subscripts = take_section_subscripts(path);
        if (subscripts.empty()) {
            subscripts.emplace_back(":");
            for (const Type* inner = array.element.get();
                 inner->kind == Type::Kind::array && !inner->is_text(); inner = inner->element.get())
                subscripts.emplace_back(":");
        }
        *std::find_if(subscripts.rbegin(), subscripts.rend(), is_range_text) =
            count == 1 && !array.is_text()
                ? fmt::format("{}", first)
                : fmt::format("{}:{}", first, static_cast<std::int64_t>(first + count - 1));
        path = fmt::format("{}({})", as_operand(path), join(subscripts, ","));
    }

    Notation record_notation(const Type& record) const override {
        const auto path = debuginfo::split_name(record.own_name);
        return {(path.empty() ? "" : path.back()) + "(", ")", "="};
    }

    Notation list_notation() const override { return {"[", "]"}; }
};

}  // namespace

const Language& fortran_language() {
    static const Fortran language;
    return language;
}

}  // namespace trapline::expr
