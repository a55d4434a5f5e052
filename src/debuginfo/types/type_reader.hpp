// Types from DWARF.
#pragma once

#include <map>
#include <utility>

#include "base/text.hpp"
#include "debuginfo/dwarf/entry.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "debuginfo/types/type.hpp"

namespace trapline::debuginfo {

/// The entries of an array type's dimensions, in the order in which the source writes them. A string
/// is its own one dimension.
std::vector<Dwarf_Die> dimensions_of(Dwarf_Die array);

/// Reads each entry once. It searches other units only when asked for a type by name or for a definition.
class TypeReader {
public:
    explicit TypeReader(AddressSpace& space) : space_(space) {}

    /// The type of a variable, or that a function returns.
    TypePtr type_of(Module& module, Dwarf_Die entry);

    /// The type that `entry` itself describes.
    TypePtr read(Module& module, Dwarf_Die entry);

    TypePtr pointee(const Type& pointer);

    /// Counts only those that are types. Null if there is none.
    TypePtr template_argument(const Type& record, std::size_t index);

    /// `type`, with the records in it that their units only declare filled in from the units that define
    /// them.
    TypePtr completed(const TypePtr& type);

    /// The first type of that name in `preferred`, or else in any module; null if there is none.
    TypePtr find(const Name& name, bool tagged, Module* preferred, NearestNames* nearest = nullptr);

    Ancestry& ancestry() { return ancestry_; }

private:
    Type build(Module& module, Dwarf_Die entry);
    Type build_array(Module& module, Dwarf_Die entry);
    Type build_enumeration(Module& module, Dwarf_Die entry);
    Type build_record(Module& module, Dwarf_Die entry);
    Member build_member(Module& module, Dwarf_Die entry);
    void add_variants(Module& module, Dwarf_Die part, Type& record);
    TypePtr definition_of(Module& module, const std::string& name);
    std::string spelling(std::optional<Dwarf_Die> entry, int depth = 0);

    AddressSpace& space_;
    Ancestry ancestry_;
    std::map<std::pair<const void*, bool>, TypePtr> types_;
    bool completing_ = false;
    int depth_ = 0;
};

}  // namespace trapline::debuginfo
