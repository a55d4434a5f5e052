#include "arch/dataflow.hpp"

#include <algorithm>
#include <string_view>

#include "arch/x86/operands.hpp"
#include "arch/x86/values.hpp"
#include "arch/x86/zydis.hpp"

namespace trapline::arch {
namespace x86 {
namespace {

/// At most `size` bytes of `whole`, from `offset` on.
Location piece_of(Location whole, std::uint64_t offset, std::uint64_t size) noexcept {
    whole.bytes = whole.bytes & range_at(whole.bytes.begin + offset, size);
    return whole;
}

/// Builds the `Operation` of one instruction.
class Dataflow {
public:
    Dataflow(const Decoded& decoded, const Registers& before, VectorState vectors)
        : decoded_(decoded), before_(before), name_(ZydisMnemonicGetString(decoded.info.mnemonic)) {
        operation_.instruction = {decoded.address, decoded.end()};
        operation_.target = target_of(decoded);
        operation_.is_masked = decoded.is_masked();
        if (decoded.info.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
            name_.remove_prefix(name_.starts_with('v') ? 1 : 0);
        locate_memory(vectors);
    }

    arch::Operation build() && {
        set_flow();
        if (operation_.flow == arch::Operation::Flow::syscall)
            operation_.results = {Location::of_register(rax), Location::of_register(rcx),
                                  Location::of_register(r11)};
        else if (!add_stack_copies() && !add_string_copies() && !add_lane_copies() && !add_whole_copies())
            add_computation();
        return std::move(operation_);
    }

private:
    bool is_any(std::initializer_list<std::string_view> names) const {
        return std::ranges::count(names, name_) != 0;
    }

    void locate_memory(VectorState vectors) {
        const Instruction instruction = condense(decoded_);
        operation_.repeats = instruction.repeats;
        for (const MemoryOperand& operand : instruction.operands()) {
            const auto offset = offset_before(instruction, operand, before_);
            if (operand.form == MemoryOperand::Form::hint || !offset) continue;
            whole_operand_ = range_at(segment_base(operand, before_).value_or(0) + *offset, operand.size);
            const auto selected = selected_bytes(instruction, operand, vectors);
            MemoryUse use{.range = extent_of(operand, whole_operand_.begin, selected).range,
                          .scale = std::max<unsigned>(operand.scale, 1),
                          .is_thread_local = operand.segment != MemoryOperand::Segment::flat};
            if (selected == 0U) use.range.end = use.range.begin;
            if (instruction.repeats) use.range = rest_of_string(operand);
            if (operand.base != no_register) use.base = operand.base;
            if (operand.index != no_register) use.index = operand.index;
            if (reads(operand.access) && !operation_.load) operation_.load = use;
            if (writes(operand.access)) operation_.store = use;
        }
    }

    Range rest_of_string(const MemoryOperand& operand) const {
        const bool downwards = (before_.flags & direction_flag) != 0;
        const Address from = downwards ? whole_operand_.end : whole_operand_.begin;
        const Address to = advanced(from, remaining_count(operand, before_), operand.size, downwards);
        return {std::min(from, to), std::max(from, to)};
    }

    std::optional<Location> location_of(const ZydisDecodedOperand& operand) const {
        if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY) {
            const auto& use =
                operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE ? operation_.store : operation_.load;
            return use ? std::optional(Location::of_memory(use->range)) : std::nullopt;
        }
        if (operand.type != ZYDIS_OPERAND_TYPE_REGISTER) return {};
        if (ZydisRegisterGetClass(operand.reg.value) == ZYDIS_REGCLASS_FLAGS) return Location::of_flags();
        const Source source = source_of(operand);
        const Range bytes = range_at(source.offset, operand.size / 8);
        if (source.kind == Source::Kind::general)
            return Location{Location::Kind::general, source.number, bytes};
        if (source.kind == Source::Kind::vector)
            return Location{Location::Kind::vector, source.number, bytes};
        return {};
    }

    /// Operand `n` as it is written. Of a vector register, the whole; of masked memory, the whole too.
    std::optional<Location> whole(std::size_t n) const {
        auto location = location_of(decoded_.written(n));
        if (location && location->kind == Location::Kind::vector)
            location->bytes = {
                0, ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, decoded_.written(n).reg.value) / 8U};
        if (location && location->is_memory()) location->bytes = whole_operand_;
        return location;
    }

    std::size_t written_count() const {
        return decoded_.info.operand_count_visible -
               (decoded_.all_operands[1].encoding == ZYDIS_OPERAND_ENCODING_MASK ? 1 : 0);
    }

    /// A write of 32 bits clears the rest of a general register.
    static Location widened(Location location) noexcept {
        if (location.kind == Location::Kind::general && location.bytes.size() == 4) location.bytes.end = 8;
        return location;
    }

    void set_flow() {
        using To = arch::Operation::Flow;
        constexpr std::array flows{To::next, To::branch, To::jump, To::call, To::ret, To::trap};
        To& flow = operation_.flow = flows[static_cast<std::size_t>(flow_of(decoded_))];
        if (name_ == "syscall") flow = To::syscall;
        if (is_any({"ud0", "ud1", "ud2", "hlt"})) flow = To::trap;
        if (flow == To::ret && operation_.load)
            operation_.operand = Location::of_memory(operation_.load->range);
        if (flow == To::jump || flow == To::call || is_any({"div", "idiv"}))
            operation_.operand = location_of(decoded_.written(0));
    }

    void add_copy(const std::optional<Location>& to, const std::optional<Location>& from) {
        if (!to) return;
        if (from && !from->bytes.empty())
            operation_.copies.push_back({*to, *from});
        else
            operation_.results.push_back(widened(*to));
    }

    bool add_stack_copies() {
        const auto slot = [](const std::optional<MemoryUse>& use) {
            return use ? std::optional(Location::of_memory(use->range)) : std::nullopt;
        };
        operation_.pushes = is_any({"push", "call"});
        operation_.pops = is_any({"pop", "leave", "ret"});
        if (name_ == "push") add_copy(slot(operation_.store), location_of(decoded_.written(0)));
        if (name_ == "call") add_copy(slot(operation_.store), {});
        if (name_ == "pop") add_copy(location_of(decoded_.written(0)), slot(operation_.load));
        if (name_ == "leave") {
            add_copy(Location::of_register(rbp), slot(operation_.load));
            add_copy(Location::of_register(rsp), Location::of_register(rbp));
        }
        return operation_.pushes || operation_.pops;
    }

    /// The pointers that such an instruction advances are not among its results: they stay in their objects.
    bool add_string_copies() {
        if (decoded_.info.meta.category != ZYDIS_CATEGORY_STRINGOP || !operation_.store) return false;
        add_copy(Location::of_memory(operation_.store->range),
                 operation_.load ? Location::of_memory(operation_.load->range)
                                 : piece_of(Location::of_register(rax), 0, whole_operand_.size()));
        return true;
    }

    /// The instructions with which compilers put two pointers or numbers into one vector, and take them out.
    bool add_lane_copies() {
        const std::size_t count = written_count();
        if (count < 2) return false;
        const bool has_selector = decoded_.written(count - 1).type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
        const std::uint64_t selector = has_selector ? decoded_.written(count - 1).imm.value.u : 0;
        const std::size_t last = count - (has_selector ? 2 : 1);
        const auto to = whole(0);
        const auto from = whole(last);
        if (!to || !from || last == 0) return false;
        const auto add_lane = [&](std::uint64_t to_offset, std::uint64_t from_offset, std::uint64_t size) {
            add_copy(piece_of(*to, to_offset, size), piece_of(*from, from_offset, size));
        };
        if (is_any({"punpcklqdq", "movlhps", "unpcklpd"}) ||
            (is_any({"movhps", "movhpd"}) && !to->is_memory()))
            add_lane(8, 0, 8);
        else if (is_any({"movhlps", "movhps", "movhpd"}))
            add_lane(0, 8, 8);
        else if (is_any({"movlps", "movlpd"}))
            add_lane(0, 0, 8);
        else if (name_ == "punpckldq")
            add_lane(4, 0, 4);
        else if (const std::uint64_t size = name_.ends_with('q') ? 8 : 4; is_any({"pinsrq", "pinsrd"}))
            add_lane(selector % (16 / size) * size, 0, size);
        else if (is_any({"pextrq", "pextrd"}))
            add_lane(0, selector % (16 / size) * size, size);
        else if (is_any({"inserti128", "insertf128"}))
            add_lane(selector % 2 * 16, 0, 16);
        else if (is_any({"extracti128", "extractf128"}))
            add_lane(0, selector % 2 * 16, 16);
        else if (name_ == "pshufd" && to->bytes.size() == 16)
            for (std::uint64_t lane = 0; lane < 4; ++lane)
                add_lane(lane * 4, (selector >> lane * 2) % 4 * 4, 4);
        else
            return false;
        // With three operands the other lanes come from the second. The first copy that fits counts.
        if (last == 2) add_copy(to, whole(1));
        return true;
    }

    bool add_whole_copies() {
        if (name_ == "xchg") {
            add_copy(whole(0), whole(1));
            add_copy(whole(1), whole(0));
            return true;
        }
        const bool repeats_source = name_.find("broadcast") != name_.npos || name_ == "movddup";
        operation_.is_conditional = name_.starts_with("cmov");
        const bool moves =
            is_any({"mov", "movzx", "movsx", "movsxd", "movd", "movq", "movss", "movsd", "lddqu"}) ||
            name_.starts_with("movdq") || name_.starts_with("movap") || name_.starts_with("movup") ||
            name_.starts_with("movnt");
        if (!moves && !repeats_source && !operation_.is_conditional) return false;
        auto to = location_of(decoded_.written(0));
        auto from = location_of(decoded_.written(written_count() - 1));
        if (!to) return true;
        if (from && !repeats_source) {
            // A mask picks the same bytes on both sides.
            const Location& selected = to->is_memory() ? *to : *from;
            const std::uint64_t skipped =
                selected.is_memory() ? selected.bytes.begin - whole_operand_.begin : 0;
            const std::uint64_t size = std::min(to->bytes.size(), from->bytes.size());
            add_copy(piece_of(*to, to->is_memory() ? 0 : skipped, size),
                     piece_of(*from, from->is_memory() ? 0 : skipped, size));
            // The bytes by which it extends the value.
            if (!to->is_memory()) operation_.results.push_back(widened(*to));
            operation_.sources.push_back(*from);
        } else {
            add_copy(to, name_ == "movddup" && from ? piece_of(*from, 0, 8) : from);
        }
        return true;
    }

    void add_address_parts(const ZydisDecodedOperand& operand) {
        MemoryUse& use =
            operation_.address.emplace(MemoryUse{.scale = std::max<unsigned>(operand.mem.scale, 1)});
        if (const int base = number_of(operand.mem.base); base != no_register) {
            use.base = base;
            operation_.sources.push_back(Location::of_register(base));
        }
        if (const int index = number_of(operand.mem.index); index != no_register) {
            use.index = index;
            (use.scale > 1 ? operation_.offsets : operation_.sources).push_back(Location::of_register(index));
        }
    }

    void add_computation() {
        if (decoded_.info.meta.category == ZYDIS_CATEGORY_WIDENOP || name_ == "nop" || name_ == "zeroupper")
            return;
        const bool aligns = is_any({"and", "or"}) && decoded_.written(1).type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
        operation_.adds =
            decoded_.info.operand_width == 64 && (aligns || is_any({"add", "sub", "inc", "dec", "lea"}));
        for (const ZydisDecodedOperand& operand : decoded_.operands()) {
            if (operand.type == ZYDIS_OPERAND_TYPE_MEMORY && operand.mem.type == ZYDIS_MEMOP_TYPE_AGEN)
                add_address_parts(operand);
            const auto location = location_of(operand);
            if (!location) continue;
            if (operand.actions & ZYDIS_OPERAND_ACTION_MASK_WRITE)
                operation_.results.push_back(widened(*location));
            if ((operand.actions & ZYDIS_OPERAND_ACTION_MASK_READ) == 0) continue;
            const bool is_subtracted = operation_.adds && name_ == "sub" && &operand == &decoded_.written(1);
            (is_subtracted ? operation_.offsets : operation_.sources).push_back(*location);
        }
        const std::size_t count = written_count();
        const bool cancels = name_.find("xor") != name_.npos || name_ == "sub" || name_.starts_with("pcmpeq");
        if (cancels && count >= 2 && whole(count - 1) == whole(count - 2)) {
            operation_.sources.clear();
            operation_.offsets.clear();
            operation_.adds = false;
        }
    }

    const Decoded& decoded_;
    const Registers& before_;
    std::string_view name_;  ///< The mnemonic, without the v of a vector instruction.
    Range whole_operand_;    ///< The last operand in memory, whatever the mask.
    arch::Operation operation_;
};

}  // namespace
}  // namespace x86

bool knows_dataflow(Abi abi) noexcept {
    return abi == Abi::native;
}

std::optional<Operation> operation_of(std::span<const std::byte> code, const Registers& before,
                                      VectorState vectors) {
    const auto decoded = x86::decode(before.ip(), code);
    return decoded ? std::optional(x86::Dataflow(*decoded, before, vectors).build()) : std::nullopt;
}

Range canary_of(const Registers& registers) noexcept {
    constexpr std::uint64_t offset = 0x28;
    return x86::range_at(registers.thread_pointer + offset, 8);
}

}  // namespace trapline::arch
