#include "hunt/exemptions.hpp"

#include "base/text.hpp"
#include "debuginfo/modules/module.hpp"

namespace trapline::hunt {
namespace {

/// A static program has the C library in it, without debug information.
bool is_linked_from_runtime(debuginfo::AddressSpace& space, const Frame& frame) {
    const auto is_linker = [](const debuginfo::LoadedModule& each) {
        return is_dynamic_linker(*each.module);
    };
    return frame.file.empty() && std::ranges::none_of(space.modules(), is_linker) &&
           starts_with_any(frame.function,
                           {"_", "pthread_", "sem_", "mtx_", "cnd_", "malloc", "calloc", "realloc", "free",
                            "cfree", "tcache_", "unlink_chunk", "sysmalloc", "str"});
}

/// What Go's maps do, they do for their callers.
bool is_of_go_runtime(std::string_view function) {
    return starts_with_any(function, {"runtime.", "runtime/", "sync.", "internal/", "gosave_", "gogo"}) &&
           !starts_with_any(function,
                            {"runtime.mapa", "runtime.mapdelete", "runtime.main", "runtime.goexit"});
}

}  // namespace

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
    return std::ranges::any_of(parts, [&](std::string_view part) { return text.find(part) != text.npos; });
}

bool is_runtime(const debuginfo::Module& module) {
    return starts_with_any(
        base_name(module.path()),
        {"libc.so", "libc-", "libpthread", "ld-", "[vdso]", "libgcc_s", "libatomic", "libgomp", "libomp",
         "libiomp", "libtbb", "libjemalloc", "libtcmalloc", "libmimalloc", "libjvm", "libcoreclr"});
}

bool is_in_runtime(debuginfo::AddressSpace& space, Address code) {
    const auto loaded = space.module_at(code);
    if (!loaded || is_runtime(*loaded->module)) return loaded.has_value();
    if (loaded->module->file().section(".go.buildinfo") == nullptr) return false;
    const debuginfo::Symbol* function = loaded->module->symbol_table().function_holding(code - loaded->bias);
    // Without symbols, the program cannot be told from its runtime.
    return function == nullptr || is_of_go_runtime(function->name);
}

Address caller_outside_runtime(const SampledAccess& sampled) {
    for (const debuginfo::RawFrame& step : sampled.unwound.frames)
        if (!is_in_runtime(sampled.program->space, step.pc)) return step.pc;
    return sampled.ip();
}

bool is_inside_runtime(const SampledAccess& sampled, const Stack& stack) {
    debuginfo::AddressSpace& space = sampled.program->space;
    const auto is_of_v8 = [](const Frame& frame) {
        return starts_with_any(frame.function, {"v8::", "cppgc::", "Builtins_"});
    };
    const Frame* function = std::ranges::find(stack, false, &Frame::inlined);
    if (space.is_volatile(sampled.ip())) return true;
    if (function == stack.end()) return false;
    if (is_of_v8(*function) ||
        (function + 1 != stack.end() && is_of_v8(function[1]) && function->file.empty()))
        return true;
    if (!sampled.callee.empty() ||
        (!is_in_runtime(space, sampled.ip()) && !is_linked_from_runtime(space, *function)))
        return false;
    if (contains_any(function->function, {"memcpy", "memmove", "mempcpy", "memset"})) return false;
    // The other string functions read past the end of their strings, by design.
    const bool may_be_for_the_caller = function->function.empty()
                                           ? sampled.repeats || sampled.range.size() > sizeof(Address)
                                           : contains_any(function->function, {"cpy", "strcat", "strncat"});
    return !(may_be_for_the_caller && writes(sampled.access));
}

}  // namespace trapline::hunt
