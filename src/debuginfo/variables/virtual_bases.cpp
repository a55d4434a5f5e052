#include "debuginfo/variables/virtual_bases.hpp"

#include <algorithm>
#include <map>

#include "debuginfo/modules/elf_queries.hpp"
#include "debuginfo/names/demangle.hpp"
#include "debuginfo/variables/location.hpp"

namespace trapline::debuginfo {
namespace {

/// A virtual table at address 0, and after it an object that points into the table.
class TableAndObject final : public Memory {
public:
    TableAndObject(Bytes table, Address address_point)
        : bytes_(table.begin(), table.end()), object_(table.size()) {
        const auto pointer = std::as_bytes(std::span(&address_point, 1));
        bytes_.insert(bytes_.end(), pointer.begin(), pointer.end());
    }

    Address object() const noexcept { return object_; }

    std::size_t read_some(Address address, std::span<std::byte> into) override {
        const Bytes rest = slice(bytes_, address, into.size());
        std::ranges::copy(rest, into.begin());
        return rest.size();
    }

private:
    std::vector<std::byte> bytes_;
    Address object_;
};

/// By name. Null for one that is reached only through a base with a virtual table of its own.
using VirtualBases = std::map<std::string, const Member*>;

void add_virtual_bases(const Type& record, bool shares_table, VirtualBases& found) {
    for (const Member& base : record.members) {
        if (!base.is_base) continue;
        if (base.virtual_location && (shares_table || !found.contains(base.type->own_name)))
            found[base.type->own_name] = shares_table ? &base : nullptr;
        add_virtual_bases(*base.type, shares_table && base.offset == 0 && !base.virtual_location, found);
    }
}

Bytes virtual_table_of(Module& module, const std::string& name) {
    for (const Symbol& symbol : module.symbols())
        if (symbol.name.starts_with("_ZTV") && demangle(symbol.name) == "vtable for " + name)
            return bytes_at(module, {symbol.address, symbol.address + symbol.size});
    return {};
}

}  // namespace

TypePtr with_virtual_bases_placed(Module& module, const TypePtr& type) {
    VirtualBases bases;
    add_virtual_bases(*type, true, bases);
    if (bases.empty() || type->is_incomplete) return type;
    // The table starts with an offset for each virtual base, a zero, and the class's type_info. Where a
    // virtual base shares the table, other offsets come in between, and one of the first words is zero.
    const Bytes table = virtual_table_of(module, type->own_name);
    const std::uint64_t word_size = arch::word_size(module.file().abi());
    const auto is_zero = [&](std::size_t index) {
        return std::ranges::all_of(slice(table, index * word_size, word_size),
                                   [](std::byte each) { return each == std::byte{}; });
    };
    for (std::size_t index = 0; index <= bases.size(); ++index)
        if (is_zero(index) != (index == bases.size())) return type;
    TableAndObject memory(table, (bases.size() + 2) * word_size);
    Type whole = *type;
    for (const auto& [name, base] : bases) {
        const auto address = base != nullptr && base->virtual_location
                                 ? locate_virtual_base(*base->virtual_location, memory.object(), memory)
                                 : std::nullopt;
        if (address && *address - memory.object() < type->size)
            whole.members.push_back({.type = base->type,
                                     .offset = *address - memory.object(),
                                     .size = base->size,
                                     .is_placed_base = true});
    }
    return std::make_shared<const Type>(std::move(whole));
}

}  // namespace trapline::debuginfo
