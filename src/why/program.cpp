#include "why/program.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "debuginfo/modules/module.hpp"

namespace trapline::why {

Program::Program(control::Process& process, stacks::StackService& stack_service,
                 std::span<const heap::Pool> pools)
    : space(process.space, process.pid),
      stacks(stack_service),
      allocators(heap::Allocators::find(process.space, pools)),
      mappings_(os::mappings_of(process.pid)) {}

const std::vector<arch::Operation>& Program::listing(Address pc) {
    const Range function = space.function_at(pc).value_or(Range{});
    if (const auto known = listings_.find(function); known != listings_.end()) return known->second;
    std::vector<std::byte> code(function.size());
    code.resize(space.read_some(function.begin, code));
    std::vector<arch::Operation>& listing = listings_[function];
    arch::Registers registers;
    for (registers.set_ip(function.begin); registers.ip() - function.begin < code.size();) {
        auto operation =
            arch::operation_of(std::span(code).subspan(registers.ip() - function.begin), registers, {});
        if (!operation) break;
        registers.set_ip(operation->instruction.end);
        listing.push_back(std::move(*operation));
    }
    return listing;
}

const arch::Operation* Program::instruction_before(Address address) {
    const auto& all = listing(address - 1);
    const auto found =
        std::ranges::lower_bound(all, address, {}, [](const auto& each) { return each.instruction.end; });
    return found != all.end() && found->instruction.end == address ? &*found : nullptr;
}

std::vector<const arch::Operation*> Program::predecessors(Address address) {
    using enum arch::Operation::Flow;
    std::vector<const arch::Operation*> found;
    for (const arch::Operation& each : listing(address)) {
        const bool falls_through = each.flow != jump && each.flow != ret && each.flow != trap;
        if ((falls_through && each.instruction.end == address) ||
            (each.flow != call && each.target == address))
            found.push_back(&each);
    }
    return found;
}

std::optional<Address> Program::entry_of(Address pc) {
    const auto function = space.function_at(pc);
    return function ? std::optional(function->begin) : std::nullopt;
}

std::string Program::symbol_at(Address pc) {
    const auto loaded = space.module_at(pc);
    const debuginfo::Symbol* symbol =
        loaded ? loaded->module->symbol_table().function_holding(pc - loaded->bias) : nullptr;
    return symbol != nullptr ? std::string(symbol->name) : "";
}

bool Program::is_library(Address pc) {
    const auto loaded = space.module_at(pc);
    if (!loaded) return false;
    const auto starts = [](std::string_view text, std::initializer_list<std::string_view> beginnings) {
        return std::ranges::any_of(beginnings, [&](std::string_view each) { return text.starts_with(each); });
    };
    if (starts(base_name(loaded->module->path()),
               {"libc.so", "libc-", "libpthread", "ld-", "[vdso]", "libgcc_s", "libstdc++", "libc++"}))
        return true;
    // A static program has the C library in it.
    return space.modules().size() <= 2 && !loaded->module->unit_at(pc - loaded->bias) &&
           starts(symbol_at(pc), {"__", "_IO_", "_int_", "abort", "raise", "gsignal", "pthread_", "malloc",
                                  "sysmalloc", "unlink_chunk", "munmap_chunk"});
}

bool Program::is_cold_part(Address pc) {
    // With no symbol to tell: a function proper begins with only its return address on the stack.
    const auto entry = entry_of(pc);
    if (!entry || symbol_at(pc).find(".cold") != std::string::npos) return entry.has_value();
    constexpr Address any_sp = 1 << 20;
    arch::Registers registers;
    registers.set_ip(*entry);
    registers.set_sp(any_sp);
    const std::array<std::byte, sizeof(Address)> top{};
    debuginfo::RawStack walk;
    stacks.unwind(space, registers, {any_sp, top}, nullptr, walk, false);
    return walk.frames.front().cfa != any_sp + arch::call_stack_size;
}

const heap::Function* Program::allocator_function(Address pc) {
    const auto found = allocators.functions().find(entry_of(pc).value_or(0));
    return found != allocators.functions().end() ? &found->second : nullptr;
}

bool Program::releases(Address pc) {
    const heap::Function* function = allocator_function(pc);
    return function != nullptr && (function->kind == heap::Function::Kind::release ||
                                   function->kind == heap::Function::Kind::reallocate);
}

const os::Mapping* Program::mapping_at(Address address) const {
    const auto found =
        std::ranges::upper_bound(mappings_, address, {}, [](const auto& each) { return each.range.end; });
    return found != mappings_.end() && found->range.contains(address) ? &*found : nullptr;
}

}  // namespace trapline::why
