#include "debuginfo/variables/array_layout.hpp"

#include "debuginfo/dwarf/entry.hpp"
#include "debuginfo/types/type_reader.hpp"

namespace trapline::debuginfo {

ArrayLayout::ArrayLayout(const Type& array, const Storage& object, Memory& memory)
    : entry_(array.entry.value_or(Dwarf_Die{})),
      dimensions_(dimensions_of(entry_)),
      object_(object),
      memory_(memory) {}

std::size_t ArrayLayout::rank_of(const Type& array) {
    return array.entry ? dimensions_of(*array.entry).size() : 0;
}

bool ArrayLayout::can_move(const Type& array) {
    return array.entry && (entry_attribute(*array.entry, DW_AT_allocated) ||
                           entry_attribute(*array.entry, DW_AT_associated));
}

std::optional<std::int64_t> ArrayLayout::property(Dwarf_Die entry, unsigned attribute) const {
    if (const auto number = entry_number(entry, attribute)) return *number;
    const auto found = entry_attribute(entry, attribute);
    return found ? compute_property(*found, object_, memory_) : std::nullopt;
}

std::optional<bool> ArrayLayout::exists() const {
    for (const unsigned attribute : {DW_AT_allocated, DW_AT_associated}) {
        if (!entry_attribute(entry_, attribute)) continue;
        const auto flag = property(entry_, attribute);
        return flag ? std::optional(*flag != 0) : std::nullopt;
    }
    return true;
}

std::optional<Address> ArrayLayout::start() const {
    if (exists() != true) return {};
    const std::optional<Address> address = entry_attribute(entry_, DW_AT_data_location)
                                               ? std::optional<Address>(property(entry_, DW_AT_data_location))
                                               : object_.address;
    // An optional argument that is absent is at 0.
    return address != Address{0} ? address : std::nullopt;
}

std::optional<std::int64_t> ArrayLayout::lower_bound(std::size_t dimension) const {
    const Dwarf_Die range = dimensions_.at(dimension);
    return entry_attribute(range, DW_AT_lower_bound) ? property(range, DW_AT_lower_bound) : 1;
}

std::optional<std::int64_t> ArrayLayout::upper_bound(std::size_t dimension) const {
    const Dwarf_Die range = dimensions_.at(dimension);
    if (entry_tag(range) == DW_TAG_string_type) return property(range, DW_AT_string_length);
    if (!entry_attribute(range, DW_AT_count)) return property(range, DW_AT_upper_bound);
    const auto lower = lower_bound(dimension);
    const auto count = property(range, DW_AT_count);
    std::int64_t end = 0;
    if (!lower || !count || *count < 0 || __builtin_add_overflow(*lower, *count - 1, &end)) return {};
    return end;
}

bool ArrayLayout::states_stride(std::size_t dimension) const {
    return entry_attribute(dimensions_.at(dimension), DW_AT_byte_stride).has_value();
}

std::optional<std::int64_t> ArrayLayout::stride(std::size_t dimension) const {
    return property(dimensions_.at(dimension), DW_AT_byte_stride);
}

}  // namespace trapline::debuginfo
