#include "debuginfo/variables/local_scope.hpp"

#include <algorithm>
#include <set>

#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/control_flow.hpp"
#include "debuginfo/lookup/line_table.hpp"
#include "debuginfo/variables/local.hpp"

namespace trapline::debuginfo {
namespace {

bool any_contains(std::span<const Range> ranges, Address address) noexcept {
    return std::ranges::any_of(ranges, [&](Range each) { return each.contains(address); });
}

bool sorted_contain(std::span<const Range> ranges, Address address) noexcept {
    const auto next = std::ranges::upper_bound(ranges, address, {}, &Range::end);
    return next != ranges.end() && next->contains(address);
}

bool is_variable(Dwarf_Die entry) {
    return entry_tag(entry) == DW_TAG_variable || entry_tag(entry) == DW_TAG_formal_parameter;
}

std::optional<std::uint64_t> size_of_variable(Dwarf_Die variable) {
    auto type = entry_reference(variable, DW_AT_type);
    Dwarf_Word size = 0;
    return type && dwarf_aggregate_size(&*type, &size) == 0 ? std::optional(size) : std::nullopt;
}

/// Can the variable be accessed from outside its block? The caller sets up a parameter, Rust initialises a
/// variable before its block, and clang calls a destructor after it.
bool is_used_around_its_block(Dwarf_Die variable) {
    auto unit = unit_of(variable);
    const int language = unit ? dwarf_srclang(&*unit) : -1;
    if (entry_tag(variable) == DW_TAG_formal_parameter || language == DW_LANG_Rust) return true;
    if (language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
        language == DW_LANG_C11)
        return false;
    auto type = entry_reference(variable, DW_AT_type);
    for (int depth = 0; type && depth < max_entry_depth && dwarf_peel_type(&*type, &*type) == 0; ++depth) {
        if (entry_tag(*type) != DW_TAG_array_type) return is_record_tag(entry_tag(*type));
        type = entry_reference(*type, DW_AT_type);
    }
    return true;
}

/// The blocks of a function that have a variable in one place of its frame.
class Tenants {
public:
    Tenants(const LoadedModule& loaded, Dwarf_Die function, std::span<const Dwarf_Die> variables)
        : loaded_(loaded), function_(function), variables_(variables), place_(place_of(variables.front())) {
        look_in(function, code_ranges_of(function), 0);
    }

    std::vector<Range> own;
    std::vector<Range> others;

private:
    /// Counted from far below the CFA, so that it does not wrap around.
    Range place_of(Dwarf_Die variable) const {
        const auto slot = Local(loaded_, function_, variable).slot();
        if (!slot) return {};
        const Address begin = (Address{1} << 62) + static_cast<Address>(*slot);
        return {begin, begin + size_of_variable(variable).value_or(1)};
    }

    void look_in(Dwarf_Die scope, const std::vector<Range>& code, int depth) {
        if (depth > max_entry_depth || !seen_.insert(scope.addr).second) return;
        for (const Dwarf_Die& child : entry_children(scope)) {
            const int tag = entry_tag(child);
            if (tag == DW_TAG_lexical_block || tag == DW_TAG_inlined_subroutine) {
                const std::vector<Range> inner = code_ranges_of(child);
                look_in(child, inner.empty() ? code : inner, depth + 1);
            } else if (std::ranges::count(variables_, child.addr, &Dwarf_Die::addr) != 0) {
                own.insert(own.end(), code.begin(), code.end());
            } else if (is_variable(child) && depth > 0 && !place_.empty() &&
                       place_of(child).overlaps(place_)) {
                others.insert(others.end(), code.begin(), code.end());
            }
        }
    }

    const LoadedModule& loaded_;
    Dwarf_Die function_;
    std::span<const Dwarf_Die> variables_;
    Range place_;
    std::set<const void*> seen_;
};

/// What the line table tells of a function's code that is not in the block that it works for.
struct StrayCode {
    StrayCode(Module& module, Dwarf_Die function) {
        const Address entry = entry_address_of(function).value_or(0);
        const auto unit = module.unit_at(entry);
        const std::vector<Range> code = code_ranges_of(function);
        for (const LineRow& row : unit ? line_rows_of(*unit) : std::vector<LineRow>()) {
            if (!any_contains(code, row.address)) continue;
            if (row.line == 0) without_line.push_back({row.address, row.end});
            if (row.ends_prologue && prologue.empty()) prologue = {entry, row.address};
        }
    }

    /// clang moves and merges instructions without saying where they came from.
    std::vector<Range> without_line;
    Range prologue;
};

enum class Tenant : std::uint8_t { none, own, other };

}  // namespace

LocalScope::LocalScope(const LoadedModule& loaded, Dwarf_Die function, std::span<const Dwarf_Die> variables) {
    for (const Range range : code_ranges_of(function))
        function_.push_back({loaded.bias + range.begin, loaded.bias + range.end});
    Tenants tenants(loaded, function, variables);
    // A variable that only the abstract function has is in no block of this one.
    if (tenants.own.empty()) tenants.own = code_ranges_of(function);
    const auto tenant_at = [&](Address pc) {
        if (any_contains(tenants.own, pc)) return Tenant::own;
        return any_contains(tenants.others, pc) ? Tenant::other : Tenant::none;
    };
    const ControlFlow flow(*loaded.module, function);
    const StrayCode stray(*loaded.module, function);
    const bool reaches_out = is_used_around_its_block(variables.front());
    const bool is_parameter = entry_tag(variables.front()) == DW_TAG_formal_parameter;

    std::set<Address> handovers;
    bool has_stray_call = false;
    for (const ControlFlow::Instruction& each : flow.instructions()) {
        const Address pc = each.bytes.begin;
        const Range loaded_bytes{loaded.bias + pc, loaded.bias + each.bytes.end};
        const Tenant tenant = tenant_at(pc);
        const bool is_stray = tenant == Tenant::none && any_contains(stray.without_line, pc);
        // clang makes room for a word by pushing any register, and probes a large frame by writing to it.
        const bool makes_frame = each.saves_register || (stray.prologue.contains(pc) && !is_parameter);
        if (makes_frame || tenant == Tenant::other || (tenant == Tenant::none && !reaches_out && !is_stray))
            excluded_.push_back(loaded_bytes);
        if (tenant == Tenant::other) anothers_.push_back(loaded_bytes);
        has_stray_call = has_stray_call || (is_stray && each.calls);

        for (const auto next :
             {each.falls_through ? std::optional(each.bytes.end) : std::nullopt, each.jumps_to})
            if (next && tenant_at(*next) != tenant && tenant_at(*next) != Tenant::none)
                handovers.insert(loaded.bias + *next);
        // A jump from one of the blocks into the middle of the other saves repeating what they end with.
        if (!each.jumps_to || tenant == Tenant::none) continue;
        const Tenant target = tenant_at(*each.jumps_to);
        const auto before = flow.within({0, *each.jumps_to});
        is_merged_ =
            is_merged_ || (target != Tenant::none && target != tenant && !before.empty() &&
                           before.back().falls_through && tenant_at(before.back().bytes.begin) == target);
    }
    is_merged_ = is_merged_ || (is_shared() && has_stray_call);
    if (is_shared()) handovers_.assign(handovers.begin(), handovers.end());
}

bool LocalScope::is_in_function(Address pc) const noexcept {
    return any_contains(function_, pc);
}

bool LocalScope::includes(Address pc) const noexcept {
    return !sorted_contain(excluded_, pc);
}

bool LocalScope::is_anothers_at(Address pc) const noexcept {
    return sorted_contain(anothers_, pc);
}

std::shared_ptr<const LocalScope> LocalScopes::of_variable_at(Address address, const FrameView& frame) {
    const std::vector<Dwarf_Die> scopes = frame.loaded.module->scopes_at(frame.pc());
    // An array of variable length has no size, so the nearest start counts.
    std::optional<Dwarf_Die> nearest;
    Address start = 0;
    for (const Dwarf_Die& scope : scopes) {
        for (const Dwarf_Die& child : entry_children(scope)) {
            if (!is_variable(child)) continue;
            const auto begin = Local(frame.loaded, scopes.back(), child)
                                   .locate(frame.walk, frame.index, frame.memory)
                                   .address;
            if (!begin || *begin > address || *begin <= start) continue;
            const auto size = size_of_variable(child);
            if (size ? address - *begin >= *size : address >= frame.cfa().value_or(0)) continue;
            nearest = child;
            start = *begin;
        }
    }
    if (!nearest) return nullptr;
    auto& known = known_[{nearest->addr, frame.loaded.bias}];
    if (!known) known = std::make_shared<LocalScope>(frame.loaded, scopes.back(), std::span(&*nearest, 1));
    return known;
}

}  // namespace trapline::debuginfo
