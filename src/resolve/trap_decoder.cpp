#include "resolve/trap_decoder.hpp"

namespace trapline::resolve {
namespace {

/// Lockdown can withhold the kernel's registers.
bool is_decodable(const capture::MemoryAccess& record) {
    return !record.kernel || record.kernel->registers;
}

}  // namespace

/// For a trap that came before its access, sets `effect_` to all that the instruction is about to touch.
/// Returns false for any other trap, and if that is not known.
bool TrapDecoder::foresee(const ProcessView& process, const capture::MemoryAccess& record,
                          const capture::FiredSlot& fired) {
    if (record.timing != capture::Timing::before || !is_decodable(record)) return false;
    const arch::Registers& registers = record.accessing_registers();
    const arch::Slot anywhere{{0, ~Address{0}}, Access::read_write};
    memory_.show(record, fired, process.memory);
    return registers.ip() != fired.address &&
           decoder_for(process, record).explain(registers, anywhere, memory_, {}, effect_) && effect_.touched;
}

/// Notes a stall if `effect_` is exclusive. Returns whether the stall had been noted before.
bool TrapDecoder::note_stall(std::uint64_t time_ns) {
    if (!effect_.exclusive) return false;
    if (time_ns < stalled_until_ns_) return true;
    stalled_until_ns_ = UINT64_MAX;
    return false;
}

bool TrapDecoder::is_stalled_retry(const ProcessView& process, const capture::Event& event,
                                   const capture::FiredSlot& fired) {
    return foresee(process, std::get<capture::MemoryAccess>(event.what), fired) && note_stall(event.time_ns);
}

std::span<const capture::FiredSlot> TrapDecoder::slots_touched(const ProcessView& process,
                                                               const capture::Event& event,
                                                               const capture::FiredSlot& fired) {
    const auto& record = std::get<capture::MemoryAccess>(event.what);
    if (!foresee(process, record, fired)) return {&fired, 1};
    if (note_stall(event.time_ns)) return {};

    slots_.assign(1, fired);
    process.ranges.for_each_in_registers(event.tid, [&](const std::shared_ptr<WatchedRange>& watched) {
        for (const arch::Slot& slot : watched->slots) {
            const Address address = slot.range.begin;
            if (slot.access == Access::execute || !slot.range.overlaps(*effect_.touched) ||
                std::ranges::count(slots_, address, &capture::FiredSlot::address) != 0)
                continue;
            const bool shares_word = arch::word_around(fired.address).contains(address);
            slots_.push_back({address, {}, shares_word ? fired.previous_word : std::nullopt});
        }
    });
    if (slots_.size() > 1 && is_repetition(event.tid, record.accessing_registers(), fired.address)) return {};
    return slots_;
}

/// Slots that overlap can fire together, and the first of their traps has stood for all.
bool TrapDecoder::is_repetition(Tid thread, const arch::Registers& registers, Address slot) {
    constexpr std::size_t most_threads = 8192;
    if (raised_.size() > most_threads) raised_.clear();
    Raised& raised = raised_[thread];
    const bool repeats = raised.registers == registers && std::ranges::count(raised.slots, slot) == 0;
    if (!repeats) raised.slots.clear();
    raised.registers = registers;
    raised.slots.push_back(slot);
    return repeats;
}

std::optional<DecodedTrap> TrapDecoder::decode(const ProcessView& process, const capture::Event& event,
                                               const capture::FiredSlot& fired) {
    const auto& record = std::get<capture::MemoryAccess>(event.what);
    const arch::Slot slot = find_ranges(process, event, fired.address);
    if (ranges_.empty()) return {};
    memory_.show(record, fired, process.memory);
    const Transition::Evidence evidence{slot, nullptr, fired.word,
                                        record.stopped ? &process.memory : nullptr};
    DecodedTrap trap{{process, event, record, record.stack, memory_}, fired, evidence, ranges_};
    if (!find_instruction(trap)) return {};
    return trap;
}

/// Fills `ranges_`, and returns how the debug register is set: ranges that begin together share one.
arch::Slot TrapDecoder::find_ranges(const ProcessView& process, const capture::Event& event,
                                    Address address) {
    // Pointers are always watched through ptrace, so they share registers only with an engine that stops.
    const bool with_pointers = std::get<capture::MemoryAccess>(event.what).stopped;
    arch::Slot slot{{address, address}};
    ranges_.clear();
    process.ranges.for_each_in_registers(event.tid, [&](const std::shared_ptr<WatchedRange>& watched) {
        const bool is_data = watched->role == WatchedRange::Role::data;
        const auto own =
            std::ranges::find(watched->slots, address, [](auto& each) { return each.range.begin; });
        if (own == watched->slots.end() || !(is_data || with_pointers)) return;
        slot.range.end = std::max(slot.range.end, own->range.end);
        if (own->access != Access::write) slot.access = own->access;
        if (is_data && !watched->outlived) ranges_.push_back(&watched);
    });
    return slot;
}

/// Returns false if the instruction has not touched the slot.
bool TrapDecoder::find_instruction(DecodedTrap& trap) {
    const ProcessView& process = trap.access.process;
    const capture::MemoryAccess& record = trap.access.record;
    const arch::Registers& registers = record.accessing_registers();
    const arch::Slot& slot = trap.evidence.slot;
    arch::Decoder& decoder = decoder_for(process, record);
    Instruction& instruction = trap.access.instruction;

    if (slot.access == Access::execute) {
        effect_.text = decoder.text_at(slot.range.begin);
        instruction = {slot.range.begin, effect_.text.get()};
    } else if (is_decodable(record) && decoder.explain(registers, slot, memory_, record.vectors, effect_)) {
        if (effect_.spurious) return false;
        trap.evidence.effect = &effect_;
        const bool only_stores = (effect_.access == Access::write || effect_.update) && !effect_.repeat;
        instruction = {effect_.instruction, effect_.text.get(), effect_.sp_before_jump, only_stores};
        if (record.timing == capture::Timing::before) memory_.apply(effect_);
    } else if (record.timing == capture::Timing::after) {
        // Of the instructions that jump, only a call writes.
        instruction.precedes_ip =
            slot.access == Access::write &&
            process.space.function_at(registers.ip()).value_or(Range{}).begin != registers.ip();
    } else if (is_decodable(record)) {
        instruction.ip = registers.ip();
    } else if (!record.kernel->chain.empty()) {
        instruction.ip = record.kernel->chain.front();
    }
    return true;
}

arch::Decoder& TrapDecoder::decoder_for(const ProcessView& process, const capture::MemoryAccess& record) {
    if (!record.kernel) return process.decoder;
    kernel_code_.show(record.kernel->code);
    return kernel_decoder_;
}

}  // namespace trapline::resolve
