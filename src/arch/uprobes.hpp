// What a uprobe makes of the instruction under it.
#pragma once

#include <cstddef>
#include <span>

#include "arch/registers.hpp"

namespace trapline::arch {

/// The kernel runs a probed instruction before it lets the thread take a signal, so the thread stops one
/// instruction late. That is as good as a stop in time if the instruction cannot be a hit, and cannot block.
enum class UprobeFit {
    none,
    stepped,  ///< The kernel single-steps a copy of it, which costs about as much as a debug register's trap.
    emulated,  ///< The kernel emulates it, which is several times as fast.
};

/// For the instruction that `code` begins with. `loads_trap` says that a load could be a hit.
UprobeFit uprobe_fit(std::span<const std::byte> code, Abi abi, bool loads_trap) noexcept;

/// Has the thread been past the check for an `execute` slot at its ip, so that none will trap there now?
bool has_passed_code_slot(const Registers& registers) noexcept;

}  // namespace trapline::arch
