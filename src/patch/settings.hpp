// What a run wants to know of the writes that take no trap.
#pragma once

#include <cstdint>
#include <optional>

namespace trapline::patch {

struct Settings {
    /// How much of a write's stack a trampoline must recognise.
    enum class Depth { site, caller, whole };

    static constexpr std::size_t every_hit = SIZE_MAX;

    Depth depth = Depth::whole;
    /// Of the hits with one thread and stack that are read together, the last so many are passed on singly.
    /// The others are only summed up.
    std::size_t single_hits = every_hit;
    bool needs_trap = false;  ///< For a hit that may be selected: the log says too little.
    bool changes_only = false;
    bool has_condition = false;
    /// After how many traps an instruction is patched, if the user has said so.
    std::optional<std::uint64_t> after_traps;
};

}  // namespace trapline::patch
