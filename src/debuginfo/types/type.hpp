// The types of a program's data.
#pragma once

#include <elfutils/libdw.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "arch/abi.hpp"
#include "debuginfo/dwarf/language.hpp"
#include "trapline/value.hpp"

namespace trapline::debuginfo {

class Module;
struct Type;
using TypePtr = std::shared_ptr<const Type>;

/// A data member or a base class.
struct Member {
    std::string name;  ///< Empty for a base class or an anonymous member.
    TypePtr type;
    std::uint64_t offset = 0;
    std::uint64_t size = 0;   ///< For a bit-field, of the bytes that hold its bits.
    unsigned bit_offset = 0;  ///< For a bit-field, from `offset`; under 8.
    unsigned bit_size = 0;
    bool is_base = false;
    bool is_embedded = false;  ///< It has a name, yet its members count as the record's own, as in Go.
    /// For a virtual base, in place of `offset`: the expression that finds it from the object's address.
    std::optional<Dwarf_Attribute> virtual_location;
    bool is_placed_base = false;  ///< A virtual base once more, at the `offset` that it has in this object.
};

/// One alternative of a Rust enum.
struct Variant {
    Member fields;                     ///< A record with the variant's name.
    std::optional<std::uint64_t> tag;  ///< Nothing if it has every tag that no other variant has.
};

/// A "record" is a struct, class or union. Typedefs and qualifiers show only in the name. A type owns all
/// that lies inside its objects, so their bytes can be read without the module. What a pointer points to is
/// left for `TypeReader`.
struct Type {
    enum class Kind : std::uint8_t {
        opaque,  ///< `void`, or one whose values are only bytes to us.
        boolean,
        integer,
        floating,
        enumeration,
        pointer,
        reference,
        array,
        record,
        function,
        /// A Fortran array whose bounds or place are known only at run time: see `ArrayLayout`. The object
        /// may be just its descriptor.
        dynamic_array,
    };

    Kind kind = Kind::opaque;
    SourceLanguage language = SourceLanguage::cpp;
    std::string name;        ///< As the source spells it.
    std::string own_name;    ///< For a record, its qualified name, whatever typedef led to it.
    std::uint64_t size = 0;  ///< 0 if unknown.
    bool is_signed = false;
    bool is_atomic = false;
    bool is_character = false;           ///< An array of it is text.
    bool only_declared = false;          ///< A record whose members are not known.
    bool is_incomplete = false;          ///< This record, or one inside it, is only declared.
    TypePtr element;                     ///< Of an array; or what a pointer that has no `entry` points to.
    std::optional<std::uint64_t> count;  ///< Of an array, if the type tells.
    std::int64_t first_index = 0;        ///< Of an array: not 0 for a slice, or in Fortran.
    std::vector<Member> members;
    std::vector<Enumerator> enumerators;
    std::vector<Variant> variants;  ///< A record that has these has no `members`.
    std::optional<Member> tag;      ///< Tells which of several `variants` the record holds.
    Module* module = nullptr;
    std::optional<Dwarf_Die> entry;
    /// How deep members and elements nest, and how many members there are at all depths, with those of an
    /// array's elements counted once. `TypeReader` limits both, so whoever walks a type need not.
    std::uint64_t nesting = 0;
    std::uint64_t all_members = 0;

    bool is_pointer() const noexcept { return kind == Kind::pointer || kind == Kind::reference; }
    bool is_scalar() const noexcept { return kind >= Kind::boolean && kind <= Kind::reference; }
    bool is_text() const noexcept { return kind == Kind::array && element->is_character; }
};

/// One of C's own types, such as "unsigned long", or a standard one such as "uint32_t"; else null. `abi`
/// matters only to those whose size depends on it.
TypePtr builtin_type(std::string_view name, arch::Abi abi = arch::Abi::native);

TypePtr pointer_to(const TypePtr& target, arch::Abi abi);

/// The size is left unknown if it overflows. Fortran's `a(2,3)` is an array of three arrays of two.
TypePtr array_of(const TypePtr& element, std::optional<std::uint64_t> count, std::int64_t first_index = 0);

}  // namespace trapline::debuginfo
