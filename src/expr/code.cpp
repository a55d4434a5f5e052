// The places at which to stop.
#include <fmt/format.h>

#include <limits>

#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/control_flow.hpp"
#include "debuginfo/lookup/copies.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/lookup/line.hpp"
#include "debuginfo/variables/local.hpp"
#include "expr/bind/binder.hpp"
#include "expr/scanner.hpp"

namespace trapline::expr {
namespace {

/// Where the function's parameters can be read.
Address first_readable(debuginfo::Module& module, Dwarf_Die function, Address entry) {
    const auto code = debuginfo::code_range_of(function, entry);
    // A Go function starts again after its prologue has grown the stack, or yielded.
    if (!code || (!debuginfo::spills_parameters(module, function) && !debuginfo::is_go_program(module)))
        return entry;
    return debuginfo::end_of_prologue(module, {entry, code->end}).value_or(entry);
}

std::vector<CodePoint> points_of_line(debuginfo::AddressSpace& space, std::string_view file, int line) {
    std::string module;
    if (const std::size_t end = file.find("::"); end != std::string_view::npos) {
        module = file.substr(0, end);
        file.remove_prefix(end + 2);
    }
    std::vector<CodePoint> points;
    debuginfo::Ancestry ancestry;
    for (const auto& code : debuginfo::find_line(space, module, std::string(file), line)) {
        const Address entry = debuginfo::entry_address_of(code.real_function).value_or(code.address);
        const Address address = code.address == entry
                                    ? first_readable(*code.loaded.module, code.real_function, entry)
                                    : code.address;
        points.push_back({.entry = code.loaded.bias + entry,
                          .address = code.loaded.bias + address,
                          .function = join(ancestry.qualified_name(code.function), "::"),
                          .is_merged = code.is_merged,
                          .hoisted = std::make_shared<const debuginfo::HoistedCode>(code.hoisted),
                          .end = code.loaded.bias + code.end});
    }
    return points;
}

debuginfo::Name function_name_in(std::string_view where) {
    // An operator's name is no word, so it is taken as it is.
    const std::size_t at = where.find("operator");
    if (at != std::string_view::npos && !where.starts_with('\'') &&
        (!where.ends_with(')') || where.ends_with("operator()")) &&
        where.find_first_of(" +-*/%^&|~!=<>,([", at) == at + 8)
        return {.path = debuginfo::split_name(where)};
    // Nor is one of Go, such as main.(*Store).sell.
    if (where.find('.') != std::string_view::npos && where.find_first_of(":' ") == std::string_view::npos &&
        !debuginfo::is_source_name(where))
        return {.path = {std::string(where)}};
    Scanner in(where);
    auto name = in.name();
    if (const std::size_t close = in.rest().rfind(')');
        name && in.rest().starts_with('(') && close != std::string_view::npos) {
        name->parameters = in.rest().substr(1, close - 1);
        name->function_part = name->path.size() - 1;
        in.take(in.rest().substr(0, close + 1));
        in.take_word("const");
    }
    // The arguments of a template, as a stack shows them, can hold anything.
    if (!in.at_end() && where.find('<') < where.rfind('>') && where.rfind('>') != std::string_view::npos)
        return {.path = debuginfo::split_name(where)};
    if (!name || name->path.empty() || !in.at_end()) in.fail("expected a function, or FILE:LINE");
    return std::move(*name);
}

}  // namespace

CodePoint code_point_of(const debuginfo::Definition& function) {
    CodePoint point{function.address(), function.address(), join(function.path, "::")};
    debuginfo::Module& module = *function.loaded.module;
    if (debuginfo::is_in_packaged_library(function)) return point;
    if (const auto entry = entry_of(module, function.symbol))
        point.address = function.loaded.bias + first_readable(module, *entry, function.symbol.address);
    return point;
}

std::vector<debuginfo::Definition> functions_named(debuginfo::AddressSpace& space,
                                                   const debuginfo::Name& name) {
    auto found = find_symbols(space, name, debuginfo::Wanted::function, debuginfo::Reach::mapped_files);
    if (const auto scoped =
            found.empty() && name.path.size() > 1 ? scoped_by_module(space, name) : std::nullopt)
        return functions_named(space, *scoped);
    if (found.empty() && debuginfo::find_inlined_function(space, name))
        throw Error(
            Error::Kind::usage,
            fmt::format("{} exists only inlined, so it has no call to stop at", quote(name.text())),
            "name a line of it with --at FILE:LINE, or a function that calls it; or build with -fno-inline");
    if (found.empty())
        found = find_symbols(space, name, debuginfo::Wanted::function, debuginfo::Reach::debug_files);
    if (found.empty())
        throw_unknown_name(space, name, "function", debuginfo::Wanted::function,
                           NearestNames(join(name.path, "::")));
    for (debuginfo::Definition& function : found) function = called_function(space, function);
    return found;
}

std::vector<CodePoint> points_of_function(debuginfo::AddressSpace& space, const debuginfo::Name& name,
                                          std::span<const debuginfo::Definition> functions, Calls calls) {
    std::vector<CodePoint> points;
    for (const auto& function : functions) points.push_back(code_point_of(function));
    const debuginfo::UnnamedCopies copies = find_unnamed_copies(space, name, functions);
    debuginfo::Ancestry ancestry;
    for (const debuginfo::UnnamedCopy& copy : copies.found) {
        const Address start = copy.loaded.bias + copy.start;
        if (calls == Calls::real || copy.is_part ||
            std::ranges::count(points, start, &CodePoint::address) != 0)
            continue;
        points.push_back(
            {.entry = copy.loaded.bias + debuginfo::entry_address_of(copy.real_function).value_or(0),
             .address = start,
             .function = join(ancestry.qualified_name(copy.entry), "::"),
             .is_inlined = true,
             .end =
                 copy.loaded.bias + debuginfo::code_range_of(copy.entry, copy.start).value_or(Range{}).end});
    }
    for (CodePoint& point : points) point.also_inlined = copies.is_inlined;
    return points;
}

std::vector<CodePoint> later_points(debuginfo::AddressSpace& space, const CodePoint& point) {
    const auto loaded = point.end > point.address ? space.module_at(point.address) : std::nullopt;
    if (!loaded) return {};
    const Range code{point.address - loaded->bias, point.end - loaded->bias};
    const auto scopes = loaded->module->scopes_at(code.begin);
    if (scopes.empty()) return {};
    std::vector<CodePoint> points;
    for (const Address address :
         debuginfo::ControlFlow(*loaded->module, scopes.back()).before_first_effect(code))
        points.emplace_back(point).address = loaded->bias + address;
    return points;
}

std::string why_calls_may_be_missed(std::string_view function) {
    return fmt::format(
        "the compiler has inlined {}, and may have merged or removed some of its calls; build "
        "with -fno-inline to see them all",
        printable(function));
}

std::vector<CodePoint> find_code(debuginfo::AddressSpace& space, std::string_view where, Calls calls) {
    const std::size_t colon = where.rfind(':');
    const std::string_view after = where.substr(colon + 1);
    if (colon != std::string_view::npos && colon > 0 && !after.empty() &&
        after.find_first_not_of("0123456789") == std::string_view::npos) {
        const std::uint64_t line = parse_unsigned(after).value_or(0);
        if (line == 0 || line > std::numeric_limits<int>::max() || where.size() > max_length)
            throw Error(Error::Kind::usage, fmt::format("{} is no line of a file", quote(where)),
                        "lines are counted from 1");
        return points_of_line(space, where.substr(0, colon), static_cast<int>(line));
    }
    debuginfo::Name name = function_name_in(where);
    const auto has_symbol = [&] {
        return !find_symbols(space, name, debuginfo::Wanted::function, debuginfo::Reach::mapped_files)
                    .empty();
    };
    if (const auto scoped =
            name.path.size() > 1 && !has_symbol() ? scoped_by_module(space, name) : std::nullopt)
        name = *scoped;
    if (calls == Calls::inlined_too && !has_symbol())
        if (auto points = points_of_function(space, name, {}, calls); !points.empty()) return points;
    return points_of_function(space, name, functions_named(space, name), calls);
}

}  // namespace trapline::expr
