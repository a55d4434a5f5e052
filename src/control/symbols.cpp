#include "control/symbols.hpp"

#include <elf.h>

#include <algorithm>
#include <string>

namespace trapline::control {

bool has_dynamic_name(debuginfo::Module& module, std::string_view name) {
    const debuginfo::ElfFile& file = module.file();
    const auto table = module.intact() ? file.dynamic_value(DT_STRTAB) : std::nullopt;
    if (!table) return false;
    const auto bytes = debuginfo::slice(file.loaded_at(*table), 0, file.dynamic_value(DT_STRSZ).value_or(0));
    const std::string_view names(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return names.find(std::string(name) + '\0') != std::string_view::npos;
}

const debuginfo::Symbol* defined_symbol(debuginfo::Module& module, std::string_view name, bool is_program) {
    if (!is_program && !has_dynamic_name(module, name)) return nullptr;
    const auto symbols = module.own_symbols();
    const auto found = std::ranges::find_if(
        symbols, [&](const debuginfo::Symbol& symbol) { return symbol.name == name && !symbol.old_version; });
    return found == symbols.end() ? nullptr : &*found;
}

}  // namespace trapline::control
