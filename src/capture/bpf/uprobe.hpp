// Opening a uprobe in another process's code, and keeping it.
#pragma once

#include <optional>
#include <thread>

#include "os/perf_event.hpp"

namespace trapline::capture {

/// For the process of `thread`, for as long as that thread lives. Nothing if the code at `address` is not
/// that of a file, or the kernel will not probe it.
std::optional<os::PerfEvent> open_uprobe(Tid thread, Address address);

/// Gives the descriptor to a new thread with a table of descriptors of its own, which ends with the result.
///
/// Closing a uprobe waits for several grace periods of RCU, over a tenth of a second. This way nobody waits
/// for that, and many close at once. Above all, when we are killed, the traced threads are let go without
/// delay. Throws `Error` if there can be no such thread.
std::jthread keep_in_own_thread(os::Descriptor uprobe);

}  // namespace trapline::capture
