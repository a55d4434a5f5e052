// The parameters and local variables of functions.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/text.hpp"
#include "debuginfo/dwarf/entry.hpp"
#include "debuginfo/variables/location.hpp"

namespace trapline::debuginfo {

/// The variables called `name` in the outermost block of `function` that has any.
std::vector<Dwarf_Die> variables_of(Dwarf_Die function, std::string_view name,
                                    NearestNames* nearest = nullptr);

/// The name of a function of the module that has a variable called `name`; empty if there is none.
NamePath function_with_variable(Module& module, const std::string& name);

/// The variable that `name` means inside `scopes`, which run from the innermost out to a function.
std::optional<Dwarf_Die> variable_in_scope(std::span<const Dwarf_Die> scopes, std::string_view name,
                                           NearestNames* nearest = nullptr);

/// Does a parameter's location hold only once the prologue has stored it there, as in unoptimised code?
bool spills_parameters(Module& module, Dwarf_Die function);

/// A variable in one copy of a function.
class Local {
public:
    /// `function` is the real function whose frame holds it.
    Local(const LoadedModule& loaded, Dwarf_Die function, Dwarf_Die variable);

    /// The variable's offset from the CFA, if that is the same throughout the function.
    std::optional<std::int64_t> slot() const noexcept { return slot_; }
    bool is_parameter() const { return entry_tag(variable_) == DW_TAG_formal_parameter; }
    /// Has the variable a location of any kind, anywhere?
    bool exists() const { return entry_attribute(variable_, DW_AT_location).has_value(); }
    /// These take an address in the file.
    bool is_in_memory_at(Address pc) const;
    bool has_value_at(Address pc) const;
    /// Is the variable in memory at any pc?
    bool is_ever_in_memory() const;
    /// The first instruction of a call at which `locate` can find it, if the code tells.
    std::optional<Address> placed_from() const;
    /// Is it addressed from a register that the prologue has yet to set?
    bool awaits_frame_at(Address pc) const;

    Storage locate(const RawStack& walk, std::size_t frame, Memory& memory) const;

private:
    bool awaits_prologue() const;

    LoadedModule loaded_;
    Dwarf_Die function_;
    Dwarf_Die variable_;
    Address entry_;
    std::optional<std::int64_t> slot_;
    std::optional<int> arrives_in_;  ///< For a parameter that the prologue stores, its register before that.
};

/// `FUNC::variable` in whichever frame of a stack is FUNC's, real or inlined. Caches what it finds for each
/// pc.
class StackVariable {
public:
    /// `function` and `variable` are from any one copy of FUNC.
    StackVariable(const LoadedModule& loaded, Dwarf_Die function, Dwarf_Die variable);

    /// In the innermost frame of FUNC. `instruction` is the address of the instruction that made a hit, if
    /// the innermost frame's pc is already past it.
    Storage locate(const RawStack& walk, Memory& memory, std::optional<Address> instruction) const;

private:
    struct AtAddress {
        bool in_function = false;
        std::optional<Local> local;
    };

    const AtAddress& look_at(Address pc) const;

    LoadedModule loaded_;
    Dwarf_Die function_;
    Dwarf_Die variable_;
    mutable Ancestry ancestry_;
    mutable std::unordered_map<Address, AtAddress> known_;
};

}  // namespace trapline::debuginfo
