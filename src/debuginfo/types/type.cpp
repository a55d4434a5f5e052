#include "debuginfo/types/type.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "arch/registers.hpp"
#include "base/text.hpp"

namespace trapline::debuginfo {
namespace {

struct StandardInteger {
    std::string_view name;
    std::uint64_t size;  ///< 0 for that of a pointer.
    bool is_signed;
};

constexpr std::array<StandardInteger, 13> standard_integers{{
    {"int8_t", 1, true},
    {"int16_t", 2, true},
    {"int32_t", 4, true},
    {"int64_t", 8, true},
    {"uint8_t", 1, false},
    {"uint16_t", 2, false},
    {"uint32_t", 4, false},
    {"uint64_t", 8, false},
    {"intptr_t", 0, true},
    {"uintptr_t", 0, false},
    {"ssize_t", 0, true},
    {"size_t", 0, false},
    {"ptrdiff_t", 0, true},
}};

TypePtr scalar_type(Type::Kind kind, std::string_view name, std::uint64_t size, bool is_signed = false) {
    return std::make_shared<const Type>(Type{.kind = kind,
                                             .name = std::string(name),
                                             .size = size,
                                             .is_signed = is_signed,
                                             .is_character = name == "char"});
}

std::string array_name(const Type& element, std::optional<std::uint64_t> count, std::int64_t first_index) {
    std::string name = element.name;
    if (element.language != SourceLanguage::fortran) {
        const std::size_t inner = name.ends_with(']') ? name.find('[') : std::string::npos;
        return name.insert(std::min(inner, name.size()), count ? fmt::format("[{}]", *count) : "[]");
    }
    if (element.is_character) return count ? fmt::format("character(len={})", *count) : "character(len=*)";
    std::string bounds = first_index != 1 ? fmt::format("{}:", first_index) : "";
    bounds += count ? std::to_string(static_cast<std::int64_t>(first_index + *count - 1)) : "*";
    if (element.kind != Type::Kind::array || element.is_text())
        return fmt::format("{}, dimension({})", name, bounds);
    return name.insert(name.size() - 1, "," + bounds);
}

}  // namespace

TypePtr builtin_type(std::string_view name, arch::Abi abi) {
    const std::uint64_t word_size = arch::word_size(abi);
    if (name == "void") return scalar_type(Type::Kind::opaque, name, 0);
    if (name == "bool") return scalar_type(Type::Kind::boolean, name, 1);
    if (name == "float") return scalar_type(Type::Kind::floating, name, sizeof(float));
    if (name == "double") return scalar_type(Type::Kind::floating, name, sizeof(double));
    if (name == "long double") return scalar_type(Type::Kind::floating, name, arch::long_double_size(abi));
    for (const auto& integer : standard_integers)
        if (name == integer.name)
            return scalar_type(Type::Kind::integer, name, integer.size != 0 ? integer.size : word_size,
                               integer.is_signed);
    std::uint64_t size = 4;
    bool is_long = false;
    bool is_signed = name != "char" || std::is_signed_v<char>;
    for (const std::string_view word : split(name, ' ')) {
        if (word == "char")
            size = 1;
        else if (word == "short")
            size = 2;
        else if (word == "long")
            size = std::exchange(is_long, true) ? 8 : word_size;
        else if (word == "unsigned")
            is_signed = false;
        else if (word != "int" && word != "signed")
            return nullptr;
    }
    return name.empty() ? nullptr : scalar_type(Type::Kind::integer, name, size, is_signed);
}

TypePtr pointer_to(const TypePtr& target, arch::Abi abi) {
    std::string name = target->name;
    if (name.ends_with(']'))
        name.insert(std::min(name.find('['), name.size()), " (*)");
    else
        name += name.ends_with('*') ? "*" : " *";
    return std::make_shared<const Type>(Type{.kind = Type::Kind::pointer,
                                             .name = std::move(name),
                                             .size = arch::word_size(abi),
                                             .element = target});
}

TypePtr array_of(const TypePtr& element, std::optional<std::uint64_t> count, std::int64_t first_index) {
    Type type{.kind = Type::Kind::array,
              .language = element->language,
              .name = array_name(*element, count, first_index),
              .is_incomplete = element->is_incomplete,
              .element = element,
              .count = count,
              .first_index = first_index,
              .nesting = element->nesting + 1,
              .all_members = element->all_members};
    if (__builtin_mul_overflow(element->size, count.value_or(0), &type.size)) type.size = 0;
    return std::make_shared<const Type>(std::move(type));
}

}  // namespace trapline::debuginfo
