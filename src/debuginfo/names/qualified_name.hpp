// Names as people write them, and how they compare with the names that compilers write.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace trapline::debuginfo {

/// The parts of a qualified name, outermost first.
using NamePath = std::vector<std::string>;

/// `[module::][file::]a::b::c`.
struct Name {
    std::string module;
    std::string file;
    NamePath path;
    bool rooted = false;  ///< Written `::name`: the whole name, and visible to other source files.
    /// As in `add(int)` and `get()::live`: those of the function that it names, or that it is in.
    std::optional<std::string> parameters = {};
    std::size_t function_part = 0;  ///< The index in `path` of that function.

    /// The last part, without template arguments.
    std::string_view identifier() const;
    /// The name without its last part.
    Name outer() const;
    std::string text() const;
    /// Is it `kernel::NAME`? A program's own namespace of that name comes first.
    bool is_in_kernel() const {
        return path.size() == 2 && path[0] == "kernel" && module.empty() && file.empty();
    }
};

enum class Match : std::uint8_t { whole, tail, none };

/// The position after the `>` that matches the `<` at `open`, or the end of `text`. An arrow closes nothing.
std::size_t template_arguments_end(std::string_view text, std::size_t open);

/// Is this, after a `::`, the arguments of the part before it, as in Rust's `parse::<u32>`?
bool is_turbofish(std::string_view part);

/// Splits at each `::` outside brackets. Drops anonymous namespaces and parameter lists.
NamePath split_name(std::string_view qualified);

/// The name in the source of the symbol `name`. gcc does not say which function a static is in: its scope is
/// left empty. Nothing for what only the compiler knows of, such as a thunk or a function's cold part.
NamePath source_path_of(std::string_view name);

/// Does `wanted` name `actual`, perhaps leaving out its outer scopes? A part written without template
/// arguments matches every instance, and `Box<long>` matches `Box<long int>`.
Match match_name(const Name& wanted, const NamePath& actual);

/// That of C++, or of Rust.
bool is_in_standard_library(const NamePath& path);

/// Are they the same type, or list of types, but for spaces and the order of words such as `const`?
bool same_types(std::string_view first, std::string_view second);

/// "Box" for "Box<int>".
std::string_view without_arguments(std::string_view part);

bool is_library_name(std::string_view text);
bool is_source_name(std::string_view text);

/// Is `tail` the whole of `path`, or what follows one of its slashes?
bool path_ends_with(std::string_view path, std::string_view tail);

/// `text` as a scope or name in an expression: in quotes if it needs them.
std::string quoted_if_odd(std::string_view text);

}  // namespace trapline::debuginfo
