#include "hunt/code_reader.hpp"

#include <elf.h>

#include <set>

#include "control/symbols.hpp"
#include "hunt/exemptions.hpp"

namespace trapline::hunt {
namespace {

using Instructions = std::vector<arch::InstructionOutline>;

constexpr std::size_t longest_function = 64 << 10;

constexpr std::array memory_functions{
    MemoryFunction{"memcpy", Access::write, Access::read, true},
    MemoryFunction{"memmove", Access::write, Access::read, true},
    MemoryFunction{"mempcpy", Access::write, Access::read, true},
    MemoryFunction{"memset", Access::write, {}, true},
    MemoryFunction{"strncpy", Access::write, {}, true},
    MemoryFunction{"strcpy", Access::write, Access::read},
    MemoryFunction{"stpcpy", Access::write, Access::read},
    MemoryFunction{"strcat", Access::read, Access::read},
    MemoryFunction{"sprintf", Access::write},
    MemoryFunction{"strcmp", Access::read, Access::read},
    MemoryFunction{"strlen", Access::read},
};

/// Also knows them by the names that _FORTIFY_SOURCE gives them.
const MemoryFunction* memory_function(std::string_view name) {
    if (name.starts_with("__") && name.ends_with("_chk")) name = name.substr(2, name.size() - 6);
    const auto* found = std::ranges::find(memory_functions, name, &MemoryFunction::name);
    return found != memory_functions.end() ? found : nullptr;
}

/// The symbol of each relocation, by the address that it changes.
std::map<Address, std::string_view> imports_of(const debuginfo::ElfFile& file) {
    const auto table = [&](std::int64_t tag) {
        const auto address = file.dynamic_value(tag);
        return address ? file.loaded_at(*address) : debuginfo::Bytes();
    };
    const debuginfo::Bytes symbols = table(DT_SYMTAB);
    const debuginfo::Bytes names = table(DT_STRTAB);
    std::map<Address, std::string_view> imports;
    for (const auto& [tag, size] : {std::pair(DT_JMPREL, DT_PLTRELSZ), {DT_RELA, DT_RELASZ}}) {
        const debuginfo::Bytes entries =
            debuginfo::slice(table(tag), 0, file.dynamic_value(size).value_or(0));
        for (std::size_t at = 0; const auto entry = debuginfo::object_at<Elf64_Rela>(entries, at);
             at += sizeof(Elf64_Rela)) {
            const std::uint64_t index = ELF64_R_SYM(entry->r_info);
            const auto symbol = debuginfo::object_at<Elf64_Sym>(symbols, index * sizeof(Elf64_Sym));
            if (index != 0 && symbol) imports[entry->r_offset] = debuginfo::text_at(names, symbol->st_name);
        }
    }
    return imports;
}

/// The pointer through which a call or jump goes, by itself or by way of a stub.
std::optional<Address> slot_of(debuginfo::AddressSpace& space, const arch::Transfer& transfer) {
    if (!transfer.target) return transfer.slot;
    std::array<std::byte, 16> stub{};
    space.read_some(*transfer.target, stub);
    const arch::Outline outline = arch::outline(stub, *transfer.target, arch::Abi::native);
    return outline.transfers.empty() || outline.transfers.front().call ? std::nullopt
                                                                       : outline.transfers.front().slot;
}

/// For an operand that is no simple sum. The decoder is slow, since it prepares to explain traps too.
bool is_thread_local(arch::Decoder& decoder, Address instruction) {
    constexpr Address most_thread_locals = 1 << 24;
    arch::Registers registers{.thread_pointer = Address{1} << 45};
    registers.set_ip(instruction);
    arch::Preview preview;
    const Range thread_locals{registers.thread_pointer - most_thread_locals,
                              registers.thread_pointer + most_thread_locals};
    return decoder.preview(registers, {}, preview) && preview.operand_count != 0 &&
           thread_locals.overlaps(preview.operands[0].range);
}

/// A local may be shared too, but the other thread then gets at it through a pointer, and is held there.
bool is_local_or_constant(debuginfo::AddressSpace& space, const arch::InstructionOutline::Sum& sum,
                          bool has_frame_pointer) {
    if (!sum.base) return is_constant(space, sum.offset);
    return sum.base == arch::Registers::stack_pointer_number ||
           (has_frame_pointer && sum.base == arch::Registers::frame_pointer_number);
}

/// Drops the instructions that no path from the entry leads to. Returns false if a jump lands inside one.
bool keep_reachable(Instructions& instructions, Range function) {
    std::set<Address> targets;
    for (const arch::InstructionOutline& each : instructions)
        if (each.jumps_to && function.contains(*each.jumps_to)) targets.insert(*each.jumps_to);
    const bool has_jump_table =
        std::ranges::any_of(instructions, &arch::InstructionOutline::jumps_indirectly);
    Instructions reachable;
    bool is_reached = true;
    for (const arch::InstructionOutline& each : instructions) {
        is_reached = targets.erase(each.bytes.begin) != 0 || is_reached || has_jump_table;
        if (is_reached) reachable.push_back(each);
        is_reached = is_reached && each.falls_through;
    }
    instructions = std::move(reachable);
    return targets.empty();
}

/// The first instruction that stores, if it comes soon and nothing before it can go elsewhere.
Address next_store_in(std::span<const arch::InstructionOutline> ahead) {
    constexpr std::size_t most_steps = 12;
    for (const arch::InstructionOutline& each : ahead.first(std::min(ahead.size(), most_steps))) {
        if (each.calls || each.jumps_to || each.jumps_indirectly || !each.falls_through ||
            each.saves_register)
            break;
        if (each.access && writes(*each.access)) return each.bytes.begin;
    }
    return 0;
}

}  // namespace

bool is_constant(debuginfo::AddressSpace& space, Address address) {
    const auto loaded = space.module_at(address);
    return loaded && std::ranges::any_of(loaded->module->file().segments(), [&](const Elf64_Phdr& segment) {
               const bool is_read_only = segment.p_type == PT_GNU_RELRO ||
                                         (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) == 0);
               return is_read_only && address - loaded->bias - segment.p_vaddr < segment.p_memsz;
           });
}

CodeReader::Import* CodeReader::import_at(debuginfo::AddressSpace& space, Address slot) {
    const auto loaded = space.module_at(slot);
    if (!loaded || !loaded->module->intact()) return nullptr;
    const auto [imports, is_new] = imports_.try_emplace(loaded->module);
    if (is_new)
        for (const auto& [address, name] : imports_of(loaded->module->file()))
            imports->second[address].name = name;
    const auto found = imports->second.find(slot - loaded->bias);
    return found != imports->second.end() ? &found->second : nullptr;
}

/// The pointer itself may not have been set yet.
std::optional<Address> CodeReader::definition_of(debuginfo::AddressSpace& space, Import& import) {
    const std::vector<debuginfo::LoadedModule> modules = space.modules();
    const bool is_new = !std::exchange(import.is_looked_up, true);
    // The program comes first, and seldom defines what is imported. Its table can be very large.
    for (const debuginfo::LoadedModule& loaded :
         std::span(modules).subspan(std::min<std::size_t>(modules.size(), 1))) {
        const auto* symbol = is_new && !is_runtime(*loaded.module)
                                 ? control::defined_symbol(*loaded.module, import.name, false)
                                 : nullptr;
        if (symbol != nullptr) import = {import.name, true, loaded.module, symbol->address};
        if (loaded.module == import.module) return loaded.bias + import.address;
    }
    return {};
}

void CodeReader::add_transfer(debuginfo::AddressSpace& space, const arch::Transfer& transfer, bool is_certain,
                              FunctionOutline& outline) {
    const auto slot = slot_of(space, transfer);
    if (Import* import = slot ? import_at(space, *slot) : nullptr) {
        if (const MemoryFunction* callee = memory_function(import->name); callee != nullptr && is_certain)
            outline.points.push_back({transfer.instruction.begin, callee});
        else if (const auto definition = definition_of(space, *import))
            outline.callees.push_back(*definition);
    } else if (transfer.target) {
        outline.callees.push_back(*transfer.target);
    } else if (transfer.call) {
        outline.indirect_calls.push_back(transfer.instruction.begin);
    }
}

FunctionOutline CodeReader::read(debuginfo::AddressSpace& space, Range function) {
    std::vector<std::byte> code(std::min(function.size(), longest_function));
    code.resize(space.read_some(function.begin, code));
    Instructions instructions = arch::outline_instructions(code, function.begin, arch::Abi::native);
    if (instructions.empty()) return {};
    const bool fits = instructions.back().bytes.end == function.end;
    FunctionOutline outline{.is_regular = keep_reachable(instructions, function) && fits};

    const arch::Outline jumps = arch::outline(code, function.begin, arch::Abi::native);
    outline.callees = jumps.addresses_taken;
    for (const arch::Transfer& transfer : jumps.transfers) {
        const auto found = std::ranges::lower_bound(instructions, transfer.instruction.begin, {},
                                                    [](const auto& each) { return each.bytes.begin; });
        if (found != instructions.end() && found->bytes == transfer.instruction &&
            !function.contains(transfer.target.value_or(0)))
            add_transfer(space, transfer, transfer.call || !found->falls_through, outline);
    }

    // The program's own decoder would remember every instruction.
    arch::Decoder decoder(space);
    std::set<Address> accesses;
    // Backwards, so that a store is known before the loads that lead to it.
    for (std::size_t index = instructions.size(); index-- > 0;) {
        const arch::InstructionOutline& each = instructions[index];
        if (!each.access || each.calls || each.jumps_indirectly ||
            (each.accessed ? is_local_or_constant(space, *each.accessed, jumps.sets_frame_pointer)
                           : is_thread_local(decoder, each.bytes.begin)))
            continue;
        const Address store =
            writes(*each.access) ? 0 : next_store_in(std::span(instructions).subspan(index));
        outline.points.push_back(
            {.instruction = each.bytes.begin, .next_store = accesses.contains(store) ? store : 0});
        accesses.insert(each.bytes.begin);
    }
    return outline;
}

}  // namespace trapline::hunt
