#include "hunt/atomicity.hpp"

#include <bit>
#include <cctype>

#include "base/text.hpp"
#include "control/symbols.hpp"
#include "debuginfo/files/source_text.hpp"
#include "debuginfo/types/type.hpp"
#include "hunt/exemptions.hpp"

namespace trapline::hunt {
namespace {

std::string_view as_text(debuginfo::Bytes bytes) {
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// LLVM makes one instruction, without `lock`, of an atomic load and an atomic store. GCC does not.
bool may_fuse_atomics(const debuginfo::ElfFile& file) {
    const debuginfo::Section* comment = file.section(".comment");
    const debuginfo::Section* constants = file.section(".rodata");
    const std::string_view compilers = comment != nullptr ? as_text(comment->bytes) : "";
    // Every program has start-up code from GCC, and Rust's older compilers add no comment of their own.
    return !contains_any(compilers, {"GCC"}) || contains_any(compilers, {"clang", "rustc", "flang", "zig"}) ||
           (constants != nullptr && contains_any(as_text(constants->bytes), {"/rustc/", "library/core/src"}));
}

/// Could a compiler have made this instruction of atomic loads and stores?
bool has_atomic_shape(const SampledAccess& sampled, const std::optional<debuginfo::LoadedModule>& loaded) {
    const std::uint64_t size = sampled.range.size();
    if (sampled.repeats || !sampled.callee.empty() || size > sizeof(Address) || !std::has_single_bit(size) ||
        sampled.range.begin % size != 0)
        return false;
    return sampled.access != Access::read_write || !loaded || may_fuse_atomics(loaded->module->file());
}

bool is_in_atomic_function(const Stack& stack) {
    for (const Frame& frame : stack) {
        if (starts_with_any(frame.function,
                            {"std::atomic", "std::__atomic", "std::__1::__cxx_atomic", "core::sync::atomic",
                             "__gnu_cxx::__atomic", "boost::atomics::", "sync/atomic."}) ||
            frame.file.ends_with("core/src/sync/atomic.rs"))
            return true;
        if (!frame.inlined) break;
    }
    return false;
}

/// "price", for `store.items[2].price`; "cells", for `cells[500]`; empty for an address.
std::string_view last_name_of(std::string_view path) {
    while (path.ends_with(']') || path.ends_with(')'))
        path = path.substr(0, path.find_last_of("[(") % path.size());
    const std::string_view name = path.substr(path.find_last_of(".>:*%)") + 1);
    return name.starts_with("0x") ? "" : name;
}

bool is_function_of(debuginfo::AddressSpace& space, const Stack& stack, std::string_view name) {
    const std::string mangled = std::to_string(name.size()) + std::string(name);
    const auto is_it = [&](const debuginfo::Symbol& symbol) {
        return symbol.name == name || (symbol.name.starts_with("_Z") && contains_any(symbol.name, {mangled}));
    };
    const auto loaded = space.module_at(stack.front().address.value_or(0));
    return std::ranges::any_of(stack,
                               [&](const Frame& frame) { return last_name_of(frame.function) == name; }) ||
           (loaded && (control::has_dynamic_name(*loaded->module, name) ||
                       std::ranges::any_of(loaded->module->symbols(), is_it)));
}

}  // namespace

Atomicity atomicity_of(const SampledAccess& sampled, const Stack& stack, const expr::Place& place) {
    debuginfo::AddressSpace& space = sampled.program->space;
    const auto loaded = space.module_at(sampled.ip());
    if (sampled.atomic || (place.type && place.type->is_atomic)) return Atomicity::atomic;
    if (!has_atomic_shape(sampled, loaded) || place.bit_size != 0) return Atomicity::plain;
    if (is_in_atomic_function(stack)) return Atomicity::atomic;
    if (is_in_runtime(space, sampled.ip())) return Atomicity::plain;  // As in `memcpy`.
    const Frame& frame = stack.front();
    if (!loaded || frame.source.empty()) return Atomicity::unknown;
    const debuginfo::TargetFiles& files = space.files();
    const std::string statement = statement_at(frame.line, [&](int line) {
        return debuginfo::source_text(files, frame.file, line, loaded->module->file());
    });
    return atomicity_in(
        statement, {last_name_of(place.path), contains_any(place.path, {".", "->"}), writes(sampled.access),
                    [&](std::string_view name) { return is_function_of(space, stack, name); }});
}

}  // namespace trapline::hunt
