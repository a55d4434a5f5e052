// The functions that `--allocator` names, and what their debug information says of their blocks.
#include <fmt/format.h>

#include <algorithm>
#include <cctype>

#include "base/text.hpp"
#include "debuginfo/dwarf/entry.hpp"
#include "debuginfo/modules/module.hpp"
#include "expr/evaluate.hpp"
#include "heap/allocators.hpp"
#include "trapline/error.hpp"

namespace trapline::heap {
namespace {

/// Without typedefs and qualifiers.
std::optional<Dwarf_Die> plain_type_of(Dwarf_Die entry) {
    auto type = debuginfo::entry_reference(entry, DW_AT_type);
    return type && dwarf_peel_type(&*type, &*type) == 0 ? type : std::nullopt;
}

std::uint64_t size_of_result(Dwarf_Die function) {
    const auto pointer = plain_type_of(function);
    auto target = pointer ? plain_type_of(*pointer) : std::nullopt;
    Dwarf_Word size = 0;
    return target && debuginfo::is_record_tag(debuginfo::entry_tag(*target)) &&
                   dwarf_aggregate_size(&*target, &size) == 0
               ? size
               : 0;
}

bool names_a_size(std::string_view name) {
    std::string lower(name);
    for (char& each : lower) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
    return lower == "n" || lower == "sz" || lower.starts_with("len") || lower.ends_with("size") ||
           lower.ends_with("bytes");
}

/// The place of the one parameter whose type has that tag, and whose name passes `test`.
std::optional<std::size_t> only_parameter(Dwarf_Die function, int wanted_tag,
                                          bool (*test)(std::string_view)) {
    std::vector<std::size_t> found;
    std::size_t index = 0;
    for (const Dwarf_Die child : debuginfo::entry_children(debuginfo::entry_origin(function))) {
        if (debuginfo::entry_tag(child) != DW_TAG_formal_parameter) continue;
        const auto type = plain_type_of(child);
        const int tag = type ? debuginfo::entry_tag(*type) : 0;
        // Such a parameter does not take exactly one general register.
        if (debuginfo::is_record_tag(tag) ||
            (type && debuginfo::entry_number(*type, DW_AT_encoding) == DW_ATE_float))
            return {};
        const bool is_this = debuginfo::entry_attribute(child, DW_AT_artificial).has_value();
        if (tag == wanted_tag && !is_this && test(debuginfo::entry_name(child))) found.push_back(index);
        ++index;
    }
    return found.size() == 1 ? std::optional(found.front()) : std::nullopt;
}

/// A clone, such as `f.constprop.0`, need not take the parameters that the source has.
bool is_clone(const debuginfo::LoadedModule& loaded, Address entry) {
    return std::ranges::any_of(
        loaded.module->symbol_table().starting_at(entry - loaded.bias),
        [](const debuginfo::Symbol& symbol) { return symbol.name.find('.') != std::string_view::npos; });
}

void read_signature(debuginfo::AddressSpace& space, Address entry, Function& function) {
    const auto loaded = space.module_at(entry);
    const auto scopes = loaded ? loaded->module->scopes_at(entry - loaded->bias) : std::vector<Dwarf_Die>();
    if (scopes.empty()) return;
    if (function.kind == Function::Kind::allocate) function.fixed_size = size_of_result(scopes.back());
    if (is_clone(*loaded, entry)) return;
    if (function.kind == Function::Kind::allocate)
        function.size_argument = only_parameter(scopes.back(), DW_TAG_base_type, names_a_size);
    else
        function.block_argument =
            only_parameter(scopes.back(), DW_TAG_pointer_type, [](std::string_view) { return true; });
}

/// The comma that is in no template's arguments.
std::size_t separator_in(std::string_view text) {
    int depth = 0;
    for (std::size_t i = 0; i < text.size(); ++i) {
        depth += text[i] == '<' || text[i] == '(' ? 1 : text[i] == '>' || text[i] == ')' ? -1 : 0;
        if (text[i] == ',' && depth == 0) return i;
    }
    return std::string_view::npos;
}

}  // namespace

std::vector<Pool> parse_pools(std::span<const std::string> texts) {
    std::vector<Pool> pools;
    for (const std::string& text : texts) {
        const std::size_t comma = separator_in(text);
        const Pool pool{text.substr(0, comma), comma < text.size() ? text.substr(comma + 1) : ""};
        if (pool.allocate.empty() || pool.release.empty() || pool.allocate == pool.release ||
            separator_in(pool.release) != std::string_view::npos)
            throw Error(
                Error::Kind::usage, fmt::format("--allocator '{}' is not two functions", printable(text)),
                "give the one that returns a block and the one that takes it back: pool_get,pool_put");
        pools.push_back(pool);
    }
    return pools;
}

std::map<Address, Function> find_pool(debuginfo::AddressSpace& space, const Pool& pool, Layer layer) {
    std::map<Address, Function> found;
    for (const std::string* name : {&pool.allocate, &pool.release}) {
        for (const expr::CodePoint& point : expr::find_code(space, *name)) {
            if (point.also_inlined)
                throw Error(
                    Error::Kind::unsupported,
                    fmt::format("the compiler has inlined calls of {}, so its blocks cannot be followed",
                                printable(*name)),
                    "declare it __attribute__((noinline)), or build with -fno-inline");
            const bool allocates = name == &pool.allocate;
            Function& function =
                found[point.entry] = {.name = *name,
                                      .kind = allocates ? Function::Kind::allocate : Function::Kind::release,
                                      .block_argument = {},
                                      .layer = layer};
            read_signature(space, point.entry, function);
        }
    }
    return found;
}

}  // namespace trapline::heap
