// Code that stands in for one instruction, and spares the thread a trap, a stop or a fault there.
//
// A trampoline is only a short cut. Whatever it has no data for, it leaves to the usual way.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "arch/registers.hpp"
#include "arch/trampoline_data.hpp"

namespace trapline::arch {

/// Why this processor has no trampolines; empty if it has.
std::string_view trampoline_obstacle() noexcept;

/// The counter with which trampolines stamp their entries.
std::uint64_t read_ticks() noexcept;

/// For a plain write of at most a word, to watched memory. The trampoline runs the instruction on a copy of
/// the word, logs the result, and stores it through a second mapping of the page.
struct WritePlan {
    Address targets = 0;         ///< Where the address of the first `PatchTarget` is.
    bool tests_changes = false;  ///< Does it heed `PatchTarget::changes`?
    bool tests_intervals = false;
};

/// For an instruction with a breakpoint. The trampoline sends the arrivals that a hook wants to `stop_code`.
struct HookPlan {
    std::vector<Hook> hooks;
    Address stop_code = 0;
    std::array<Address, Hook::owner_count> ranges{};  ///< Each owner's `RangeList`.
    Address stacks = 0;  ///< Where the address of the `StackNode` of the instruction's own frame is.
};

/// For an instruction that touches unwatched bytes of a page under our protection keys. The trampoline runs
/// it with the rights to those keys.
struct NeighbourPlan {
    Address ranges = 0;  ///< The `RangeList` of such bytes.
};

/// For an instruction whose bytes let the jump before it lead nowhere. The trampoline only runs it.
struct MovePlan {};

struct TrampolinePlan {
    Address site = 0;
    std::span<const std::byte> code;  ///< Begins with the instruction at `site`.
    std::variant<WritePlan, HookPlan, NeighbourPlan, MovePlan> job;
    /// Where the jump's bytes end. To come back into them takes a processor some ten nanoseconds, since it
    /// expects that jump there. So the trampoline runs copies of the instructions that begin in them.
    Address jump_end = 0;
    Address control = 0;  ///< A `PatchControl`.
    Address owner = 0;    ///< A robust futex, which the kernel marks when trapline dies.
};

struct Trampoline {
    enum class Kind : std::uint8_t { write, hook, neighbour, move };

    /// How far a thread has got, from `offset` up to that of the next step.
    struct Step {
        enum class Phase : std::uint8_t {
            before,    ///< The instruction has had no effect.
            compared,  ///< The flags tell whether the write has been made.
            /// The write has been made on the alias, or the open call has been closed. Its entry is not yet
            /// counted in the ring's `head`.
            owing,
            done,  ///< The instruction has had its effect.
        };

        std::size_t offset = 0;
        Phase phase = Phase::before;
        bool has_frame = false;
        bool has_saved_flags = false;
        RegisterSet saved = 0;
        Address next = 0;  ///< Once it is `done`, the program's next instruction; 0 for that after the site.
    };

    /// An instruction that runs in the trampoline with all the program's registers, but for the ip.
    struct Copy {
        Range original;
        Range place;
    };

    Kind kind = Kind::write;
    Range site;
    Address address = 0;
    std::vector<std::byte> code;
    std::vector<Step> steps;
    std::optional<int> output;  ///< The register that a write changes.
    bool touches_flags = false;
    std::vector<Copy> copies;  ///< The first is the instruction itself, for the usual way.

    Range range() const noexcept { return {address, address + code.size()}; }
    const Step& step_at(Address ip) const {
        return *std::prev(std::ranges::upper_bound(steps, ip - address, {}, &Step::offset));
    }
    /// Null unless one begins there, or ends there.
    const Copy* copy_at(Address ip, Address Range::*side) const {
        const auto found = std::ranges::find(copies, ip, [&](const Copy& copy) { return copy.place.*side; });
        return found != copies.end() ? &*found : nullptr;
    }
};

/// To lie at `address`. Nothing if the instruction is not fit for the job, or is out of reach.
std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, Address address);

/// A mere jump to `target`, for a place that has no room for more.
std::optional<Trampoline> make_relay(const Trampoline& target, Address address);
constexpr std::size_t relay_size = 5;

/// One instruction that leads back into a hook's trampoline. It gets the breakpoint of all hooks.
std::span<const std::byte> stop_code() noexcept;
/// The registers that a thread which stands at it will have after it.
Registers after_stop_code(Registers registers) noexcept;

/// Where a thread that stands in a trampoline would be without it.
struct TrampolineExit {
    Registers registers;      ///< Before the instruction, or after it.
    bool is_after = false;    ///< After it.
    bool owes_entry = false;  ///< The `head` of the thread's ring must be raised.
};

/// `is_aliased` says whether the page of a write is still the one that the alias maps. Nothing if the stack
/// is unreadable.
std::optional<TrampolineExit> exit_from(const Trampoline& trampoline, const Registers& registers,
                                        Memory& stack, const std::function<bool()>& is_aliased);

/// One way to replace an instruction by a jump. If the instruction is shorter than a jump, the code after it
/// stays, and serves as the jump's last bytes. No other instruction changes, so all other jumps stay right.
struct JumpForm {
    Range bytes;  ///< Those of the jump. They must not change for as long as it stands.
    Range reach;  ///< Where it can lead.
};

/// Where a whole jump at `from` can lead, and a jump from there back.
Range jump_reach(Address from) noexcept;

/// `code` begins with the instruction at `site`, and has as many bytes after it as may be used.
std::vector<JumpForm> jump_forms(Range site, std::span<const std::byte> code);

/// What to write at `site`, for a `target` within the form's reach. It is no longer than the instruction.
std::vector<std::byte> encode_jump(Range site, const JumpForm& form, Address target);

}  // namespace trapline::arch
