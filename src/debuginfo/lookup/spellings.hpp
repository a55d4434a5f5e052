// Where a language's name for something is not the one that its symbol shows.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "debuginfo/lookup/symbol.hpp"

namespace trapline::debuginfo {

/// Tells from a symbol's name alone whether it can mean `name`, to spare demangling the others.
class SymbolSieve {
public:
    explicit SymbolSieve(const Name& name);
    bool passes(std::string_view symbol) const;

private:
    std::string_view fragment_;
    std::string lower_fragment_;  ///< Empty if it is the same.
};

/// For a symbol whose own path does not match `name`: a Fortran name in any letter case or without its
/// underscore, a Go name without its import path or its package, or a C++ name without its inline namespaces.
/// May correct `definition.path`.
Match match_other_spelling(const Name& name, Definition& definition);

/// Has the Go program a package that its source would call `name`?
bool has_go_package(Module& module, std::string_view name);

/// The name of the module's Fortran main program, if it has one with a variable called `variable`.
std::optional<std::string> fortran_program_with(Module& module, std::string_view variable);

/// In Rust and Go, `main` is the runtime's. This is the program's own, if `module` has one.
std::optional<Definition> programmers_main(const LoadedModule& loaded);

}  // namespace trapline::debuginfo
