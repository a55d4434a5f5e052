#include "expr/address_names.hpp"

#include <cctype>

#include "base/text.hpp"
#include "debuginfo/elf/symbol_table.hpp"
#include "debuginfo/names/demangle.hpp"
#include "debuginfo/variables/global.hpp"
#include "debuginfo/variables/local.hpp"

namespace trapline::expr {
namespace {

/// Does `name` stand in `source` as a word, with a subscript after it?
bool is_subscripted(std::string_view source, const std::string& name) {
    for (std::size_t at = 0; (at = source.find(name + '[', at)) != source.npos; ++at)
        if (at == 0 || !is_name_letter(source[at - 1])) return true;
    return false;
}

}  // namespace

void AddressNames::add_global_pointer(Address address, Address target) {
    const auto global = global_at(address);
    if (!global) return;
    const Place word = part_of(*global, {address, address + sizeof target});
    if (word.type && word.type->is_pointer()) add_pointer(word.path, *word.type, target);
}

std::optional<Place> AddressNames::global_at(Address address) {
    const auto loaded = space_.module_at(address);
    if (!loaded) return {};
    const Address in_file = address - loaded->bias;
    const auto symbols = loaded->module->symbol_table().all();
    for (auto symbol = std::ranges::upper_bound(symbols, in_file, {}, &debuginfo::Symbol::address);
         symbol != symbols.begin();) {
        if ((--symbol)->kind != debuginfo::Symbol::Kind::object || symbol->size == 0) continue;
        if (in_file - symbol->address >= symbol->size) break;
        const debuginfo::Definition definition{*loaded, *symbol, debuginfo::source_path_of(symbol->name)};
        debuginfo::NamePath path = definition.path;
        std::erase(path, "");
        return Place{
            {definition.address(), definition.address() + symbol->size},
            path.empty() ? debuginfo::demangle(symbol->name) : join(path, "::"),
            path.empty() ? nullptr : types_.completed(type_of_global(space_, types_, definition, false))};
    }
    return {};
}

void AddressNames::add_frame(const debuginfo::RawStack& walk, std::size_t frame, Memory& memory) {
    const debuginfo::RawFrame& step = walk.frames[frame];
    const auto loaded = space_.module_at(step.pc);
    if (!loaded) return;
    const auto scopes = loaded->module->scopes_at(step.lookup_pc() - loaded->bias);
    for (const Dwarf_Die& scope : scopes) {
        for (const Dwarf_Die& variable : debuginfo::entry_children(scope)) {
            const int tag = debuginfo::entry_tag(variable);
            const std::string name(debuginfo::entry_name(variable));
            if ((tag != DW_TAG_variable && tag != DW_TAG_formal_parameter) || name.empty() ||
                name.starts_with("__"))
                continue;
            const debuginfo::Local local(*loaded, scopes.back(), variable);
            if (!local.exists()) continue;
            const debuginfo::TypePtr type = types_.type_of(*loaded->module, variable);
            const debuginfo::Storage storage = local.locate(walk, frame, memory);
            add_variable(name, type, storage, memory);
            if (!storage.address) continue;
            const Range range{*storage.address, *storage.address + type->size};
            if (local.is_parameter()) parameters_.push_back(range);
            // A location that moves may be only a place where the value has been put for now.
            if (local.slot()) locals_.push_back({range, name, type});
        }
    }
}

void AddressNames::add_variable(const std::string& name, const debuginfo::TypePtr& type,
                                const debuginfo::Storage& storage, Memory& memory) {
    if (storage.address) objects_.push_back({{*storage.address, *storage.address + type->size}, name, type});
    Address target = 0;
    if (type->is_pointer() && storage.read(memory, std::as_writable_bytes(std::span(&target, 1))))
        add_pointer(name, *type, target);
}

void AddressNames::add_pointer(const std::string& name, const debuginfo::Type& type, Address target) {
    const debuginfo::TypePtr pointee = types_.pointee(type);
    const bool is_reference = type.kind == debuginfo::Type::Kind::reference;
    objects_.push_back({{target, target + pointee->size}, is_reference ? name : '*' + name, pointee});
    // Any pointer could be given a subscript that leads anywhere. It means something only if the source does
    // so.
    if (pointee->size != 0 && is_subscripted(source_, name)) pointers_.push_back({name, target, pointee});
}

std::optional<Place> AddressNames::element_at(Range range) const {
    const Pointer* nearest = nullptr;
    for (const Pointer& lead : pointers_)
        if (lead.target <= range.begin && (nearest == nullptr || lead.target > nearest->target))
            nearest = &lead;
    // Further off lies another mapping, such as a stack.
    constexpr std::uint64_t furthest = std::uint64_t{1} << 30;
    if (nearest == nullptr || range.begin - nearest->target > furthest) return {};
    const std::uint64_t size = nearest->type->size;
    const std::uint64_t count = (range.end - 1 - nearest->target) / size + 2;
    return Place{{nearest->target, nearest->target + count * size},
                 nearest->name,
                 debuginfo::array_of(nearest->type, count)};
}

std::optional<Place> AddressNames::variable_at(Address address) {
    const auto local =
        std::ranges::find_if(locals_, [&](const Place& each) { return each.range.contains(address); });
    return local != locals_.end() ? *local : global_at(address);
}

bool AddressNames::is_parameter(Address address) const {
    return std::ranges::any_of(parameters_, [&](Range each) { return each.contains(address); });
}

std::optional<Place> AddressNames::object_at(Range range) {
    std::optional<Place> whole = global_at(range.begin);
    if (!whole) {
        // The largest object says most. Among equals, the outermost frame's name is the programmer's own.
        for (const Place& object : objects_)
            if (object.range.contains(range) && (!whole || object.range.size() >= whole->range.size()))
                whole = object;
        if (auto element = element_at(range);
            element && (!whole || whole->range.size() <= element->type->element->size))
            whole = std::move(element);
    }
    return whole;
}

std::optional<Place> AddressNames::at(Range range) {
    const std::optional<Place> whole = object_at(range);
    return whole ? std::optional(part_of(*whole, range)) : std::nullopt;
}

}  // namespace trapline::expr
