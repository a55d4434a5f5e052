#include "debuginfo/variables/local.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "arch/abi.hpp"
#include "arch/registers.hpp"
#include "debuginfo/dwarf/language.hpp"
#include "debuginfo/elf/elf_file.hpp"
#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/control_flow.hpp"
#include "debuginfo/lookup/unit_search.hpp"

namespace trapline::debuginfo {
namespace {

/// The variables directly in `scope`.
void add_variables(Dwarf_Die scope, std::string_view name, NearestNames* nearest,
                   std::vector<Dwarf_Die>& found) {
    for (const Dwarf_Die& child : entry_children(scope)) {
        const int tag = entry_tag(child);
        if (tag == DW_TAG_common_block && entry_tag(scope) != tag) add_variables(child, name, nearest, found);
        if ((tag != DW_TAG_variable && tag != DW_TAG_formal_parameter) || is_declaration(child)) continue;
        if (nearest != nullptr) nearest->consider(entry_name(child));
        if (is_named(child, name)) found.push_back(child);
    }
}

/// The variables that a copy of a function has lost, and its statics, are only in the abstract function. gcc
/// may put the others in a block that the abstract function does not have.
std::array<Dwarf_Die, 2> with_origin(Dwarf_Die scope) {
    return {scope, entry_reference(scope, DW_AT_abstract_origin).value_or(scope)};
}

/// Does the expression give an address, as opposed to a value?
bool gives_address(std::span<const Dwarf_Op> operations) {
    return !operations.empty() && std::ranges::none_of(operations, [](const Dwarf_Op& each) {
        return register_of(each) || each.atom == DW_OP_stack_value || each.atom == DW_OP_implicit_value ||
               each.atom == DW_OP_piece || each.atom == DW_OP_implicit_pointer ||
               each.atom == DW_OP_GNU_implicit_pointer;
    });
}

struct LocationRange {
    Range code;
    std::span<const Dwarf_Op> operations;
};

std::vector<LocationRange> locations_of(Dwarf_Die variable) {
    std::vector<LocationRange> ranges;
    auto attribute = entry_attribute(variable, DW_AT_location);
    Address base = 0;
    Range code;
    Dwarf_Op* operations = nullptr;
    std::size_t count = 0;
    for (std::ptrdiff_t next = 0;
         attribute && (next = dwarf_getlocations(&*attribute, next, &base, &code.begin, &code.end,
                                                 &operations, &count)) > 0;)
        if (!code.empty()) ranges.push_back({code, {operations, count}});
    return ranges;
}

/// What must be added to the register to get the canonical frame address, in the body of the function.
/// The prologue and each call's arguments move the stack pointer, so this is the rule for most of `code`.
std::optional<std::uint64_t> distance_to_cfa(Module& module, Range code, std::uint64_t number) {
    const arch::Abi abi = module.file().abi();
    const bool is_stack_pointer = arch::register_index(number, abi) == arch::Registers::stack_pointer_number;
    // 32-bit code pushes the arguments of every call, so no one rule need hold for most of it.
    if (is_stack_pointer && arch::pushes_arguments(abi)) return {};
    std::map<std::uint64_t, std::uint64_t> bytes_by_distance;
    bool moves_to_another_register = false;
    for (Address pc = code.begin; pc < code.end;) {
        const auto frame = module.frame_at(pc);
        Address end = 0;
        Dwarf_Op* rule = nullptr;
        std::size_t count = 0;
        if (!frame || dwarf_frame_info(frame.get(), nullptr, &end, nullptr) < 0 || end <= pc ||
            dwarf_frame_cfa(frame.get(), &rule, &count) != 0)
            return {};
        const auto sum = count == 1 ? register_offset_of(*rule) : std::nullopt;
        if (sum && sum->number == number)
            bytes_by_distance[sum->offset] += std::min(end, code.end) - pc;
        else
            moves_to_another_register = true;
        pc = end;
    }
    // With a frame pointer, the tables no longer follow the stack pointer.
    if (bytes_by_distance.empty() || (moves_to_another_register && is_stack_pointer)) return {};
    // A short function is mostly prologue and early return, where the frame is not whole yet.
    if (bytes_by_distance.size() > 1) bytes_by_distance.erase(bytes_by_distance.begin());
    return std::ranges::max_element(bytes_by_distance, {}, [](const auto& each) { return each.second; })
        ->first;
}

std::optional<std::int64_t> slot_of(Module& module, Dwarf_Die function, const LocationRange& location) {
    if (location.operations.size() != 1) return {};
    const Dwarf_Op& operation = location.operations.front();
    auto sum = register_offset_of(operation);
    if (operation.atom == DW_OP_fbreg) {
        const auto attribute = entry_attribute(function, DW_AT_frame_base);
        const auto base = attribute ? sole_expression(*attribute) : std::span<const Dwarf_Op>();
        if (base.size() != 1) return {};
        if (base.front().atom == DW_OP_call_frame_cfa) return operation.number;
        if (const auto number = register_of(base.front())) sum = RegisterOffset{*number, operation.number};
    }
    const auto code =
        code_range_of(function, std::max(location.code.begin, entry_address_of(function).value_or(0)));
    if (!sum || !code) return {};
    const auto distance = distance_to_cfa(module, *code & location.code, sum->number);
    return distance ? std::optional<std::int64_t>(sum->offset - *distance) : std::nullopt;
}

enum class Passed : std::uint8_t { as_integer, as_real, otherwise };

/// Does its place on the stack hold its address, as for most arguments in Fortran?
bool is_passed_by_reference(Dwarf_Die parameter) {
    const auto attribute = entry_attribute(parameter, DW_AT_location);
    const auto operations = attribute ? sole_expression(*attribute) : std::span<const Dwarf_Op>();
    return operations.size() == 2 && operations.back().atom == DW_OP_deref;
}

Passed how_passed(Dwarf_Die entry) {
    if (is_passed_by_reference(entry)) return Passed::as_integer;
    auto type = entry_reference(entry, DW_AT_type);
    if (!type || dwarf_peel_type(&*type, &*type) != 0) return Passed::as_integer;
    const int tag = entry_tag(*type);
    if (tag == DW_TAG_pointer_type || tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type)
        return Passed::as_integer;
    if ((tag != DW_TAG_base_type && tag != DW_TAG_enumeration_type) || dwarf_bytesize(&*type) > 8)
        return Passed::otherwise;
    const auto encoding = entry_number(*type, DW_AT_encoding).value_or(0);
    return encoding == DW_ATE_float || encoding == DW_ATE_complex_float ? Passed::as_real
                                                                        : Passed::as_integer;
}

/// The register that the ABI passes `parameter` in, where that takes no classifying of structs, and the
/// compiler cannot have changed the function's signature.
std::optional<int> register_at_entry(Dwarf_Die function, Dwarf_Die parameter) {
    if (how_passed(function) == Passed::otherwise || entry_reference(function, DW_AT_abstract_origin))
        return {};
    std::size_t integers = 0;
    for (const Dwarf_Die& each : entry_children(function)) {
        if (entry_tag(each) != DW_TAG_formal_parameter) continue;
        const Passed passed = how_passed(each);
        if (passed == Passed::otherwise || !entry_attribute(each, DW_AT_location)) return {};
        if (each.addr == parameter.addr)
            return passed == Passed::as_integer ? arch::argument_register(integers, unit_abi(function.cu))
                                                : std::nullopt;
        if (passed == Passed::as_integer) ++integers;
    }
    return {};
}

bool holds_argument(std::uint64_t number, Dwarf_Die variable) {
    const arch::Abi abi = unit_abi(variable.cu);
    for (std::size_t index = 0; const auto each = arch::argument_register(index, abi); ++index)
        if (static_cast<std::uint64_t>(*each) == number) return true;
    return false;
}

/// Has it one place on the stack for the whole function, which says nothing of how it gets there?
bool has_fixed_frame_location(Dwarf_Die variable) {
    const auto attribute = entry_attribute(variable, DW_AT_location);
    const auto operations = attribute ? sole_expression(*attribute) : std::span<const Dwarf_Op>();
    if (!gives_address(operations)) return false;
    const auto sum = register_offset_of(operations.front());
    const int base = sum ? arch::register_index(sum->number, unit_abi(variable.cu)) : arch::Registers::count;
    return operations.front().atom == DW_OP_fbreg || base == arch::Registers::stack_pointer_number ||
           base == arch::Registers::frame_pointer_number || (sum && !holds_argument(sum->number, variable));
}

/// The index in `Registers::general` of the register from which such a variable is addressed.
std::optional<int> base_register_of(Dwarf_Die function, Dwarf_Die variable) {
    const auto location = entry_attribute(variable, DW_AT_location);
    if (!location || !has_fixed_frame_location(variable)) return {};
    const auto sum = register_offset_of(sole_expression(*location).front());
    const auto attribute = entry_attribute(function, DW_AT_frame_base);
    const auto frame_base = attribute ? sole_expression(*attribute) : std::span<const Dwarf_Op>();
    if (!sum && frame_base.size() != 1) return {};
    const auto number = sum ? sum->number : register_of(frame_base.front());
    return number ? std::optional(arch::register_index(*number, unit_abi(variable.cu))) : std::nullopt;
}

/// The first instruction that sets that register from the stack pointer.
std::optional<Range> copy_of_sp(const ControlFlow& flow, Range code, int destination) {
    for (const ControlFlow::Instruction& each : flow.within(code))
        if (each.assignment && !each.access && each.assignment->destination == destination &&
            each.assignment->value.base == arch::Registers::stack_pointer_number)
            return each.bytes;
    return {};
}

bool is_same_type(Dwarf_Die first, Dwarf_Die second) {
    for (int depth = 0; depth < max_entry_depth; ++depth) {
        const auto first_type = entry_reference(first, DW_AT_type);
        const auto second_type = entry_reference(second, DW_AT_type);
        if (!first_type || !second_type) return !first_type && !second_type;
        first = *first_type;
        second = *second_type;
        if (first.addr == second.addr) return true;
        if (entry_tag(first) != entry_tag(second) || entry_name(first) != entry_name(second)) return false;
    }
    return false;
}

}  // namespace

std::vector<Dwarf_Die> variables_of(Dwarf_Die function, std::string_view name, NearestNames* nearest) {
    std::vector<Dwarf_Die> found;
    for (const Dwarf_Die& top : with_origin(function)) {
        std::vector<Dwarf_Die> level{top};
        // Broken links to siblings can make a block the child of every block before it.
        std::set<const void*> seen;
        for (int depth = 0; found.empty() && !level.empty() && depth < max_entry_depth; ++depth) {
            std::vector<Dwarf_Die> inner;
            for (const Dwarf_Die& scope : level) {
                add_variables(scope, name, nearest, found);
                for (const Dwarf_Die& child : entry_children(scope))
                    if (entry_tag(child) == DW_TAG_lexical_block && seen.insert(child.addr).second)
                        inner.push_back(child);
            }
            level = std::move(inner);
        }
    }
    return found;
}

NamePath function_with_variable(Module& module, const std::string& name) {
    NamePath found;
    const auto visit = [&](Dwarf_Die& entry, const NamePath&) {
        if (entry_tag(entry) == DW_TAG_namespace || entry_tag(entry) == DW_TAG_module) return Visit::enter;
        if (entry_tag(entry) != DW_TAG_subprogram || variables_of(entry, name).empty()) return Visit::skip;
        found = Ancestry().qualified_name(entry);
        return Visit::stop;
    };
    visit_units_naming(module, {name}, [&](Dwarf_Die unit) { return visit_entries(unit, visit); });
    return found;
}

std::optional<Dwarf_Die> variable_in_scope(std::span<const Dwarf_Die> scopes, std::string_view name,
                                           NearestNames* nearest) {
    std::vector<Dwarf_Die> found;
    for (const Dwarf_Die& scope : scopes)
        for (const Dwarf_Die& each : with_origin(scope))
            if (found.empty()) add_variables(each, name, nearest, found);
    return found.empty() ? std::nullopt : std::optional(found.back());
}

bool spills_parameters(Module& module, Dwarf_Die function) {
    bool any = false;
    for (const Dwarf_Die& child : entry_children(function)) {
        if (entry_tag(child) != DW_TAG_formal_parameter || !entry_attribute(child, DW_AT_location)) continue;
        if (!has_fixed_frame_location(child)) return false;
        any = any || Local({&module}, function, child).slot().value_or(-1) < 0;
    }
    return any;
}

Local::Local(const LoadedModule& loaded, Dwarf_Die function, Dwarf_Die variable)
    : loaded_(loaded),
      function_(function),
      variable_(variable),
      entry_(entry_address_of(function).value_or(0)) {
    for (const LocationRange& location : locations_of(variable)) {
        if (!gives_address(location.operations)) continue;
        const auto slot = slot_of(*loaded.module, function, location);
        const bool agrees = slot && slot_.value_or(*slot) == *slot;
        slot_ = agrees ? slot : std::nullopt;
        if (!agrees) break;
    }
    if (awaits_prologue()) arrives_in_ = register_at_entry(function, variable);
}

bool Local::awaits_prologue() const {
    return is_parameter() && slot_.value_or(-1) < 0 && has_fixed_frame_location(variable_);
}

bool Local::is_in_memory_at(Address pc) const {
    const auto attribute = entry_attribute(variable_, DW_AT_location);
    if (pc == entry_ && has_fixed_frame_location(variable_)) return slot_.has_value();
    return attribute && gives_address(expression_at(*attribute, pc));
}

bool Local::has_value_at(Address pc) const {
    if (pc == entry_ && awaits_prologue()) return arrives_in_.has_value();
    const auto attribute = entry_attribute(variable_, DW_AT_location);
    return attribute ? !expression_at(*attribute, pc).empty()
                     : entry_attribute(variable_, DW_AT_const_value).has_value();
}

bool Local::is_ever_in_memory() const {
    return std::ranges::any_of(locations_of(variable_),
                               [](const auto& each) { return gives_address(each.operations); });
}

std::optional<Address> Local::placed_from() const {
    Module& module = *loaded_.module;
    if (slot_) return entry_;
    const Range code{entry_, code_range_of(function_, entry_).value_or(Range{}).end};
    const auto body = end_of_prologue(module, code);
    const auto base = base_register_of(function_, variable_);
    if (!base) return body ? body : end_of_realignment(module, code).value_or(entry_);

    // clang can mark the end of the prologue before the frame is made.
    const bool is_from_sp = *base == arch::Registers::stack_pointer_number;
    const auto set = copy_of_sp(ControlFlow(module, function_), code,
                                is_from_sp ? arch::Registers::frame_pointer_number : *base);
    if (body && *body >= (set ? set->end : entry_ + 1)) return body;
    const auto location = entry_attribute(variable_, DW_AT_location);
    if (!location || sole_expression(*location).size() != 1) return {};
    if (is_from_sp) return end_of_realignment(module, {set ? set->begin : entry_, code.end});
    return set ? std::optional(set->end) : std::nullopt;
}

bool Local::awaits_frame_at(Address pc) const {
    if (slot_ || !has_fixed_frame_location(variable_)) return false;
    return Range{entry_, placed_from().value_or(entry_ + 1)}.contains(pc);
}

Storage Local::locate(const RawStack& walk, std::size_t frame, Memory& memory) const {
    if (!loaded_.module->intact()) return {};
    const FrameView view{walk, frame, loaded_, memory};
    const auto cfa = view.cfa();
    const auto home = cfa && slot_ ? std::optional(*cfa + *slot_) : std::nullopt;
    const bool frame_is_unmade = view.pc() == entry_ && has_fixed_frame_location(variable_);
    if (frame_is_unmade && !awaits_prologue()) return {.address = home};
    Storage storage;
    if (!frame_is_unmade) storage = locate_in_frame(variable_, function_, view);
    if (const auto passed =
            frame_is_unmade && arrives_in_ ? view.register_value(*arrives_in_) : std::nullopt) {
        if (is_passed_by_reference(variable_)) return {.address = passed};
        storage = storage_holding(*passed);
        storage.in_register = arch::register_index(*arrives_in_, loaded_.module->file().abi());
    }
    if (!frame_is_unmade) storage.frame = {&walk, frame, loaded_, function_};
    if (storage.address) return storage;
    // It has its slot even while its value is elsewhere.
    if (!storage.bytes) storage.bytes.emplace();
    storage.address = home;
    return storage;
}

StackVariable::StackVariable(const LoadedModule& loaded, Dwarf_Die function, Dwarf_Die variable)
    : loaded_(loaded), function_(function), variable_(variable) {}

const StackVariable::AtAddress& StackVariable::look_at(Address pc) const {
    const auto [known, is_new] = known_.try_emplace(pc);
    if (!is_new) return known->second;
    const auto scopes = loaded_.module->scopes_at(pc);
    auto innermost = scopes.begin();
    for (auto scope = scopes.begin(); scope != scopes.end(); ++scope) {
        if (entry_tag(*scope) == DW_TAG_lexical_block) continue;
        const std::span blocks(std::exchange(innermost, scope + 1), scope + 1);
        if (without_arguments(entry_name(*scope)) != without_arguments(entry_name(function_))) continue;
        Name wanted{.path = ancestry_.qualified_name(function_), .rooted = true};
        for (std::string& part : wanted.path) part = std::string(without_arguments(part));
        if (match_name(wanted, ancestry_.qualified_name(*scope)) == Match::none) continue;
        known->second.in_function = true;
        // Another instance or overload may have a variable of this name that is not to be read as this one.
        const auto variable = variable_in_scope(blocks, entry_name(variable_));
        if (variable && is_same_type(*variable, variable_))
            known->second.local.emplace(loaded_, scopes.back(), *variable);
        break;
    }
    return known->second;
}

Storage StackVariable::locate(const RawStack& walk, Memory& memory,
                              std::optional<Address> instruction) const {
    for (std::size_t frame = 0; frame < walk.frames.size(); ++frame) {
        const RawFrame& step = walk.frames[frame];
        Address pc = step.lookup_pc();
        if (frame == 0 && instruction && pc - *instruction < 16) pc = *instruction;
        if (!loaded_.range.contains(pc)) continue;
        const AtAddress& here = look_at(pc - loaded_.bias);
        if (here.in_function) return here.local ? here.local->locate(walk, frame, memory) : Storage{};
    }
    return {};
}

}  // namespace trapline::debuginfo
