#include "debuginfo/types/type_reader.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "debuginfo/dwarf/dwarf_file.hpp"
#include "debuginfo/elf/elf_file.hpp"
#include "debuginfo/lookup/symbol.hpp"
#include "debuginfo/lookup/unit_search.hpp"

namespace trapline::debuginfo {
namespace {

Type base_type_at(Dwarf_Die entry) {
    Type type{.size = entry_number(entry, DW_AT_byte_size).value_or(0)};
    const std::uint64_t encoding = entry_number(entry, DW_AT_encoding).value_or(0);
    const std::string_view name = entry_name(entry);
    type.is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
    type.is_character = type.size == 1 && (name == "char" || name == "char8_t");
    const bool is_integer = type.is_signed || encoding == DW_ATE_unsigned ||
                            encoding == DW_ATE_unsigned_char || encoding == DW_ATE_UTF;
    const bool is_native_real =
        type.size == sizeof(float) || type.size == sizeof(double) ||
        (name == "long double" && type.size == builtin_type(name, unit_abi(entry.cu))->size);
    if (encoding == DW_ATE_boolean) type.kind = Type::Kind::boolean;
    if (encoding == DW_ATE_float && is_native_real) type.kind = Type::Kind::floating;
    if (is_integer && type.size > 0) type.kind = Type::Kind::integer;
    return type;
}

/// gcc's "long unsigned int" is not how anyone writes it.
std::string usual_spelling(std::string_view name) {
    static constexpr std::array<std::pair<std::string_view, std::string_view>, 7> usual{{
        {"long int", "long"},
        {"short int", "short"},
        {"long long int", "long long"},
        {"long unsigned int", "unsigned long"},
        {"short unsigned int", "unsigned short"},
        {"long long unsigned int", "unsigned long long"},
        {"_Bool", "bool"},
    }};
    for (const auto& [written, wanted] : usual)
        if (name == written) return std::string(wanted);
    return std::string(name);
}

bool is_c_entry(Dwarf_Die entry) {
    return language_of(entry) == SourceLanguage::c;
}

bool is_fortran_entry(Dwarf_Die entry) {
    return language_of(entry) == SourceLanguage::fortran;
}

/// Has it the attribute, as an expression or a variable rather than a number?
bool is_computed(Dwarf_Die entry, unsigned attribute) {
    return entry_attribute(entry, attribute) && !entry_number(entry, attribute);
}

bool is_dynamic_array(Dwarf_Die entry, const std::vector<Dwarf_Die>& dimensions) {
    const auto varies = [](Dwarf_Die dimension) {
        return is_computed(dimension, DW_AT_lower_bound) || is_computed(dimension, DW_AT_upper_bound) ||
               is_computed(dimension, DW_AT_count) || entry_attribute(dimension, DW_AT_byte_stride);
    };
    return dimensions.empty() || entry_attribute(entry, DW_AT_data_location) ||
           std::ranges::any_of(dimensions, varies);
}

Type fortran_array(Dwarf_Die entry, TypePtr type) {
    const auto dimensions = dimensions_of(entry);
    if (dimensions.size() > max_entry_depth) return {};
    if (is_dynamic_array(entry, dimensions)) {
        const std::string colons = join(std::vector<std::string>(dimensions.size(), ":"), ",");
        return {.kind = Type::Kind::dynamic_array,
                .name = type->name + ", dimension(" + (colons.empty() ? ".." : colons) + ")",
                .element = std::move(type)};
    }
    for (const Dwarf_Die& dimension : dimensions) {
        const auto first = static_cast<std::int64_t>(entry_number(dimension, DW_AT_lower_bound).value_or(1));
        auto count = entry_number(dimension, DW_AT_count);
        if (const auto last = entry_number(dimension, DW_AT_upper_bound))
            count = static_cast<std::int64_t>(*last) < first ? 0 : *last - first + 1;
        type = array_of(type, count, first);
    }
    return *type;
}

Type fortran_string(Dwarf_Die entry) {
    const auto character = std::make_shared<const Type>(Type{.kind = Type::Kind::integer,
                                                             .language = SourceLanguage::fortran,
                                                             .name = "character",
                                                             .size = 1,
                                                             .is_character = true});
    if (entry_reference(entry, DW_AT_string_length))
        return {.kind = Type::Kind::dynamic_array, .name = "character(len=*)", .element = character};
    // With a length that varies, DW_AT_byte_size is the size of that number.
    const bool varies = entry_attribute(entry, DW_AT_string_length).has_value();
    return *array_of(character, varies ? std::nullopt : entry_number(entry, DW_AT_byte_size), 1);
}

/// A Fortran pointer stands for its target, as a reference does. A C pointer or a procedure's does not.
bool is_fortran_pointer(Dwarf_Die entry) {
    const auto target = entry_reference(entry, DW_AT_type);
    return target && is_fortran_entry(entry) && entry_tag(*target) != DW_TAG_subroutine_type;
}

/// A Go struct's embedded field, or the parent of an extended Fortran type.
bool is_embedded(Dwarf_Die entry, const Member& member) {
    constexpr unsigned go_embedded_field = 0x2903;
    if (member.type->language == SourceLanguage::fortran) {
        const auto type = entry_reference(entry, DW_AT_type);
        return member.offset == 0 && type && entry_name(*type) == member.name;
    }
    auto attribute = member.type->language == SourceLanguage::go ? entry_attribute(entry, go_embedded_field)
                                                                 : std::nullopt;
    bool flag = false;
    return attribute && dwarf_formflag(&*attribute, &flag) == 0 && flag;
}

/// Library types that stand for the one value inside them.
bool is_value_wrapper(std::string_view name) {
    static constexpr std::array prefixes{
        "std::atomic<",         "std::__atomic_base<",      "std::__atomic_float<",    "std::array<",
        "std::__1::atomic<",    "std::__1::__atomic_base<", "std::__1::__cxx_atomic_", "std::__1::array<",
        "core::sync::atomic::", "core::cell::UnsafeCell<",  "core::cell::Cell<"};
    return std::ranges::any_of(prefixes, [&](const char* prefix) { return name.starts_with(prefix); });
}

Type atomic_if(bool is_atomic, Type type) {
    type.is_atomic |= is_atomic;
    return type;
}

/// Members whose records are only declared reach to the next member, and so do the descriptors of arrays.
void size_members_by_position(Type& record) {
    const auto lacks_size = [](const Member& member) {
        return member.size == 0 &&
               (member.type->is_incomplete || member.type->kind == Type::Kind::dynamic_array);
    };
    if (std::ranges::none_of(record.members, lacks_size)) return;
    std::set<std::uint64_t> ends{record.size};
    for (const Member& member : record.members) ends.insert(member.offset);
    for (Member& member : record.members)
        if (lacks_size(member) && member.offset < record.size)
            member.size = *ends.upper_bound(member.offset) - member.offset;
}

/// Types share their parts, so a few entries can describe more members than could ever be visited.
bool is_too_intricate(const Type& type) {
    constexpr std::uint64_t deepest = 256;
    constexpr std::uint64_t most_members = 1 << 20;
    return type.nesting > deepest || type.all_members > most_members;
}

void count_member(Type& record, const Type& member) {
    record.is_incomplete = record.is_incomplete || member.is_incomplete;
    record.nesting = std::max(record.nesting, member.nesting + 1);
    record.all_members += member.all_members + 1;
}

bool refers_to_function(Dwarf_Die entry) {
    auto target = entry_reference(entry, DW_AT_type);
    return target && dwarf_peel_type(&*target, &*target) == 0 && entry_tag(*target) == DW_TAG_subroutine_type;
}

void warn_of_unread_type(Module& module) {
    if (DwarfFile* dwarf = module.dwarf_file()) dwarf->warn_of_unread_type();
}

std::optional<Dwarf_Die> type_named(Dwarf_Die unit, const Name& name, bool tagged, NearestNames* nearest) {
    std::optional<Dwarf_Die> found;
    visit_entries(unit, [&](Dwarf_Die& entry, const NamePath& scopes) {
        const int tag = dwarf_tag(&entry);
        const bool has_tag = is_record_tag(tag) || tag == DW_TAG_enumeration_type;
        if (tag == DW_TAG_namespace) return Visit::enter;
        if (!has_tag && (tagged || (tag != DW_TAG_typedef && tag != DW_TAG_base_type))) return Visit::skip;
        if (nearest != nullptr) nearest->consider(entry_name(entry));
        if (without_arguments(entry_name(entry)) == name.identifier() && !is_declaration(entry)) {
            NamePath path = scopes;
            path.emplace_back(entry_name(entry));
            // In a type unit, the definition lies outside its scopes, and refers to a declaration inside
            // them.
            if (dwarf_hasattr(&entry, DW_AT_specification) != 0) path = Ancestry().qualified_name(entry);
            Match match = match_name(name, path);
            if (match == Match::none && path.size() > name.path.size())
                match = match_name(name, Ancestry().shortest_name(entry));
            if (match == Match::whole || (match == Match::tail && !found)) found = entry;
            if (match == Match::whole) return Visit::stop;
        }
        return is_record_tag(tag) && name.path.size() > 1 ? Visit::enter : Visit::skip;
    });
    return found;
}

std::optional<Dwarf_Die> type_named(Module& module, const Name& name, bool tagged) {
    std::optional<Dwarf_Die> found;
    visit_units_naming(module, name.path, [&](Dwarf_Die unit) {
        if (name.file.empty() || path_ends_with(unit_path(unit), name.file))
            found = type_named(unit, name, tagged, nullptr);
        return found.has_value();
    });
    return found;
}

/// gcc gives an array the qualifier that its elements have already.
std::string qualified(const std::string& name, const std::string& qualifier, bool is_pointer) {
    if (is_pointer) return name + qualifier;
    return name.ends_with("[]") && name.starts_with(qualifier + ' ') ? name : qualifier + ' ' + name;
}

}  // namespace

std::vector<Dwarf_Die> dimensions_of(Dwarf_Die array) {
    if (entry_tag(array) == DW_TAG_string_type) return {array};
    auto dimensions = entry_children(array);
    std::erase_if(dimensions, [](Dwarf_Die child) { return entry_tag(child) != DW_TAG_subrange_type; });
    return dimensions;
}

TypePtr TypeReader::type_of(Module& module, Dwarf_Die entry) {
    const auto type = entry_reference(entry, DW_AT_type);
    return type ? read(module, *type) : builtin_type("void");
}

TypePtr TypeReader::read(Module& module, Dwarf_Die entry) {
    if (const auto in_type_unit = entry_reference(entry, DW_AT_signature)) entry = *in_type_unit;
    const auto [known, is_new] = types_.try_emplace({entry.addr, completing_});
    if (known->second) return known->second;
    // Only in broken DWARF does a type contain itself.
    if (!is_new || depth_ > max_entry_depth) {
        warn_of_unread_type(module);
        return builtin_type("void");
    }
    ++depth_;
    Type type = build(module, entry);
    --depth_;
    if (is_too_intricate(type)) {
        warn_of_unread_type(module);
        type = {.size = type.size};
    }
    const bool is_array = entry_tag(entry) == DW_TAG_array_type || entry_tag(entry) == DW_TAG_string_type;
    // Fortran's arrays keep their names under a qualifier too.
    const bool is_named_already = is_array || (type.element && is_fortran_entry(entry));
    if (type.name.empty() || !is_named_already) type.name = spelling(entry);
    if (type.module == nullptr) {
        type.language = language_of(entry);
        type.module = &module;
        type.entry = entry;
    }
    known->second = std::make_shared<const Type>(std::move(type));
    return known->second;
}

Type TypeReader::build(Module& module, Dwarf_Die entry) {
    const std::uint64_t word_size = arch::word_size(module.file().abi());
    switch (entry_tag(entry)) {
    case DW_TAG_base_type:
        return base_type_at(entry);
    case DW_TAG_typedef:
    case DW_TAG_const_type:
    case DW_TAG_volatile_type:
    case DW_TAG_restrict_type:
        return *type_of(module, entry);
    case DW_TAG_atomic_type:
        return atomic_if(true, *type_of(module, entry));
    case DW_TAG_pointer_type:
        return {.kind = is_fortran_pointer(entry) ? Type::Kind::reference : Type::Kind::pointer,
                .size = word_size};
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type:
        return {.kind = Type::Kind::reference, .size = word_size};
    case DW_TAG_array_type:
        return is_fortran_entry(entry) ? fortran_array(entry, type_of(module, entry))
                                       : build_array(module, entry);
    case DW_TAG_string_type:
        return fortran_string(entry);
    case DW_TAG_enumeration_type:
        return build_enumeration(module, entry);
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
        return build_record(module, entry);
    case DW_TAG_subroutine_type:
        return {.kind = Type::Kind::function};
    case DW_TAG_ptr_to_member_type:
        return {.size = word_size * (refers_to_function(entry) ? 2 : 1)};
    default:
        return {.size = entry_number(entry, DW_AT_byte_size).value_or(0)};
    }
}

Type TypeReader::build_array(Module& module, Dwarf_Die entry) {
    TypePtr type = type_of(module, entry);
    auto dimensions = dimensions_of(entry);
    // Other languages have arrays that are not laid out as C's, and their elements would be misplaced.
    const auto is_unlike_c = [](Dwarf_Die each) {
        return is_computed(each, DW_AT_lower_bound) ||
               entry_number(each, DW_AT_lower_bound).value_or(0) != 0 ||
               entry_number(each, DW_AT_ordering).value_or(DW_ORD_row_major) != DW_ORD_row_major ||
               entry_attribute(each, DW_AT_data_location) || entry_attribute(each, DW_AT_byte_stride) ||
               entry_attribute(each, DW_AT_bit_stride);
    };
    if (is_unlike_c(entry) || std::ranges::any_of(dimensions, is_unlike_c)) return {};
    if (dimensions.empty() || dimensions.size() > max_entry_depth) return *array_of(type, {});
    std::ranges::reverse(dimensions);
    for (const Dwarf_Die& dimension : dimensions) {
        auto count = entry_number(dimension, DW_AT_count);
        if (const auto last = entry_number(dimension, DW_AT_upper_bound)) count = *last + 1;
        // A count of 0 is the old way to write a flexible member.
        type = array_of(type, count == 0 ? std::nullopt : count);
    }
    return *type;
}

Type TypeReader::build_enumeration(Module& module, Dwarf_Die entry) {
    const TypePtr underlying = type_of(module, entry);
    Type type{.kind = Type::Kind::enumeration,
              .size = entry_number(entry, DW_AT_byte_size).value_or(underlying->size),
              .is_signed = underlying->is_signed || !underlying->is_scalar()};
    for (const Dwarf_Die& child : entry_children(entry)) {
        const auto number = entry_number(child, DW_AT_const_value);
        if (number && entry_tag(child) == DW_TAG_enumerator)
            type.enumerators.push_back({std::string(entry_name(child)), static_cast<std::int64_t>(*number)});
    }
    return type;
}

Member TypeReader::build_member(Module& module, Dwarf_Die entry) {
    Member member{.name = std::string(entry_name(entry)),
                  .type = type_of(module, entry),
                  .is_base = entry_tag(entry) == DW_TAG_inheritance};
    member.size = member.type->size;
    if (const auto offset = entry_number(entry, DW_AT_data_member_location)) {
        member.offset = *offset;
    } else if (auto location = entry_attribute(entry, DW_AT_data_member_location)) {
        Dwarf_Op* operations = nullptr;
        std::size_t count = 0;
        if (dwarf_getlocation(&*location, &operations, &count) == 0 && count == 1 &&
            operations->atom == DW_OP_plus_uconst)
            member.offset = operations->number;
        else
            member.virtual_location = location;
    }
    member.is_embedded = member.type->kind == Type::Kind::record && is_embedded(entry, member);
    const std::uint64_t bits = entry_number(entry, DW_AT_bit_size).value_or(0);
    if (bits == 0 || bits > 64 || !member.type->is_scalar()) return member;
    std::uint64_t position = member.offset * 8 + entry_number(entry, DW_AT_data_bit_offset).value_or(0);
    // Before DWARF 5, bits are counted from the top of a storage unit.
    if (const auto from_top = entry_number(entry, DW_AT_bit_offset))
        position += entry_number(entry, DW_AT_byte_size).value_or(member.size) * 8 - *from_top - bits;
    member.offset = position / 8;
    member.bit_offset = position % 8;
    member.bit_size = static_cast<unsigned>(bits);
    member.size = (member.bit_offset + bits + 7) / 8;
    return member;
}

void TypeReader::add_variants(Module& module, Dwarf_Die part, Type& record) {
    if (const auto tag = entry_reference(part, DW_AT_discr)) record.tag = build_member(module, *tag);
    for (const Dwarf_Die& variant : entry_children(part)) {
        const auto fields =
            entry_tag(variant) == DW_TAG_variant ? entry_children(variant) : std::vector<Dwarf_Die>();
        if (fields.size() != 1) continue;
        // A tag that is wider than 64 bits, or a list of them, would pass for "every other".
        if (is_computed(variant, DW_AT_discr_value) || entry_attribute(variant, DW_AT_discr_list)) {
            record.variants.clear();
            return;
        }
        record.variants.push_back(
            {build_member(module, fields.front()), entry_number(variant, DW_AT_discr_value)});
        count_member(record, *record.variants.back().fields.type);
    }
}

Type TypeReader::build_record(Module& module, Dwarf_Die entry) {
    Type type{.kind = Type::Kind::record,
              .own_name = join(ancestry_.qualified_name(entry), "::"),
              .size = entry_number(entry, DW_AT_byte_size).value_or(0)};
    if (is_declaration(entry)) {
        // The standard library's definitions are rarely in the program, and a search in vain reads all of it.
        const bool worth_a_search = completing_ && (depth_ == 1 || !type.own_name.starts_with("std::"));
        if (const TypePtr defined = worth_a_search ? definition_of(module, type.own_name) : nullptr)
            return *defined;
        type.only_declared = type.is_incomplete = true;
        return type;
    }
    for (const Dwarf_Die& child : entry_children(entry)) {
        const int tag = entry_tag(child);
        if (tag == DW_TAG_variant_part) add_variants(module, child, type);
        if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) || is_declaration(child)) continue;
        count_member(type, *type.members.emplace_back(build_member(module, child)).type);
    }
    size_members_by_position(type);
    if (type.members.size() == 1 && type.members.front().size == type.size && is_value_wrapper(type.own_name))
        return atomic_if(type.own_name.find("atomic") < type.own_name.find('<'), *type.members.front().type);
    return type;
}

TypePtr TypeReader::definition_of(Module& module, const std::string& name) {
    const Name wanted{.path = split_name(name), .rooted = true};
    if (wanted.path.empty()) return nullptr;
    // A class is defined where its member functions are.
    for (const Dwarf_Die& unit : units_with_members_of(module, wanted))
        if (const auto entry = type_named(unit, wanted, true, nullptr)) return read(module, *entry);
    std::vector<Module*> modules{&module};
    for (const LoadedModule& loaded : space_.modules())
        if (loaded.module != &module && has_own_dwarf(*loaded.module)) modules.push_back(loaded.module);
    for (Module* each : modules)
        if (const auto entry = type_named(*each, wanted, true)) return read(*each, *entry);
    return nullptr;
}

TypePtr TypeReader::pointee(const Type& pointer) {
    if (pointer.element) return pointer.element;
    return pointer.entry ? type_of(*pointer.module, *pointer.entry) : builtin_type("void");
}

TypePtr TypeReader::template_argument(const Type& record, std::size_t index) {
    if (!record.entry) return nullptr;
    for (const Dwarf_Die& child : entry_children(*record.entry))
        if (entry_tag(child) == DW_TAG_template_type_parameter && index-- == 0)
            return type_of(*record.module, child);
    return nullptr;
}

TypePtr TypeReader::completed(const TypePtr& type) {
    if (!type || !type->is_incomplete) return type;
    if (type->kind == Type::Kind::array)
        return array_of(completed(type->element), type->count, type->first_index);
    if (!type->entry) return type;
    completing_ = true;
    Type whole = *read(*type->module, *type->entry);
    completing_ = false;
    whole.name = type->name;
    return std::make_shared<const Type>(std::move(whole));
}

TypePtr TypeReader::find(const Name& name, bool tagged, Module* preferred, NearestNames* nearest) {
    auto modules = modules_named(space_, name.module);
    std::stable_partition(modules.begin(), modules.end(),
                          [&](const LoadedModule& each) { return each.module == preferred; });
    for (const LoadedModule& loaded : modules)
        if (const auto entry = type_named(*loaded.module, name, tagged)) return read(*loaded.module, *entry);
    if (nearest != nullptr && !modules.empty())
        visit_first_units(*modules.front().module, [&](Dwarf_Die unit) {
            return type_named(unit, name, tagged, nearest).has_value();
        });
    return nullptr;
}

std::string TypeReader::spelling(std::optional<Dwarf_Die> entry, int depth) {
    if (!entry || depth > max_entry_depth) return "void";
    if (const auto in_type_unit = entry_reference(*entry, DW_AT_signature)) entry = in_type_unit;
    const int tag = entry_tag(*entry);
    const std::string_view name = entry_name(*entry);
    if (tag == DW_TAG_base_type) return usual_spelling(name);
    if (is_record_tag(tag) || tag == DW_TAG_enumeration_type) {
        const std::string keyword =
            tag == DW_TAG_union_type ? "union " : (is_record_tag(tag) ? "struct " : "enum ");
        if (name.empty()) return keyword + "{...}";
        if (is_c_entry(*entry)) return keyword + std::string(name);
    }
    if (!name.empty())
        return is_c_entry(*entry) ? std::string(name) : join(ancestry_.qualified_name(*entry), "::");
    const auto target = entry_reference(*entry, DW_AT_type);
    std::string inner = spelling(target, depth + 1);
    const bool of_pointer = inner.ends_with('*');
    switch (tag) {
    case DW_TAG_string_type:
        return "character(len=:)";
    case DW_TAG_pointer_type:
        if (is_fortran_pointer(*entry)) return inner + ", pointer";
        if (target && entry_tag(*target) == DW_TAG_subroutine_type)
            return inner.substr(0, inner.rfind('(')) + "(*)(...)";
        return inner + (of_pointer ? "*" : " *");
    case DW_TAG_reference_type:
        return inner + " &";
    case DW_TAG_rvalue_reference_type:
        return inner + " &&";
    case DW_TAG_const_type:
        return qualified(inner, "const", of_pointer);
    case DW_TAG_volatile_type:
        return qualified(inner, "volatile", of_pointer);
    case DW_TAG_atomic_type:
        return "_Atomic " + inner;
    case DW_TAG_array_type:
        return inner + "[]";
    case DW_TAG_subroutine_type:
        return inner + " (...)";
    default:
        return inner;
    }
}

}  // namespace trapline::debuginfo
