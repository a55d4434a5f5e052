// SPECs that stand for each call of a function, in whichever copy of it: `FUNC::variable` and `FUNC:x`.
#include <fmt/format.h>

#include <algorithm>

#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/copies.hpp"
#include "debuginfo/lookup/definition.hpp"
#include "debuginfo/variables/local_scope.hpp"
#include "expr/bind/binder.hpp"

namespace trapline::expr {
namespace {

/// A variable in one copy of its function.
struct VariableCopy {
    debuginfo::LoadedModule loaded;
    Dwarf_Die real_function;
    /// Inlined calls that have it in the same slot each add one.
    std::vector<Dwarf_Die> entries;
    debuginfo::Local local;
    /// Nothing unless a symbol names the copy. Only then is the start of the call a place to read its value.
    std::optional<CodePoint> call;
};

std::vector<VariableCopy> copies_of_variable(debuginfo::AddressSpace& space, const debuginfo::Name& name,
                                             const std::vector<debuginfo::Definition>& functions,
                                             std::size_t& most_blocks) {
    std::vector<VariableCopy> copies;
    const auto add = [&](const debuginfo::LoadedModule& loaded, Dwarf_Die real, Dwarf_Die function,
                         const std::optional<CodePoint>& call) {
        const auto variables = debuginfo::variables_of(function, name.path.back());
        most_blocks = std::max(most_blocks, call || functions.empty() ? variables.size() : 0);
        for (const Dwarf_Die& variable : variables) {
            const debuginfo::Local local(loaded, real, variable);
            const auto same = std::ranges::find_if(copies, [&](const VariableCopy& each) {
                return each.real_function.addr == real.addr && local.slot() &&
                       each.local.slot() == local.slot();
            });
            if (same != copies.end())
                same->entries.push_back(variable);
            else
                copies.push_back({loaded, real, {variable}, local, call});
        }
    };
    for (const debuginfo::Definition& function : functions)
        if (const auto entry = entry_of(*function.loaded.module, function.symbol))
            add(function.loaded, *entry, *entry, code_point_of(function));
    for (const debuginfo::UnnamedCopy& copy : find_unnamed_copies(space, name.outer(), functions).found)
        add(copy.loaded, copy.real_function, copy.entry, {});
    return copies;
}

/// Sets the `no_address` and `no_value` of `term`, as they are in this copy.
LocalCopy place_copy(const VariableCopy& copy, const debuginfo::Name& name, Term& term) {
    const debuginfo::Local& local = copy.local;
    const Address bias = copy.loaded.bias;
    const Address entry = bias + debuginfo::entry_address_of(copy.real_function).value_or(0);
    LocalCopy placed{copy.call.value_or(CodePoint{entry, entry, name.outer().text()})};
    if (local.slot() && !local.is_parameter()) placed.address = placed.entry;
    if (!local.slot()) {
        const auto from = local.is_ever_in_memory() ? local.placed_from() : placed.address - bias;
        if (from) placed.address = bias + *from;
        const Address pc = placed.address - bias;
        const bool is_sized_later =
            term.has_type(debuginfo::Type::Kind::array) && !term.shape.type->count && !local.is_parameter();
        const bool is_placed = from && !is_sized_later && local.is_in_memory_at(pc) &&
                               (copy.call || local.awaits_frame_at(entry - bias));
        if (!is_placed && local.is_ever_in_memory())
            term.no_address = fmt::format(
                "where {} will be is not known when the call starts; name a line with --at FILE:LINE",
                quote(name.text()));
        else if (!is_placed)
            term.no_address = why_not_in_memory(local, name.text());
        if (!is_placed && (!copy.call || !from || !local.has_value_at(pc)))
            term.no_value = why_not_in_memory(local, name.text());
    }
    if (term.no_value.empty())
        placed.scope = std::make_shared<debuginfo::LocalScope>(copy.loaded, copy.real_function, copy.entries);
    return placed;
}

/// Compilers add a suffix such as `.constprop.0` to the symbol of a clone. The instances of a generic
/// function in Rust differ only in the hash at the end of theirs.
bool are_clones(const debuginfo::Definition& one, const debuginfo::Definition& other) {
    const auto stem = [](std::string_view symbol) {
        constexpr std::string_view hash = "17h0123456789abcdefE";
        const std::size_t at =
            symbol.starts_with("_ZN") ? symbol.rfind(hash.substr(0, 3)) : std::string_view::npos;
        const bool has_hash = at != std::string_view::npos && symbol.find('E', at) == at + hash.size() - 1;
        return symbol.substr(0, has_hash ? at : symbol.find('.'));
    };
    return one.symbol.name != other.symbol.name && stem(one.symbol.name) == stem(other.symbol.name) &&
           one.path == other.path;
}

}  // namespace

Term Binder::local_for_each_call(const debuginfo::Name& name,
                                 const std::vector<debuginfo::Definition>& functions) {
    std::size_t blocks = 0;
    const std::vector<VariableCopy> copies = copies_of_variable(*space_, name, functions, blocks);
    if (copies.empty()) refuse(fmt::format("the compiler has optimised {} out", quote(name.text())));
    if (debuginfo::is_go_program(*copies.front().loaded.module))
        refuse("Go moves its stacks, so a local has no lasting address", {}, Error::Kind::unsupported);
    if (blocks > 1)
        refuse(fmt::format("{} blocks of {} each have a variable {}", blocks, name.outer().text(),
                           quote(name.path.back())),
               "name a line of the one that you mean, with --at FILE:LINE");

    const auto type_in = [&](const VariableCopy& copy) {
        return types().type_of(*copy.loaded.module, copy.entries.front());
    };
    Term term = frame_term(type_in(copies.front()), name.text(), {});
    std::vector<Term> terms(copies.size(), term);
    std::vector<LocalCopy> places;
    for (std::size_t i = 0; i < copies.size(); ++i) {
        if (type_in(copies[i])->name != term.shape.type->name) {
            if (copies[i].call) only_definition(*space_, name.outer(), functions);
            terms[i].no_address = terms[i].no_value = "its type is another there";
        }
        places.push_back(place_copy(copies[i], name, terms[i]));
    }
    // The copies that have the most to offer are kept.
    const auto lack = [](const Term& each) {
        return (each.no_address.empty() ? 0 : 1) + (each.no_value.empty() ? 0 : 1);
    };
    term = *std::ranges::min_element(terms, {}, lack);
    std::vector<VariableCopy> kept;
    std::vector<LocalCopy> lives_in;
    for (std::size_t i = 0; i < copies.size(); ++i) {
        if (lack(terms[i]) == lack(term)) {
            kept.push_back(copies[i]);
            lives_in.push_back(places[i]);
        } else {
            needs_.calls_left_out =
                fmt::format("{} is not watched in some inlined or cloned copies of {}: {}",
                            quote(name.text()), printable(name.outer().text()), terms[i].no_address);
        }
    }
    term.find = [kept](const Moment& moment, auto&) {
        if (moment.walk == nullptr || moment.copy >= kept.size()) return debuginfo::Storage{};
        const VariableCopy& copy = kept[moment.copy];
        const Address cfa = moment.walk->frames.front().cfa;
        const auto slot = copy.local.slot();
        if (copy.call || !slot) return copy.local.locate(*moment.walk, 0, moment.memory);
        return cfa != 0 ? debuginfo::Storage{.address = cfa + *slot} : debuginfo::Storage{};
    };
    if (needs_.lives_in.empty()) needs_.lives_in = lives_in;
    if (!std::ranges::equal(lives_in, needs_.lives_in, {}, &CodePoint::address, &CodePoint::address))
        refuse("its variables are not all known at one place", "name the place with --at FILE:LINE");
    needs_.frames = true;
    return term;
}

/// Nothing if the function has no symbol, and no inlined call either.
std::optional<Term> Binder::entry_of_each_call(const debuginfo::Name& name,
                                               const std::vector<debuginfo::Definition>& functions) {
    std::vector<debuginfo::Definition> called;
    for (const debuginfo::Definition& each : functions) {
        if (!called.empty() && !are_clones(functions.front(), each))
            only_definition(*space_, name, functions);
        called.push_back(called_function(*space_, each));
    }
    const std::vector<CodePoint> points = points_of_function(*space_, name, called, Calls::inlined_too);
    if (points.empty()) return {};
    // One call of a Go function can pass its first instruction several times.
    const bool is_go = !functions.empty() && debuginfo::is_go_program(*functions.front().loaded.module);
    const auto start_of = [&](const CodePoint& point) {
        return point.is_inlined || is_go ? point.address : point.entry;
    };
    for (const CodePoint& point : std::span(points).subspan(1))
        needs_.other_entries.push_back(start_of(point));
    if (points.front().also_inlined) needs_.calls_left_out = why_calls_may_be_missed(points.front().function);
    Term term = functions.empty() ? object_term(Term::Kind::fixed, nullptr, points.front().function)
                                  : global(name, functions.front());
    if (functions.empty() || is_go) term.number = start_of(points.front());
    return term;
}

/// The C library has functions such as `index` and `step`, and hardly anyone means to watch their code.
bool Binder::mistakes_function_for_data(const debuginfo::Name& name, const debuginfo::Definition& found,
                                        Misses& misses) {
    if (!is_spec_ || wants_code_ || wants_types_ || !found.is_function() || !name.module.empty())
        return false;
    const debuginfo::LoadedModule program = space_->modules().front();
    const std::string word = name.text();
    const debuginfo::NamePath owner = debuginfo::function_with_variable(*program.module, word);
    const std::string local = fmt::format("{}::{}", owner.empty() ? "FUNC" : join(owner, "::"), word);
    if (found.loaded == program) {
        doubt_ =
            printable(fmt::format("'{0}' is a function, so its code is watched as data; write {0}:x for its "
                                  "calls, or {1} for a local",
                                  word, local));
        return false;
    }
    const std::string_view library = base_name(found.loaded.module->path());
    misses.in_function =
        Error(Error::Kind::not_found,
              printable(fmt::format("'{}' is no variable, but a function of {}", word, library)),
              printable(fmt::format(
                  "write {2} for a local, {0}:x for the function's calls, or {1}::{0} for its code", word,
                  library, local)));
    return true;
}

}  // namespace trapline::expr
