#include "select/own_code.hpp"

#include <algorithm>
#include <initializer_list>

#include "base/text.hpp"

namespace trapline::select {
namespace {

using Texts = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view text, Texts beginnings) noexcept {
    return std::ranges::any_of(beginnings, [&](std::string_view each) { return text.starts_with(each); });
}

bool contains_any(std::string_view text, Texts parts) noexcept {
    return std::ranges::any_of(
        parts, [&](std::string_view each) { return text.find(each) != std::string_view::npos; });
}

/// Rust's and Go's libraries are linked into the program, and templates are compiled into it.
std::string_view runtime_by_source(std::string_view function, std::string_view file) noexcept {
    if (file.starts_with("/rustc/") || contains_any(file, {"/rustlib/src/", "/rust/deps/", "/src/rustc-"}) ||
        (file.ends_with(".rs") &&
         starts_with_any(function, {"core::", "alloc::", "std::", "<core::", "<alloc::", "<std::"})))
        return "Rust's library";
    if ((file.ends_with(".go") || file.ends_with(".s")) &&
        starts_with_any(function, {"runtime.", "runtime/", "internal/", "sync.", "sync/atomic.", "reflect."}))
        return "Go's runtime";
    if (starts_with_any(function, {"std::", "__gnu_cxx::", "operator new", "operator delete"}) ||
        contains_any(file, {"/include/c++/"}))
        return "the C++ library";
    if (contains_any(file, {"/include/python3"})) return "the interpreter";
    if (function == "_start" || (file.starts_with("/usr/include/") && contains_any(file, {"/bits/"})))
        return "the C library";
    return {};
}

std::string_view runtime_by_module(std::string_view path) noexcept {
    const std::string_view name = base_name(path);
    if (starts_with_any(name,
                        {"libc.so", "libc-2.", "libm.so", "libpthread", "ld-linux", "ld-musl", "libgcc_s."}))
        return "the C library";
    if (starts_with_any(name, {"libstdc++.", "libc++.", "libc++abi."})) return "the C++ library";
    if (starts_with_any(name, {"libjemalloc", "libtcmalloc", "libmimalloc"})) return "the allocator";
    if (starts_with_any(name, {"libgfortran.", "libgomp.", "libomp."})) return "the compiler's runtime";
    if (starts_with_any(name, {"python3", "libpython3", "libffi."}) || contains_any(path, {"/lib-dynload/"}))
        return "the interpreter";
    return {};
}

}  // namespace

std::string_view runtime_of(const Frame& frame) noexcept {
    if (!frame.language.empty()) return frame.file.starts_with("<frozen ") ? "the interpreter" : "";
    const std::string_view by_module = runtime_by_module(frame.module);
    return by_module.empty() ? runtime_by_source(frame.function, frame.file) : by_module;
}

}  // namespace trapline::select
