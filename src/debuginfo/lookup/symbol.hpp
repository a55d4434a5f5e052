// From a name to the symbols that it means.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/text.hpp"
#include "debuginfo/dwarf/entry.hpp"
#include "debuginfo/modules/address_space.hpp"
#include "debuginfo/modules/elf_queries.hpp"

namespace trapline::debuginfo {

/// A symbol of a loaded module.
struct Definition {
    LoadedModule loaded;
    Symbol symbol;
    NamePath path;

    Address address() const noexcept { return loaded.bias + symbol.address; }
    bool is_function() const noexcept {
        return symbol.kind == Symbol::Kind::function || symbol.kind == Symbol::Kind::indirect_function;
    }
};

enum class Wanted : std::uint8_t { variable, function, either };

/// Which symbol tables to search. Each value includes those before it, and costs more.
enum class Reach : std::uint8_t { program, mapped_files, debug_files };

/// `name`, which is that of `definition`, with the parameters of the C++ function that it is, or is in.
Name with_parameters(Name name, const Definition& definition);

/// The modules that `name` can mean, by path, soname or name without its version; all if it is empty.
/// Throws `Error` of kind `not_found` if there is none.
std::vector<LoadedModule> modules_named(AddressSpace& space, std::string_view name);

/// `name` with its first part taken as the name of a module, such as the program, if there is such a module.
std::optional<Name> scoped_by_module(AddressSpace& space, const Name& name);

/// The best matches, all from one module and each at an address of its own. A whole name beats the tail of
/// one, a variable beats a function, and what the program can link to beats a library's private names.
std::vector<Definition> find_symbols(AddressSpace& space, const Name& name, Wanted wanted, Reach reach);

/// The definition that the program uses in place of `definition`, through a copy relocation or by
/// interposing.
Definition definition_in_use(AddressSpace& space, const Definition& definition);

/// The one definition in `found`. Throws `Error` with spellings that tell them apart if there are more.
const Definition& only_definition(AddressSpace& space, const Name& name,
                                  const std::vector<Definition>& found);

/// Throws `Error` of kind `not_found`: "no `what` named ...", with the names of symbols added to `nearest`.
[[noreturn]] void throw_unknown_name(AddressSpace& space, const Name& name, std::string_view what,
                                     Wanted wanted, NearestNames nearest);

/// Has the module no DWARF, or some that has turned out to be unreadable?
bool lacks_debug_information(Module& module);

/// The advice for such a module: what keeps its DWARF from being read, or else how to get some.
std::string how_to_get_debug_information(Module& module);

/// The units that hold member functions of the class `name`.
std::vector<Dwarf_Die> units_with_members_of(Module& module, const Name& name);

}  // namespace trapline::debuginfo
