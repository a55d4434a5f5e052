// What one execution of one instruction did to one range, put together from its traps.
#pragma once

#include <optional>

#include "arch/decoder.hpp"
#include "resolve/known_bytes.hpp"

namespace trapline::resolve {

/// How the new value of the touched bytes is known, from best to worst.
enum class Trust {
    certain,       ///< From the instruction and its registers.
    corroborated,  ///< Computed from the last value seen, and found in memory at the trap.
    read,          ///< Found in memory at the trap: right unless another thread had written again.
    computed,      ///< From the last value seen: right unless a write came in between.
    doubtful,      ///< Read late, guessed or unknown.
};

/// The bytes of the range before and after the instruction. Each comes from the best source that has it: the
/// instruction's registers, memory as it was at the trap, the last value seen, or a late read.
class Transition {
public:
    using Mask = KnownBytes::Mask;

    /// What one trap shows.
    struct Evidence {
        arch::Slot slot;                       ///< The debug register that fired.
        const arch::Effect* effect = nullptr;  ///< Null if the instruction is unknown.
        std::optional<std::uint64_t> word;     ///< As in `capture::FiredSlot`.
        Memory* stopped = nullptr;             ///< The process's memory, if the thread waits at the trap.
    };

    /// The bytes of `verified` were read just before the instruction, rather than only seen at some time.
    void start(const KnownBytes& last_seen, Mask verified = 0) noexcept;
    void add(const Evidence& evidence);
    /// Takes what is still `missing` from memory as it is now, and returns which bytes that was.
    Mask complete_from(const KnownBytes& memory) noexcept;

    /// The bytes of `range` that the trap's instruction may have touched.
    static Mask bytes_touched(Range range, const Evidence& evidence) noexcept;

    const KnownBytes& last_seen() const noexcept { return last_seen_; }
    const KnownBytes& before() const noexcept { return before_; }
    const KnownBytes& after() const noexcept { return after_; }
    /// For an unknown instruction, a write if the slot or a changed value shows that, and otherwise nothing.
    std::optional<Access> access() const noexcept { return access_; }
    Trust trust() const noexcept;

    Mask touched() const noexcept { return touched_; }
    /// The touched bytes whose new value is unknown.
    Mask missing() const noexcept { return touched_ & ~after_.known; }
    /// The bytes that a string instruction has filled, if it began before them.
    Mask guessed() const noexcept { return guessed_; }
    /// The bytes of `before`, and of `after`, that rest on nothing but the last value seen.
    Mask assumed_before() const noexcept { return before_.known & ~verified_ & ~beside(); }
    Mask assumed_after() const noexcept;

    /// The touched bytes of which the instruction has shown that they did not hold the last value seen.
    Mask contradicted() const noexcept { return contradicted_; }
    /// The other bytes, where memory at the trap did not hold the last value seen. None for a read, since
    /// the instruction may have written them through another operand.
    Mask changed_beside() const noexcept {
        return access_ == Access::read ? 0 : found_.differences(last_seen_) & ~touched_;
    }
    Mask changed_unseen() const noexcept { return contradicted_ | changed_beside(); }
    /// Did memory at the trap no longer hold what the instruction has certainly left?
    bool was_overwritten() const noexcept { return (found_.differences(after_) & certain_) != 0; }
    /// Would any other value than the last one seen have led to another result?
    bool is_reversible() const noexcept { return is_reversible_; }

private:
    Mask beside() const noexcept { return found_.known & ~touched_; }
    KnownBytes memory_at(const Evidence& evidence) const;
    void reveal(const KnownBytes& held, Mask part) noexcept;
    void compute(const arch::Effect& effect) noexcept;
    void undo(const arch::Effect& effect) noexcept;
    void fill(const arch::Repeat& repeat, Mask fresh) noexcept;
    void learn(const KnownBytes& source, Mask part, Mask& origin) noexcept;

    KnownBytes last_seen_;
    KnownBytes found_;  ///< In memory, at the latest trap that read each byte.
    KnownBytes before_;
    KnownBytes after_;
    std::optional<Access> access_;
    Mask touched_ = 0;
    Mask verified_ = 0;  ///< Of `before_`: read before the instruction, or shown by it.
    Mask contradicted_ = 0;
    /// Where the touched bytes of `after_` come from.
    Mask certain_ = 0;
    Mask computed_ = 0;
    Mask read_ = 0;
    Mask guessed_ = 0;
    Mask late_ = 0;
    bool is_reversible_ = false;
};

}  // namespace trapline::resolve
