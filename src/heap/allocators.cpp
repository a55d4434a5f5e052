#include "heap/allocators.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.hpp"
#include "debuginfo/modules/module.hpp"
#include "trapline/error.hpp"

namespace trapline::heap {
namespace {

using debuginfo::Symbol;

struct KnownFunction {
    std::string_view name;
    Function::Kind kind;
    std::optional<std::size_t> size_argument;
};

using enum Function::Kind;

/// `reallocarray`, `strdup` and the like call one of these.
constexpr auto known_functions = std::to_array<KnownFunction>({
    {"malloc", allocate, 0},
    {"calloc", allocate_array, 1},
    {"realloc", reallocate, 1},
    {"free", release},
    {"free_sized", release, 1},
    {"free_aligned_sized", release, 2},
    {"aligned_alloc", allocate, 1},
    {"memalign", allocate, 1},
    {"posix_memalign", allocate_into, 2},
    {"valloc", allocate, 0},
    {"pvalloc", allocate_pages, 0},
    {"malloc_usable_size", measure},
    // jemalloc's own.
    {"mallocx", allocate, 0},
    {"rallocx", reallocate, 1},
    {"xallocx", measure},
    {"sallocx", measure},
    {"dallocx", release},
    {"sdallocx", release, 1},
    // tcmalloc's own.
    {"malloc_skip_new_handler", allocate, 0},
    // By these, freed memory leaves the allocator, and may come back by another way.
    {"munmap", unmap, 1},
    {"mremap", unmap, 1},
    {"sbrk", extend_data, 0},
});

/// What a build of jemalloc or tcmalloc may put before those names.
constexpr std::array<std::string_view, 3> build_prefixes{"je_", "_rjem_", "tc_"};

/// Their helpers also run at a thread's end, and on threads of their own.
bool is_helper(std::string_view function) {
    return starts_with_any(function, {"je_", "_rjem_", "_ZN8tcmalloc"});
}

/// Its `new` and `delete` only call `malloc` and `free`.
bool is_cpp_library(std::string_view file) {
    return starts_with_any(file, {"libstdc++", "libc++"});
}

/// The global `new` and `delete`, in every form but that of placement.
std::optional<KnownFunction> known_operator(std::string_view name) {
    const bool is_new = name.starts_with("_Znw") || name.starts_with("_Zna");
    if (!is_new && !name.starts_with("_ZdlPv") && !name.starts_with("_ZdaPv")) return {};
    std::string_view rest = name.substr(is_new ? 4 : 6);
    const bool has_size = rest.starts_with('m') || rest.starts_with('j');
    if (has_size) rest.remove_prefix(1);
    for (const std::string_view parameter : {"St11align_val_t", "RKSt9nothrow_t"})
        if (rest.starts_with(parameter)) rest.remove_prefix(parameter.size());
    if (!rest.empty()) return {};
    if (is_new) return KnownFunction{"operator new", allocate, 0};
    return KnownFunction{"operator delete", release, has_size ? std::optional<std::size_t>(1) : std::nullopt};
}

std::optional<KnownFunction> known_function(std::string_view name) {
    for (const std::string_view prefix : build_prefixes)
        if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    const auto* const found = std::ranges::find(known_functions, name, &KnownFunction::name);
    return found != known_functions.end() ? std::optional(*found) : known_operator(name);
}

void add_code(std::map<Address, Address>& code, Range range) {
    auto each = code.upper_bound(range.begin);
    if (each != code.begin() && std::prev(each)->second >= range.begin) --each;
    for (; each != code.end() && each->first <= range.end; each = code.erase(each))
        range = {std::min(range.begin, each->first), std::max(range.end, each->second)};
    code.emplace(range.begin, range.end);
}

bool has_code_at(const std::map<Address, Address>& code, Address pc) noexcept {
    const auto after = code.upper_bound(pc);
    return after != code.begin() && pc < std::prev(after)->second;
}

/// glibc's malloc.c, from `malloc` on, of which a stripped library names only a part. It has `malloc_trim`,
/// `mallinfo` and what empties a thread's cache at its end. Nothing for another allocator.
std::optional<Range> glibc_code(std::span<const Symbol> symbols) {
    const auto address_of = [&](std::string_view name) {
        const auto found = std::ranges::find(symbols, name, &Symbol::name);
        return found != symbols.end() ? found->address : 0;
    };
    // jemalloc and tcmalloc define glibc's internal names too, but not this one.
    const Range code{address_of("__libc_malloc"), address_of("malloc_info")};
    return code.begin != 0 && code.begin < code.end ? std::optional(code) : std::nullopt;
}

}  // namespace

void Allocators::add_module(const debuginfo::LoadedModule& loaded, bool is_program) {
    const std::span<const Symbol> symbols =
        is_program ? loaded.module->symbols() : loaded.module->own_symbols();
    const std::string_view file = base_name(loaded.module->path());
    const auto place_of = [&](Range range) {
        return Range{loaded.bias + range.begin, loaded.bias + range.end};
    };

    std::vector<std::pair<const Symbol*, KnownFunction>> found;
    for (const Symbol& symbol : symbols) {
        if (symbol.kind != Symbol::Kind::function) continue;
        if (const auto known = known_function(symbol.name); known && (!symbol.local || symbol.file.empty()))
            found.emplace_back(&symbol, *known);
    }
    const auto defines = [&](std::string_view name) {
        return std::ranges::any_of(found, [&](const auto& each) { return each.second.name == name; });
    };
    const bool has_malloc = defines("malloc") && defines("free");
    const auto glibc = has_malloc ? glibc_code(symbols) : std::nullopt;
    const bool is_library = starts_with_any(file, {"libjemalloc", "libtcmalloc"});

    for (const auto& [symbol, known] : found) {
        const bool is_operator = known.name.starts_with("operator");
        if (is_operator ? is_cpp_library(file) : !has_malloc) continue;
        // tcmalloc's `delete` is its `free`, by another name.
        const bool is_alias = std::ranges::any_of(found, [&, address = symbol->address](const auto& other) {
            return other.first->address == address && !other.second.name.starts_with("operator");
        });
        const bool is_apart = is_operator && !is_library && !is_alias && !defines("malloc_skip_new_handler");
        const Range code = place_of({symbol->address, symbol->address + symbol->size});
        functions_.try_emplace(code.begin, Function{.name = std::string(known.name),
                                                    .kind = known.kind,
                                                    .size_argument = known.size_argument,
                                                    .layer = is_apart ? new_layer : malloc_layer,
                                                    .has_chunk_header = glibc && !is_apart});
        if (known.kind != unmap && known.kind != extend_data)
            add_code(is_apart ? other_code_ : malloc_code_, code);
    }
    if (!has_malloc) return;
    if (glibc) add_code(malloc_code_, place_of(*glibc));
    if (is_library) add_code(malloc_code_, loaded.range);
    for (const Symbol& symbol : symbols)
        if (symbol.kind == Symbol::Kind::function && is_helper(symbol.name))
            add_code(malloc_code_, place_of({symbol.address, symbol.address + symbol.size}));
}

Allocators Allocators::find(debuginfo::AddressSpace& space, std::span<const Pool> pools) {
    Allocators all;
    for (bool is_program = true; const debuginfo::LoadedModule& loaded : space.modules())
        all.add_module(loaded, std::exchange(is_program, false));
    for (Layer layer = first_pool_layer; const Pool& pool : pools) {
        try {
            for (const auto& [entry, function] : find_pool(space, pool, layer++)) {
                if (!all.functions_.try_emplace(entry, function).second) continue;
                if (const auto code = space.function_at(entry)) add_code(all.other_code_, *code);
            }
        } catch (const Error&) {
            // Its library may be loaded later.
        }
    }
    return all;
}

bool Allocators::has(Layer layer) const noexcept {
    return std::ranges::any_of(functions_, [&](const auto& each) { return each.second.layer == layer; });
}

bool Allocators::is_in_malloc(Address pc) const noexcept {
    return has_code_at(malloc_code_, pc);
}

bool Allocators::owns(Address pc) const noexcept {
    return is_in_malloc(pc) || has_code_at(other_code_, pc);
}

bool Allocators::is_own(const Stack& stack) const noexcept {
    return std::ranges::any_of(stack, [&](const Frame& frame) {
        // A caller's address is that after its call.
        const bool is_caller = frame.address != stack.front().address;
        return frame.address && owns(*frame.address - (is_caller ? 1 : 0));
    });
}

}  // namespace trapline::heap
