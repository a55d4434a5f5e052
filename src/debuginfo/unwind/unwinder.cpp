#include "debuginfo/unwind/unwinder.hpp"

#include <cstring>
#include <deque>
#include <utility>

#include "arch/registers.hpp"
#include "base/hash_index.hpp"
#include "debuginfo/elf/elf_file.hpp"
#include "debuginfo/modules/module.hpp"
#include "debuginfo/unwind/frame_pointer.hpp"
#include "debuginfo/unwind/frame_rule.hpp"
#include "debuginfo/unwind/inferred_rule.hpp"

namespace trapline::debuginfo {
namespace {

constexpr std::size_t deepest_stack = 4096;

/// How to unwind a frame that is at one address.
struct UnwindCacheEntry {
    enum class Kind : std::uint8_t {
        plain,      ///< `plain` leads to the caller.
        last,       ///< The outermost frame; `plain` gives its CFA.
        general,    ///< `rule` must be evaluated.
        no_table,   ///< Code for which no rule was found or inferred.
        entry,      ///< Code without a table, in which the process or a thread starts.
        fibre_end,  ///< Where a fibre's function returns to.
        no_return,  ///< No call returns here.
    };

    std::uint64_t key = 0;
    std::uint64_t layout = 0;  ///< `AddressSpace::layout`; 0 for a free slot of the cache.
    const FrameRule* rule = nullptr;
    PlainRule plain;
    Kind kind = Kind::no_table;
};

/// A hash table with no pointers to chase: a repeated walk does little but look in it.
class UnwindCache {
public:
    static std::uint64_t key_of(Address pc, bool returns_here) noexcept {
        return pc << 1 | (returns_here ? 1 : 0);
    }

    /// The entry for the key, or the free one where it belongs.
    UnwindCacheEntry& place(std::uint64_t key, std::uint64_t layout) noexcept {
        for (auto index = (key * golden_ratio >> 40) + layout;; ++index) {
            UnwindCacheEntry& entry = entries_[index & mask_];
            if ((entry.key == key && entry.layout == layout) || entry.layout == 0) return entry;
        }
    }

    void insert(const UnwindCacheEntry& entry) {
        if (++count_ * 4 > entries_.size()) {
            mask_ = mask_ * 2 + 1;
            for (const UnwindCacheEntry& old :
                 std::exchange(entries_, std::vector<UnwindCacheEntry>(mask_ + 1)))
                if (old.layout != 0) place(old.key, old.layout) = old;
        }
        place(entry.key, entry.layout) = entry;
    }

    std::size_t size() const noexcept { return count_; }

private:
    std::size_t mask_ = 255;
    std::vector<UnwindCacheEntry> entries_ = std::vector<UnwindCacheEntry>(mask_ + 1);
    std::size_t count_ = 0;
};

/// As `word_at`, but leaves `word` alone if the copy lacks it. gcc passes a `std::optional` through memory in
/// a way that stalls the processor, which would double the time of a walk.
template <std::size_t WordSize>
inline bool read_saved(const StackCopy& stack, Address address, Address& word) {
    const std::uint64_t offset = address - stack.address;
    if (offset < stack.bytes.size() && stack.bytes.size() - offset >= WordSize) [[likely]] {
        std::conditional_t<WordSize == 8, std::uint64_t, std::uint32_t> saved = 0;
        std::memcpy(&saved, stack.bytes.data() + offset, WordSize);
        word = saved;
        return true;
    }
    const auto beyond = word_at(stack, address, arch::abi_with_word_size(WordSize));
    if (beyond) word = *beyond;
    return beyond.has_value();
}

/// The dynamic linker's entry code has no rule, nor has that of some C libraries.
bool is_entry_code(const LoadedModule& loaded, Address pc) {
    constexpr std::uint64_t entry_code_size = 96;
    const ElfFile& file = loaded.module->file();
    const bool is_run =
        file.header().e_type == ET_EXEC || file.dynamic_slot(DT_DEBUG) || is_dynamic_linker(*loaded.module);
    // In a 32-bit program a helper without a rule, which any function may call, follows entry code that has
    // one.
    if (arch::has_pc_thunks(file.abi()) && FrameRule::at(*loaded.module, file.header().e_entry)) return false;
    const Address address = pc - loaded.bias;
    if (!is_run || address - file.header().e_entry >= entry_code_size) return false;
    // musl's is so short that other functions begin within that size.
    const auto function = loaded.module->function_at(address);
    return !function || function->begin <= file.header().e_entry;
}

/// A new fibre or goroutine is given a return address at the very start of the function that ends it.
bool ends_fibre(AddressSpace& space, Address pc) {
    const auto function = space.function_at(pc);
    return function && pc - function->begin <= arch::instruction_alignment;
}

std::optional<FrameRule> rule_for(AddressSpace& space, const LoadedModule& loaded, const RawFrame& raw,
                                  bool follows_no_call) {
    if (const auto offset = arch::interrupted_registers(space, raw.pc))
        return FrameRule::for_signal_return(*offset);
    const Address pc = raw.pc - loaded.bias;
    // The rule of the code that a handler returns to usually begins a byte early. In the 32-bit vDSO of
    // recent kernels it does not.
    if (auto rule = follows_no_call ? FrameRule::at(*loaded.module, pc) : std::nullopt;
        rule && rule->is_signal_frame())
        return rule;
    return FrameRule::at(*loaded.module, raw.lookup_pc() - loaded.bias);
}

}  // namespace

struct Unwinder::State {
    UnwindCache cache;
    std::deque<FrameRule> rules;

    UnwindCacheEntry examine(AddressSpace& space, const LoadedModule& loaded, const RawFrame& raw) {
        using Kind = UnwindCacheEntry::Kind;
        UnwindCacheEntry result{UnwindCache::key_of(raw.pc, raw.returns_here), space.layout()};
        const bool follows_no_call = raw.returns_here && !call_returning_to(space, raw.pc);
        auto rule = rule_for(space, loaded, raw, follows_no_call);
        const bool is_entry =
            !rule && (is_entry_code(loaded, raw.pc) || is_musl_start_code(space, loaded, raw));
        if (!rule && !is_entry) rule = infer_rule(space, loaded, raw);
        if (follows_no_call && !(rule && rule->is_signal_frame()) && loaded.module->intact()) {
            result.kind = ends_fibre(space, raw.pc) ? Kind::fibre_end : Kind::no_return;
        } else if (!rule) {
            result.kind = is_entry ? Kind::entry : Kind::no_table;
        } else {
            const auto plain = rule->plain();
            result.kind = !plain ? Kind::general : rule->is_outermost() ? Kind::last : Kind::plain;
            result.plain = plain.value_or(PlainRule());
            result.rule = &rules.emplace_back(std::move(*rule));
        }
        return result;
    }

    UnwindCacheEntry look_up(AddressSpace& space, const RawFrame& raw) {
        const auto& known = cache.place(UnwindCache::key_of(raw.pc, raw.returns_here), space.layout());
        if (known.layout != 0 && !arch::is_kernel_address(raw.pc)) return known;
        const Address inside = raw.lookup_pc();
        const auto loaded = space.module_at(inside);
        if (!loaded || space.is_volatile(inside)) {
            const bool possible = !raw.returns_here || space.other_code_at(inside) != nullptr;
            return {.kind = possible ? UnwindCacheEntry::Kind::no_table : UnwindCacheEntry::Kind::no_return};
        }
        const UnwindCacheEntry found = examine(space, *loaded, raw);
        cache.insert(found);
        return found;
    }

    /// Follows the stack and frame pointers alone. False at the first frame that needs more, or is new.
    /// `on_use` is given where each value comes from that the walk depends on, 0 for the frame pointer's
    /// register, and that value.
    template <std::size_t WordSize>
    bool unwind_plain_frames(std::uint64_t layout, const arch::Registers& registers, StackCopy stack,
                             RawStack& result, const auto& on_use) {
        constexpr arch::Abi abi = arch::abi_with_word_size(WordSize);
        Address pc = registers.ip();
        Address sp = registers.sp();
        Address fp = registers.general[arch::Registers::frame_pointer_number];
        Address source_of_fp = 0;
        for (bool returns_here = false; !arch::is_kernel_address(pc); returns_here = true) {
            const UnwindCacheEntry& at = cache.place(UnwindCache::key_of(pc, returns_here), layout);
            if (at.kind > UnwindCacheEntry::Kind::last) return false;
            if (at.plain.from_frame_pointer) on_use(source_of_fp, fp);
            const Address cfa = (at.plain.from_frame_pointer ? fp : sp) + at.plain.cfa_offset;
            RawFrame& raw = result.frames.emplace_back();
            raw.pc = pc;
            raw.returns_here = returns_here;
            raw.cfa = cfa;
            result.truncated = at.kind != UnwindCacheEntry::Kind::last;
            if (arch::has_miscounted_pushes(abi) && result.truncated && cfa <= sp) return false;
            // Only the innermost frame can have left its return address in a register, and need no stack.
            const bool is_in_register = arch::call_stack_size == 0 && at.plain.saved_return_address == 0;
            Address return_address = registers.general[arch::Registers::return_address_number];
            const bool has_return_address =
                is_in_register ||
                read_saved<WordSize>(stack, cfa + at.plain.saved_return_address, return_address);
            if (!result.truncated || (is_in_register ? returns_here : cfa <= sp) ||
                result.frames.size() == deepest_stack)
                return true;
            if (!has_return_address)
                return arch::call_stack_size != 0 || cfa + at.plain.saved_return_address >= sp;
            const Address saved_fp = cfa + at.plain.saved_frame_pointer;
            if (saved_fp != cfa && !read_saved<WordSize>(stack, saved_fp, fp) && saved_fp >= sp) return false;
            if (saved_fp != cfa && saved_fp >= stack.address) source_of_fp = saved_fp;
            on_use(cfa + at.plain.saved_return_address, return_address);
            pc = arch::without_signature(return_address);
            sp = cfa;
        }
        return false;
    }

    /// In parts of glibc's 32-bit memcpy, which has pushed ebx, the table has lost count. It has the return
    /// address below the stack pointer, or in ebx's place, though it is in the word after that.
    std::optional<FrameRegisters> past_miscounted_push(AddressSpace& space, const FrameRegisters& frame,
                                                       StackCopy stack, RawFrame& raw,
                                                       FrameRegisters caller) {
        const arch::Abi abi = arch::abi_of(frame.registers);
        const std::size_t word = arch::word_size(abi);
        const Address sp = frame.registers.sp();
        const auto is_return_address = [&](Address pc) {
            return look_up(space, {pc, true}).kind != UnwindCacheEntry::Kind::no_return;
        };
        if (raw.cfa > sp + word || (raw.cfa > sp && is_return_address(caller.registers.ip()))) return caller;
        const Address next = word_at(stack, sp + word, abi).value_or(0);
        if (space.is_volatile(next) || !is_return_address(next)) return {};
        raw.cfa = sp + 2 * word;
        caller.registers = frame.registers;
        caller.registers.set_ip(next);
        caller.registers.set_sp(raw.cfa);
        caller.known = arch::register_bit(arch::Registers::instruction_pointer_number) |
                       arch::register_bit(arch::Registers::stack_pointer_number) |
                       arch::register_bit(arch::Registers::frame_pointer_number);
        return caller;
    }

    void unwind_any_frames(AddressSpace& space, FrameRegisters frame, StackCopy stack, RawStack& result,
                           bool with_registers) {
        // Entries for modules that have been unloaded would otherwise pile up.
        constexpr std::size_t most_cached = 1 << 15;
        if (cache.size() > most_cached) *this = {};
        const arch::Registers registers = frame.registers;
        constexpr int frame_pointer = arch::Registers::frame_pointer_number;
        const bool began_without_frame_pointer = !frame.knows(frame_pointer);
        result.frames.clear();
        result.registers.clear();
        result.truncated = true;
        for (bool returns_here = false; result.frames.size() < deepest_stack;) {
            const UnwindCacheEntry at = look_up(space, {frame.registers.ip(), returns_here});
            if (at.kind == UnwindCacheEntry::Kind::no_return) return;
            const bool is_signal_frame = at.rule != nullptr && at.rule->is_signal_frame();
            // No call precedes the code that a handler or a fibre returns to.
            const bool after_call =
                returns_here && !is_signal_frame && at.kind != UnwindCacheEntry::Kind::fibre_end;
            RawFrame& raw = result.frames.emplace_back(RawFrame{frame.registers.ip(), after_call});
            if (began_without_frame_pointer && !frame.knows(frame_pointer) && at.plain.from_frame_pointer)
                recover_frame_pointer(space, raw, at.plain, frame);
            if (with_registers) result.registers.push_back(frame);

            std::optional<FrameRegisters> caller;
            if (at.rule != nullptr) {
                raw.cfa = at.rule->cfa(frame, stack).value_or(0);
                if (raw.cfa != 0) caller = at.rule->caller(frame, stack, raw.cfa);
                if (caller && !returns_here && at.kind == UnwindCacheEntry::Kind::plain &&
                    !at.plain.from_frame_pointer && arch::has_miscounted_pushes(arch::abi_of(registers)))
                    caller = past_miscounted_push(space, frame, stack, raw, *caller);
            } else if (at.kind == UnwindCacheEntry::Kind::no_table) {
                caller = caller_without_table(space, raw, frame, stack);
                if (caller && caller->knows(arch::Registers::stack_pointer_number))
                    raw.cfa = caller->registers.sp();
            }
            result.truncated =
                at.rule != nullptr ? !at.rule->is_outermost() : at.kind == UnwindCacheEntry::Kind::no_table;
            if (!result.truncated || !caller || !caller->knows(arch::Registers::instruction_pointer_number))
                return;
            // Only a signal leads to another stack. The innermost frame may have popped its return address.
            if (!is_signal_frame && caller->registers.sp() < frame.registers.sp() + (returns_here ? 1 : 0))
                return;
            frame = *caller;
            returns_here = !is_signal_frame;
        }
    }
};

Unwinder::Unwinder() : state_(std::make_unique<State>()) {}

Unwinder::~Unwinder() = default;

void Unwinder::unwind(AddressSpace& space, const arch::Registers& registers, StackCopy stack,
                      RawStack& result, bool with_registers) {
    result.frames.clear();
    result.registers.clear();
    const auto unheeded = [](Address /*source*/, Address /*value*/) {};
    if (!with_registers &&
        (arch::word_size(arch::abi_of(registers)) == 8
             ? state_->unwind_plain_frames<8>(space.layout(), registers, stack, result, unheeded)
             : state_->unwind_plain_frames<4>(space.layout(), registers, stack, result, unheeded)))
        return;
    state_->unwind_any_frames(space, {registers, FrameRegisters::all}, stack, result, with_registers);
}

std::optional<WalkInputs> Unwinder::inputs_of(AddressSpace& space, const arch::Registers& registers,
                                              StackCopy stack) {
    WalkInputs inputs{
        registers.ip(), registers.sp(), {}, {stack.address, stack.address + stack.bytes.size()}};
    bool is_in_copy = true;
    const auto on_use = [&](Address source, Address value) {
        if (source == 0) {
            inputs.frame_pointer = value;
            return;
        }
        is_in_copy &= inputs.copy.contains(Range{source, source + sizeof value});
        inputs.words.emplace_back(source - stack.address, value);
    };
    RawStack walk;
    if (arch::is_32_bit(arch::abi_of(registers)) ||
        !state_->unwind_plain_frames<8>(space.layout(), registers, stack, walk, on_use) || !is_in_copy)
        return {};
    return inputs;
}

bool WalkInputs::are_same(const arch::Registers& registers, StackCopy stack) const noexcept {
    const auto holds = [&](const auto& word) {
        return std::memcmp(&stack.bytes[word.first], &word.second, sizeof word.second) == 0;
    };
    const Address fp = registers.general[arch::Registers::frame_pointer_number];
    return registers.ip() == ip && registers.sp() == sp && frame_pointer.value_or(fp) == fp &&
           Range{stack.address, stack.address + stack.bytes.size()} == copy &&
           std::ranges::all_of(words, holds);
}

void Unwinder::unwind_from(AddressSpace& space, const FrameRegisters& innermost, StackCopy stack,
                           RawStack& result) {
    state_->unwind_any_frames(space, innermost, stack, result, true);
}

}  // namespace trapline::debuginfo
