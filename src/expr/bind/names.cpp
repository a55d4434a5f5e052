// What a name means. In order: the hit's own words, the variables of the frame, symbols and the variables of
// functions, constants. The searches that read much debug information come last.
#include <fmt/format.h>

#include <array>
#include <bit>

#include "arch/registers.hpp"
#include "debuginfo/lookup/code.hpp"
#include "debuginfo/lookup/spellings.hpp"
#include "debuginfo/symbolize/kernel_symbols.hpp"
#include "debuginfo/variables/global.hpp"
#include "debuginfo/variables/thread_local.hpp"
#include "expr/bind/binder.hpp"

namespace trapline::expr {
namespace {

constexpr std::array<std::pair<std::string_view, Term::Field>, 5> hit_fields{{
    {"old", Term::Field::old_value},
    {"new", Term::Field::new_value},
    {"pid", Term::Field::pid},
    {"tid", Term::Field::tid},
    {"cpu", Term::Field::cpu},
}};

bool is_plain_word(const debuginfo::Name& name) {
    return name.path.size() == 1 && name.module.empty() && name.file.empty() && !name.rooted;
}

/// Is it the instruction pointer, the stack pointer or the frame pointer?
bool holds_address(std::string_view name) {
    arch::Registers marked;
    marked.set_ip(1);
    marked.set_sp(1);
    marked.general[arch::Registers::frame_pointer_number] = 1;
    return arch::register_named(marked, name) == 1;
}

/// With quotes around each part that needs them. A Go name without a slash needs none.
std::string typable_name(debuginfo::Name name, std::string_view symbol) {
    for (std::string& part : name.path)
        if (part != symbol || part.find_first_of("/(") != std::string::npos)
            part = debuginfo::quoted_if_odd(part);
    return name.text();
}

/// Is it one of the symbols `NAME.0`, `NAME.1` that clang makes of a variable that it splits?
bool is_piece(const debuginfo::Definition& definition) {
    const std::string_view symbol = definition.symbol.name;
    return !definition.is_function() && symbol.find('.') != std::string_view::npos &&
           parse_unsigned(symbol.substr(symbol.rfind('.') + 1));
}

/// If a function of the program has a variable of that name, the error gives its spelling.
[[noreturn]] void refuse_unknown(debuginfo::AddressSpace& space, const debuginfo::Name& name,
                                 NearestNames nearest) {
    try {
        throw_unknown_name(space, name, "variable", debuginfo::Wanted::either, std::move(nearest));
    } catch (const Error& error) {
        const auto modules = space.modules();
        const auto owner = is_plain_word(name) && !modules.empty()
                               ? debuginfo::function_with_variable(*modules.front().module, name.text())
                               : debuginfo::NamePath();
        if (owner.empty()) throw;
        debuginfo::Name local{.path = owner};
        local.path.push_back(name.text());
        const std::string suggestion =
            error.remedy().starts_with("did you mean") ? error.remedy() + " Or " : "";
        throw Error(error.kind(), error.what(),
                    suggestion + "write a local as FUNC::NAME, as in " + printable(typable_name(local, {})));
    }
}

Term kernel_variable(const debuginfo::Name& name) {
    const Range range = debuginfo::KernelSymbols().variable(name.path.back());
    Term variable = object_term(Term::Kind::fixed, nullptr, name.text());
    variable.number = range.begin;
    variable.shape.range.end = range.size();
    return variable;
}

}  // namespace

std::optional<Term> Binder::builtin_name(const debuginfo::Name& name) {
    if (!is_plain_word(name)) return {};
    const std::string& word = name.path.front();
    for (const auto& [field_name, field] : hit_fields)
        if (scope_.at_hit && word == field_name) return Term{.kind = Term::Kind::hit_field, .field = field};
    if (word == "$return") return returned_value();
    if (!word.starts_with('$') || word == "$return_address") return {};
    const std::uint64_t bits = arch::register_bits(word.substr(1), abi());
    if (bits == 0) {
        NearestNames nearest(word);
        for (const auto& [known, value] : arch::named_registers(arch::blank_registers(abi())))
            nearest.consider("$" + known);
        nearest.consider("$return");
        nearest.consider("$return_address");
        refuse(fmt::format("there is no register named {}", quote(word)), nearest.suggestion());
    }
    if (lasts_for_each_call())
        refuse(fmt::format("{} has a value only at some place in the code", word),
               "name the place with --at");
    needs_.frames = true;
    // As an `int`, half of all addresses would be negative.
    const bool is_pointer = arch::is_32_bit(abi()) && bits == 32 && holds_address(word.substr(1));
    return Term{
        .kind = Term::Kind::register_value,
        .shape = {.type = is_pointer ? void_pointer() : debuginfo::builtin_type(bits > 32 ? "long" : "int")},
        .number = bits,
        .word = word.substr(1)};
}

/// In Go, `main.counter` is one name.
std::optional<debuginfo::Name> Binder::go_name(const Node& member) {
    const auto modules = space_->modules();
    const Node* outermost = member.operands.data();
    // For its code, `main.Store.sell` is one name too.
    while (wants_code_ && outermost->kind == Node::Kind::member) outermost = outermost->operands.data();
    const Node& package = *outermost;
    if (package.kind != Node::Kind::name || !is_plain_word(package.name) || modules.empty() ||
        !debuginfo::is_go_program(*modules.front().module))
        return {};
    debuginfo::Name name = member.name;
    name.path.front().insert(0, member.operands[0].text + ".");
    Misses unwanted{NearestNames("")};
    const std::string& word = package.name.path.front();
    const bool is_package = debuginfo::has_go_package(*modules.front().module, word) &&
                            !local_here(word, unwanted) && !local_beside(word, unwanted);
    return is_package ? std::optional(name) : std::nullopt;
}

Term Binder::module_start(const std::string& name) {
    const debuginfo::LoadedModule loaded = debuginfo::modules_named(*space_, name).front();
    Term start = object_term(Term::Kind::fixed, nullptr, debuginfo::quoted_if_odd(name));
    start.number = loaded.range.begin;
    start.shape.range.end = loaded.range.size();
    start.is_module = true;
    return start;
}

Term Binder::in_module(const debuginfo::LoadedModule& loaded, Address address, bool is_thread_local) {
    if (!is_thread_local)
        return {.kind = Term::Kind::fixed, .number = loaded.bias + address, .module = loaded.module};
    if (arch::is_32_bit(abi()))
        refuse("the thread-local variables of a 32-bit program cannot be found",
               "give the address of one thread's copy, with a length", Error::Kind::unsupported);
    Term term = in_thread_block(debuginfo::ThreadLocalBlock(*space_, loaded), address);
    term.module = loaded.module;
    return term;
}

Term Binder::in_thread_block(const debuginfo::ThreadLocalBlock& block, Address address) {
    needs_.thread_pointer = true;
    needs_.pointers = needs_.pointers || (!is_spec_ && !block.is_at_fixed_distance());
    const auto find = [block, address](const Moment& moment, std::vector<Range>& awaited) {
        return debuginfo::Storage{.address = block.locate(moment.thread_pointer, moment.memory, awaited)}
            .from(address);
    };
    return {.kind = Term::Kind::found, .find = find};
}

std::optional<Term> Binder::musl_errno() {
    const auto block = debuginfo::ThreadLocalBlock::of_musl_errno(*space_);
    if (!block) return {};
    Term term = in_thread_block(*block, 0);
    term.shape = {{0, sizeof(int)}, "errno", debuginfo::builtin_type("int")};
    return term;
}

Term Binder::global(const debuginfo::Name& name, const debuginfo::Definition& definition) {
    const debuginfo::Definition used = definition_in_use(*space_, called_function(*space_, definition));
    Term term = in_module(used.loaded, used.symbol.address,
                          used.symbol.kind == debuginfo::Symbol::Kind::thread_local_object);
    const debuginfo::Name full{name.module, name.file, definition.path};
    term.shape.path =
        typable_name(name.parameters ? with_parameters(full, definition) : full, definition.symbol.name);
    if (definition.is_function())
        term.shape.type = std::make_shared<const debuginfo::Type>(
            debuginfo::Type{.kind = debuginfo::Type::Kind::function, .name = "function"});
    else
        term.shape.type = type_of_global(*space_, types(), definition, wants_types_);
    term.shape.range.end =
        term.shape.type && term.shape.type->size != 0 ? term.shape.type->size : used.symbol.size;
    return term;
}

std::optional<Term> Binder::described_variable(const debuginfo::Name& name) {
    const auto found = find_described_variables(*space_, name);
    if (found.empty()) return {};
    std::vector<std::string> spellings;
    spellings.reserve(found.size());
    for (const debuginfo::DescribedVariable& each : found) spellings.push_back(join(each.path, "::"));
    if (found.size() > 1)
        refuse(fmt::format("{} is ambiguous", quote(name.text())),
               "put its file in front, or write one of: " + join(spellings, "  "));
    const debuginfo::LoadedModule& loaded = found.front().loaded;
    const std::string path = debuginfo::Name{name.module, name.file, found.front().path}.text();
    auto pieces = debuginfo::static_pieces_of(found.front().entry);
    if (pieces.empty()) return static_local(loaded, found.front().entry, path);
    Term split = object_term(Term::Kind::found, types().type_of(*loaded.module, found.front().entry), path);
    for (debuginfo::StaticPiece& piece : pieces)
        piece.range = {loaded.bias + piece.range.begin, loaded.bias + piece.range.end};
    split.find = [pieces, size = std::min(split.size(), max_value_size)](const Moment& moment, auto&) {
        return debuginfo::storage_in_pieces(pieces, size, moment.memory);
    };
    split.pieces = std::move(pieces);
    split.no_address =
        fmt::format("the compiler has split {}, and keeps only the parts that are used", quote(path));
    return split;
}

std::optional<Term> Binder::named_constant(const debuginfo::Name& name) {
    const auto found = find_constants(*space_, types(), name);
    if (found.empty()) return {};
    const debuginfo::Constant& first = found.front();
    if (!first.value || !first.type->is_scalar() || first.type->kind == debuginfo::Type::Kind::floating)
        refuse(fmt::format("the compiler has optimised {} out", quote(name.text())),
               "build that file with -O0, or make it volatile");
    std::vector<std::string> spellings;
    bool differ = false;
    for (const debuginfo::Constant& each : found) {
        spellings.push_back(join(each.path, "::"));
        differ = differ || each.value != first.value;
    }
    if (differ && equals_hit_value_ && first.is_enumerator)
        return constant_term({std::string(name.identifier())});
    if (differ)
        refuse(fmt::format("{} is ambiguous", quote(name.text())), "write one of: " + join(spellings, "  "));
    if (!wants_types_) refuse(fmt::format("{} is a constant, and is in no memory", quote(name.text())));
    Term constant = constant_term(convert({*first.value}, *first.type), first.type);
    if (first.is_enumerator) constant.word = name.identifier();
    return constant;
}

std::optional<Term> Binder::look_up(const debuginfo::Name& name, debuginfo::Reach reach, Misses& misses) {
    auto found = wants_code_ && !wants_types_
                     ? find_symbols(*space_, name, debuginfo::Wanted::function, reach)
                     : std::vector<debuginfo::Definition>();
    if (found.empty()) found = find_symbols(*space_, name, debuginfo::Wanted::either, reach);
    if (found.empty()) return name.path.size() > 1 ? local_of(name, reach, misses) : std::nullopt;
    if (is_piece(found.front()) && name.path.back() != found.front().symbol.name &&
        !entry_of(*found.front().loaded.module, found.front().symbol))
        if (auto split = described_variable(name)) return split;
    if (mistakes_function_for_data(name, found.front(), misses)) return {};
    if (scope_.every_entry && found.front().is_function()) return entry_of_each_call(name, found);
    // In `new == closed`, an enumerator is likelier than some library's function or static member.
    const debuginfo::Definition& first = found.front();
    const bool is_remote = first.path.size() > name.path.size() && first.loaded != space_->modules().front();
    if (!is_spec_ && (first.is_function() || is_remote))
        if (auto constant = named_constant(name)) return constant;
    if (reach == debuginfo::Reach::debug_files && is_plain_word(name) && !first.is_function())
        doubt_ =
            printable(fmt::format("'{0}' is taken to be the variable that is private to {1}; write {1}::{0} "
                                  "for that, or FUNC::{0} for a local",
                                  name.text(), base_name(first.loaded.module->path())));
    return global(name, only_definition(*space_, name, found));
}

Term Binder::bind_name(const debuginfo::Name& name) {
    if (name.path.empty()) return module_start(name.module);
    if (auto builtin = builtin_name(name)) return std::move(*builtin);
    if (name.path.back() == "$return_address") return return_address(name.outer());
    Misses misses{NearestNames(join(name.path, "::"))};
    std::optional<Term> term;
    if (is_plain_word(name)) term = local_here(name.path.front(), misses);
    if (!term && is_plain_word(name)) term = local_beside(name.path.front(), misses);
    // The variables of a Fortran program last as long as globals do.
    const auto modules = space_->modules();
    if (const auto program = !term && is_plain_word(name) && !modules.empty()
                                 ? fortran_program_with(*modules.front().module, name.path.front())
                                 : std::nullopt)
        term = look_up({.path = {*program, name.path.front()}}, debuginfo::Reach::program, misses);
    // libm has a function `nan`.
    const auto real = is_spec_ ? std::nullopt : real_constant(name);
    if (!term && (name.path.size() > 1 || real)) term = look_up(name, debuginfo::Reach::program, misses);
    if (!term) term = real;
    if (!term && is_plain_word(name) && name.path.front() == "nil" && !modules.empty() &&
        debuginfo::is_go_program(*modules.front().module))
        term = constant_term({Pointer{}});
    if (!term) term = look_up(name, debuginfo::Reach::mapped_files, misses);
    if (!term && is_plain_word(name) && name.path.front() == "errno") term = musl_errno();
    if (term) return std::move(*term);
    if (name.is_in_kernel()) return kernel_variable(name);
    if (const auto scoped = scoped_by_module(*space_, name);
        scoped && (is_spec_ || !scoped->path.empty()) && !misses.in_function) {
        // A bare name of a module is worth something only with an offset.
        if (!scoped->path.empty() || text_.find('+') != std::string::npos) return bind_name(*scoped);
    }
    if (auto variable = described_variable(name)) return std::move(*variable);
    // A condition more likely names an enumerator than a library's private variable, and a SPEC the reverse.
    if (!is_spec_) term = named_constant(name);
    if (!term && (!scope_.pending || !name.module.empty()))
        term = look_up(name, debuginfo::Reach::debug_files, misses);
    if (!term && name.path.size() > 1 && !misses.in_function) term = local_of_inlined(name, misses);
    if (!term && is_spec_) term = named_constant(name);
    if (term) return std::move(*term);
    if (auto entry = scope_.every_entry ? entry_of_each_call(name, {}) : std::nullopt)
        return std::move(*entry);
    if (misses.in_function) throw Error(*misses.in_function);
    if (wants_code_ && !wants_types_) functions_named(*space_, name);
    if (scope_.at_hit)
        for (const auto& [word, field] : hit_fields) misses.nearest.consider(word);
    if (wants_types_ && !modules.empty()) consider_enumerators(*modules.front().module, misses.nearest);
    refuse_unknown(*space_, name, std::move(misses.nearest));
}

}  // namespace trapline::expr
