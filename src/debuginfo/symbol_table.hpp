// ELF symbols, by address.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "debuginfo/elf_file.hpp"
#include "debuginfo/module.hpp"

namespace trapline::debuginfo {

class SymbolTable {
public:
    /// What `files` define, each symbol once. The files must outlive the table.
    explicit SymbolTable(std::initializer_list<const ElfFile*> files);

    /// In the order of their addresses.
    std::span<const Symbol> all() const noexcept { return symbols_; }

    std::span<const Symbol> starting_at(Address address) const noexcept;

    /// The innermost function whose size shows that it holds `address`; null if there is none.
    const Symbol* function_holding(Address address) const noexcept;

private:
    std::vector<Symbol> symbols_;
};

/// Is it a function, or a label of hand-written code that may be one?
constexpr bool may_name_code(const Symbol& symbol) noexcept {
    return symbol.kind != Symbol::Kind::object && symbol.kind != Symbol::Kind::thread_local_object;
}

}  // namespace trapline::debuginfo
