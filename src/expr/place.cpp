// Reading named memory by its type.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "debuginfo/types/type.hpp"
#include "expr/arithmetic.hpp"
#include "expr/evaluate.hpp"
#include "expr/languages/language.hpp"
#include "expr/path.hpp"

namespace trapline::expr {
namespace {

using debuginfo::Member;
using debuginfo::Type;

/// Untyped memory up to this size is shown whole.
constexpr std::uint64_t small_untyped_size = 32;
/// And a record up to this size, when no one member holds all that was touched.
constexpr std::uint64_t small_record_size = 256;

bool has_parts(const Place& place) {
    const Type* type = place.type.get();
    if (type == nullptr) return false;
    if (type->kind == Type::Kind::record) return !type->members.empty();
    // Fortran assigns a string as a whole.
    if (type->is_text() && type->language == debuginfo::SourceLanguage::fortran &&
        place.range.size() <= small_untyped_size)
        return false;
    return type->kind == Type::Kind::array && type->element->size > 0;
}

Range range_of(const Member& member, Range record) {
    const Address begin = record.begin + member.offset;
    // A flexible array takes what a length has added to the record.
    const bool flexible = member.type->kind == Type::Kind::array && !member.type->count;
    return Range{begin, flexible ? record.end : begin + member.size} & record;
}

void enter_member(Place& place, const Member& member) {
    // The member belongs to the type that is replaced here.
    const auto owner = place.type;
    place.range = range_of(member, place.range);
    if (!member.name.empty()) Language::of(owner.get()).add_member(place.path, member.name);
    place.bit_offset = member.bit_offset;
    place.bit_size = member.bit_size;
    place.type = member.type;
}

void enter_elements(Place& place, std::uint64_t first, std::uint64_t count) {
    const auto array = place.type;
    const Address begin = place.range.begin + first * array->element->size;
    const auto index = static_cast<std::int64_t>(array->first_index + first);
    place.range = Range{begin, begin + count * array->element->size} & place.range;
    Language::of(array.get()).add_elements(place.path, *array, index, count);
    place.type = count == 1 ? array->element : debuginfo::array_of(array->element, count, index);
}

/// What an access did, in terms that tell members apart.
struct Touch {
    Range range;
    Address origin;  ///< The address of `changed[0]`.
    std::span<const std::byte> changed;

    /// Do all the changed bits, of which there is at least one, lie in the bit-field at `begin`?
    bool is_within(Address begin, const Member& field) const {
        bool any = false;
        for (Address byte = range.begin; byte < range.end && byte - origin < changed.size(); ++byte)
            for (unsigned bit = 0; bit < 8; ++bit) {
                if ((std::to_integer<unsigned>(changed[byte - origin]) >> bit & 1) == 0) continue;
                if ((byte - begin) * 8 + bit - field.bit_offset >= field.bit_size) return false;
                any = true;
            }
        return any;
    }
};

/// Is there a scalar in `type` that starts at `offset` and has that size?
bool has_scalar_at(const Type& type, std::uint64_t offset, std::uint64_t size) {
    if (type.kind == Type::Kind::array)
        return type.element->size > 0 && has_scalar_at(*type.element, offset % type.element->size, size);
    const auto holder = std::ranges::find_if(
        type.members, [&](const Member& member) { return offset - member.offset < member.size; });
    if (holder != type.members.end()) return has_scalar_at(*holder->type, offset - holder->offset, size);
    return type.is_scalar() && offset == 0 && type.size == size;
}

const Member* member_touched(const Place& record, const Touch& touch) {
    const Member* best = nullptr;
    const Member* field = nullptr;
    int fields_touched = 0;
    for (const Member& member : record.type->members) {
        const Range range = range_of(member, record.range);
        if (member.virtual_location || !range.overlaps(touch.range)) continue;
        if (member.bit_size != 0) {
            // A store to a bit-field rewrites its neighbours as they were.
            if (range.size() == member.size && touch.is_within(range.begin, member)) return &member;
            field = &member;
            ++fields_touched;
        } else if (range.contains(touch.range) &&
                   (member.type->kind != Type::Kind::record || member.type->only_declared ||
                    !member.type->members.empty())) {
            // Of a union's members, the first that fits the access exactly says most.
            const auto fits = [&](const Member& each) {
                return has_scalar_at(*each.type, touch.range.begin - record.range.begin - each.offset,
                                     touch.range.size());
            };
            if (best == nullptr || (fits(member) && !fits(*best))) best = &member;
        }
    }
    if (best == nullptr && fields_touched == 1 && range_of(*field, record.range).contains(touch.range))
        return field;
    return best;
}

void enter_bytes(Place& place, Range bytes) {
    if (bytes.begin != place.range.begin) add_offset(place.path, bytes.begin - place.range.begin);
    place.range = bytes;
    place.type = nullptr;
}

void add_children(const Place& place, std::size_t limit, std::vector<Place>& children) {
    for (const Member& member : place.type->members) {
        if (children.size() >= limit) return;
        if (member.virtual_location || range_of(member, place.range).empty()) continue;
        Place child = place;
        enter_member(child, member);
        if (member.name.empty() && member.type->kind == Type::Kind::record)
            add_children(child, limit, children);
        else if (!member.name.empty())
            children.push_back(std::move(child));
    }
}

template <typename Real>
double real_from(std::span<const std::byte> bytes) {
    // A 32-bit program's `long double` has less padding than ours.
    Real real{};
    std::memcpy(&real, bytes.data(), std::min(bytes.size(), sizeof real));
    return static_cast<double>(real);
}

/// Up to 16 bytes, little-endian.
__uint128_t number_from(std::span<const std::byte> bytes) {
    __uint128_t number = 0;
    std::memcpy(&number, bytes.data(), std::min(bytes.size(), sizeof number));
    return number;
}

}  // namespace

std::string type_name(const Place& place) {
    if (!place.type) return {};
    return place.bit_size == 0 ? place.type->name : fmt::format("{} : {}", place.type->name, place.bit_size);
}

bool is_freed_by(const Place& place, const Stack& stack) {
    return place.container && Language::of(place.container.get()).frees(*place.container, stack);
}

bool is_scalar(const Place& place) {
    return place.formula || (!has_parts(place) && place.range.size() <= small_untyped_size);
}

Place part_of(const Place& place, Range touched, std::span<const std::byte> changed_bits) {
    const Touch touch{touched & place.range, touched.begin, changed_bits};
    Place part = place;
    while (!touch.range.empty() && !is_scalar(part)) {
        if (has_parts(part) && part.type->kind == Type::Kind::array) {
            const std::uint64_t stride = part.type->element->size;
            const std::uint64_t first = (touch.range.begin - part.range.begin) / stride;
            const std::uint64_t count = (touch.range.end - 1 - part.range.begin) / stride + 1 - first;
            if (count == 1 || count * stride < part.range.size()) enter_elements(part, first, count);
            if (count > 1) break;
        } else if (const Member* member = has_parts(part) ? member_touched(part, touch) : nullptr) {
            enter_member(part, *member);
        } else {
            // No member holds it all. Of a large object, the bytes say more than the whole would.
            const bool is_record = has_parts(part) || (part.type && !part.type->variants.empty());
            if (!is_record || part.range.size() > small_record_size) enter_bytes(part, touch.range);
            break;
        }
    }
    return part;
}

std::vector<Place> children_of(const Place& place, std::size_t limit) {
    std::vector<Place> children;
    if (!has_parts(place) || place.type->is_text()) return children;
    if (place.type->kind == Type::Kind::record) {
        add_children(place, limit, children);
        return children;
    }
    const std::uint64_t count =
        std::min<std::uint64_t>(limit, place.range.size() / place.type->element->size);
    children.assign(count, place);
    for (std::uint64_t index = 0; index < count; ++index) enter_elements(children[index], index, 1);
    return children;
}

Value value_of(const Place& place, std::span<const std::byte> bytes) {
    if (bytes.empty() || bytes.size() < place.range.size()) return {};
    bytes = bytes.first(place.range.size());
    if (place.formula) return place.formula->value(bytes);
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    const Type* type = place.type.get();
    if (type != nullptr && place.bit_size != 0) {
        if (place.bit_offset + place.bit_size > bytes.size() * 8) return {};
        return typed_integer(static_cast<std::uint64_t>(number_from(bytes) >> place.bit_offset),
                             place.bit_size, *type);
    }
    if (type != nullptr && type->is_text()) return std::string(text.substr(0, text.find('\0')));
    if (type != nullptr && type->is_scalar() && type->size == bytes.size()) {
        if (type->kind == Type::Kind::floating) {
            if (bytes.size() == sizeof(float)) return real_from<float>(bytes);
            return bytes.size() == sizeof(double) ? real_from<double>(bytes) : real_from<long double>(bytes);
        }
        const __uint128_t number = number_from(bytes);
        const auto low = static_cast<std::uint64_t>(number);
        const bool fits =
            number == (type->is_signed ? static_cast<__uint128_t>(static_cast<std::int64_t>(low)) : low);
        if (bytes.size() <= sizeof low || (bytes.size() == sizeof number && fits))
            return typed_integer(low, static_cast<unsigned>(bytes.size() * 8), *type);
    }
    if (bytes.size() <= sizeof(std::uint64_t)) return static_cast<std::uint64_t>(number_from(bytes));
    return Bytes{std::string(text)};
}

}  // namespace trapline::expr
