// Code that stands in for one instruction which writes memory, and makes that write without a trap.
//
// It runs the instruction on a copy of the word, logs the result, and stores it through a second mapping of
// the page. Whatever it has no data for, it leaves to the instruction itself, which then traps as usual.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "arch/registers.hpp"
#include "arch/trampoline_data.hpp"

namespace trapline::arch {

/// Why this processor has no trampolines; empty if it has.
std::string_view trampoline_obstacle() noexcept;

/// The counter with which trampolines stamp their entries.
std::uint64_t read_ticks() noexcept;

struct TrampolinePlan {
    Address site = 0;
    std::span<const std::byte> code;  ///< Begins with the instruction at `site`.
    Address control = 0;              ///< A `PatchControl`.
    Address owner = 0;                ///< A robust futex, which the kernel marks when trapline dies.
    Address targets = 0;              ///< Where the address of the first `PatchTarget` is.
    bool tests_changes = false;       ///< Does it heed `PatchTarget::changes`?
    bool tests_intervals = false;
};

struct Trampoline {
    /// How far a thread has got, from `offset` up to that of the next step.
    struct Step {
        enum class Phase : std::uint8_t {
            before,    ///< The write has not been made.
            compared,  ///< The flags tell whether it has been.
            stored,    ///< It has been made on the alias, and its entry is not yet counted in `head`.
            logged,
            after,  ///< All registers are as the instruction leaves them.
        };

        std::size_t offset = 0;
        Phase phase = Phase::before;
        bool has_frame = false;
        bool has_saved_flags = false;
        RegisterSet saved = 0;
    };

    Range site;
    Address address = 0;
    std::vector<std::byte> code;
    std::vector<Step> steps;
    std::optional<int> output;  ///< The register that the instruction writes.
    bool touches_flags = false;
    Address trap_address = 0;  ///< Where a thread stands after the instruction itself has run here.

    Range range() const noexcept { return {address, address + code.size()}; }
};

/// To lie at `address`. Nothing if the instruction is not a plain write of at most a word, or is out of
/// reach.
std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, Address address);

/// Where a thread that stands in a trampoline would be without it.
struct TrampolineExit {
    Registers registers;       ///< Before the instruction, or after it.
    bool has_written = false;  ///< After it.
    bool owes_entry = false;   ///< The `head` of the thread's log must be raised for it.
};

/// `is_aliased` says whether the page is still the one that the alias maps. Nothing if the stack is
/// unreadable.
std::optional<TrampolineExit> exit_from(const Trampoline& trampoline, const Registers& registers,
                                        Memory& stack, const std::function<bool()>& is_aliased);

/// One way to replace an instruction by a jump. If the instruction is shorter than a jump, the code after it
/// stays, and serves as the jump's last bytes. No other instruction changes, so all other jumps stay right.
struct JumpForm {
    Range bytes;  ///< Those of the jump. They must not change for as long as it stands.
    Range reach;  ///< Where it can lead.
};

/// `code` begins with the instruction at `site`, and has as many bytes after it as may be used.
std::vector<JumpForm> jump_forms(Range site, std::span<const std::byte> code);

/// What to write at `site`, for a `target` within the form's reach. It is no longer than the instruction.
std::vector<std::byte> encode_jump(Range site, const JumpForm& form, Address target);

}  // namespace trapline::arch
