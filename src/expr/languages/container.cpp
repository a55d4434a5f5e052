#include "expr/languages/container.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>

namespace trapline::expr {
namespace {

using debuginfo::Member;
using debuginfo::Storage;
using debuginfo::Type;

Field scalar_in(const Field& field, Type::Kind kind) {
    return field.is(kind) ? field : field.find([&](const Member& each) { return each.type->kind == kind; });
}

/// A count that is rubbish, as in an object that has yet to be constructed, must lead nowhere.
bool is_plausible(const Extent& extent, std::uint64_t element_size) {
    std::int64_t bytes = 0;
    return (extent.start != 0 || extent.count == 0) &&
           !__builtin_mul_overflow(extent.count, element_size, &bytes);
}

Found range_in(const Extent& extent, const debuginfo::TypePtr& element, Subscripts subscripts) {
    const Subscript range = subscripts.empty() ? Subscript() : subscripts.front();
    const auto count = static_cast<std::int64_t>(extent.count);
    const std::int64_t first = range.first.value_or(0);
    const std::int64_t last = range.last.value_or(count - 1);
    if (first < 0 || last >= count || first > last + 1) return {};
    return {{.address = extent.start + first * element->size},
            debuginfo::array_of(element, last + 1 - first, first)};
}

}  // namespace

Field Field::find(const std::function<bool(const Member&)>& is_wanted) const {
    for (std::deque<Field> records{*this}; !records.empty() && records.front(); records.pop_front()) {
        const Field record = records.front();
        for (const Member& member : record.type->members) {
            if (member.virtual_location) continue;
            Field inner{member.type, record.offset + member.offset, member.bit_offset, member.bit_size};
            if (is_wanted(member)) return inner;
            records.push_back(std::move(inner));
        }
    }
    return {};
}

Field Field::member(Names names) const {
    return find([&](const Member& each) { return std::ranges::find(names, each.name) != names.end(); });
}

Field Field::pointer() const {
    return scalar_in(*this, Type::Kind::pointer);
}

Field Field::integer() const {
    return scalar_in(*this, Type::Kind::integer);
}

std::uint64_t Field::number_in(std::span<const std::byte> bytes, std::uint64_t origin) const {
    std::uint64_t number = 0;
    if (offset < origin || end() - origin > bytes.size()) return 0;
    std::memcpy(&number, bytes.data() + (offset - origin), std::min(size(), sizeof number));
    return bit_size == 0 || bit_size >= 64 ? number
                                           : number >> bit_offset & ((std::uint64_t{1} << bit_size) - 1);
}

std::optional<std::uint64_t> Reading::number(const Storage& object, const Field& field) const {
    std::array<std::byte, sizeof(std::uint64_t)> word{};
    if (field.size() == 0 || field.size() > word.size()) return {};
    const auto bytes = std::span(word).first(field.size());
    if (!object.from(field.offset).read(followed, bytes)) return {};
    return field.number_in(bytes, field.offset);
}

std::optional<std::uint64_t> Reading::number(Address object, const Field& field) const {
    return number(Storage{.address = object}, field);
}

Storage Reading::target(const Storage& object, const Field& field) const {
    const Address pointer = number(object, field).value_or(0);
    if (through != nullptr) *through = pointer;
    return pointer != 0 ? Storage{.address = pointer} : Storage{};
}

Accessor Accessor::found_by(debuginfo::TypePtr type, Search search) {
    Accessor accessor;
    accessor.field.type = std::move(type);
    accessor.search = std::move(search);
    return accessor;
}

Accessor Accessor::behind(const Field& pointer, const Field& field) {
    if (!pointer) return {};
    return {field, [pointer](const Reading& reading, const Storage& container, Subscripts) {
                return Found{reading.target(container, pointer)};
            }};
}

Accessor Accessor::guarded(const Field& field, std::function<bool(const Reading&, const Storage&)> holds) {
    const auto search = [holds = std::move(holds)](const Reading& reading, const Storage& container,
                                                   Subscripts) {
        return holds(reading, container) ? Found{container} : Found{};
    };
    return {field, search, Home::inside};
}

Accessor Accessor::computed(
    debuginfo::TypePtr type,
    std::function<std::optional<std::uint64_t>(const Reading&, const Storage&, Subscripts)> compute) {
    const auto search = [compute = std::move(compute)](const Reading& reading, const Storage& container,
                                                       Subscripts subscripts) {
        const auto number = compute(reading, container, subscripts);
        return number ? Found{debuginfo::storage_holding(*number)} : Found{};
    };
    return {{std::move(type)}, search, Home::nowhere};
}

void Container::add(std::initializer_list<std::string_view> names, const Accessor& part) {
    if (!part) return;
    for (const std::string_view name : names) parts.emplace(name, part);
}

Container sequence_of(
    const debuginfo::TypePtr& element,
    const std::function<std::optional<std::uint64_t>(const Reading&, const Storage&)>& size,
    const std::function<std::optional<Address>(const Reading&, const Storage&, std::uint64_t)>& find) {
    Container sequence{.entry_types = {element}};
    sequence.element = Accessor::found_by(
        element, [find](const Reading& reading, const Storage& object, Subscripts subscripts) {
            const auto index = integer_of(subscripts.front().value.value);
            return index ? Found{{.address = find(reading, object, *index)}} : Found{};
        });
    const auto front = [find](const Reading& reading, const Storage& object, Subscripts) {
        return Found{{.address = find(reading, object, 0)}};
    };
    const auto back = [size, find](const Reading& reading, const Storage& object, Subscripts) {
        return Found{{.address = find(reading, object, size(reading, object).value_or(0) - 1)}};
    };
    sequence.add({"front"}, Accessor::found_by(element, front));
    sequence.add({"back"}, Accessor::found_by(element, back));
    sequence.entries = [element, size, find](const Reading& reading, const Storage& object,
                                             std::size_t limit) -> std::optional<std::vector<Entry>> {
        const auto count = size(reading, object);
        if (!count) return {};
        std::vector<Entry> entries;
        for (std::uint64_t index = 0; index < std::min<std::uint64_t>(*count, limit); ++index)
            entries.push_back({{{.address = find(reading, object, index)}, element}});
        return entries;
    };
    return sequence;
}

Container array_of(const debuginfo::TypePtr& element, const ExtentReader& extent, bool is_text) {
    const auto checked = [extent, stride = element->size](const Reading& reading, const Storage& object) {
        const auto found = extent(reading, object);
        if (reading.through != nullptr) *reading.through = found ? found->start : 0;
        return found && is_plausible(*found, stride) ? found : std::nullopt;
    };
    Container array = sequence_of(
        element,
        [checked](const Reading& reading, const Storage& object) {
            const auto found = checked(reading, object);
            return found ? std::optional(found->count) : std::nullopt;
        },
        [checked, stride = element->size](const Reading& reading, const Storage& object,
                                          std::uint64_t index) {
            const auto found = checked(reading, object);
            return found && index < found->count ? std::optional(found->start + index * stride)
                                                 : std::nullopt;
        });
    const auto range = [checked, element](const Reading& reading, const Storage& object,
                                          Subscripts subscripts) {
        const auto found = checked(reading, object);
        return found ? range_in(*found, element, subscripts) : Found{};
    };
    array.range = Accessor::found_by(debuginfo::array_of(element, {}), range);
    if (is_text) array.kind = Container::Kind::text;
    return array;
}

ExtentReader counted(const Field& start, const Field& count) {
    return [start, count](const Reading& reading, const Storage& object) {
        const auto size = reading.number(object, count);
        const auto address = reading.number(object, start);
        return size && address ? std::optional(Extent{*address, *size}) : std::nullopt;
    };
}

Container holder_of(const Accessor& target, std::string_view empty_word) {
    const auto entries = [target](const Reading& reading, const Storage& object, std::size_t) {
        const Storage value =
            (target.search ? target.search(reading, object, {}).storage : object).from(target.field.offset);
        return std::optional(value.address || value.bytes ? std::vector<Entry>{{{value, target.field.type}}}
                                                          : std::vector<Entry>());
    };
    return {.kind = Container::Kind::holder,
            .target = target,
            .entries = entries,
            .entry_types = {target.field.type},
            .empty_word = empty_word};
}

Container unknown_layout(const Type& type) {
    return {.problem =
                type.is_incomplete
                    ? fmt::format("the debug information lacks the layout of {} (with clang, build with "
                                  "-fstandalone-debug)",
                                  type.name)
                    : fmt::format("trapline does not know this library's layout of {}", type.name)};
}

std::optional<std::string> text_in(const Container& container, const Reading& reading, const Storage& object,
                                   std::size_t limit) {
    const Found characters = container.range.search(reading, object, {});
    if (!characters.type) return {};
    std::string text(std::min<std::uint64_t>(characters.type->size, limit), '\0');
    if (!text.empty() &&
        !characters.storage.read(reading.unfollowed, std::as_writable_bytes(std::span(text))))
        return {};
    return text;
}

}  // namespace trapline::expr
