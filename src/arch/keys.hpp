// Protection keys, as in pkeys(7): a page carries a key, and each thread has its own rights to each key.
#pragma once

#include <cstdint>
#include <optional>

#include "trapline/types.hpp"

namespace trapline::arch {

/// The first two keys that `pkey_alloc` returns. If we get others, the program uses keys itself.
constexpr int key_against_writes = 1;
constexpr int key_against_reads = 2;

/// A thread's rights to those two keys, in its PKRU register.
enum class KeyRights : std::uint8_t {
    initial,     ///< No access with either. A new program starts so, and so does every signal handler.
    restricted,  ///< Each key refuses what it is named for.
    open,        ///< All access.
    other,       ///< The program has set them.
};

/// Have the processor and the kernel?
bool has_keys();

/// Of a stopped thread. Nothing if the thread has gone, or if this machine has no keys.
std::optional<KeyRights> key_rights(Tid thread);

/// Leaves the thread's rights to other keys alone. Some kernels before 6.2 ignore this without an error.
void set_key_rights(Tid thread, KeyRights rights);

/// At a signal handler's first instruction, with stack pointer `sp`: changes the signal frame, so
/// that `rt_sigreturn` restores the `initial` rights.
void reset_saved_rights(Tid thread, Address sp);

}  // namespace trapline::arch
