// Reading memory with PTRACE_PEEKDATA, the method of last resort.
#pragma once

#include <cstddef>
#include <span>

#include "trapline/types.hpp"

namespace trapline::os {

/// For a thread that the caller has stopped. Returns the count of bytes read; if that is short, errno says
/// why.
std::size_t peek(Tid thread, Address address, std::span<std::byte> into) noexcept;

/// The same for any thread of a process, which is stopped meanwhile unless the calling thread has stopped it.
/// Returns the count of bytes before the first that is not mapped. Throws `Error` if the thread has gone, or
/// no thread can be stopped without harm. It is defined in src/ptrace, which knows how to do no harm.
std::size_t stop_and_peek(Tid thread, Address address, std::span<std::byte> into);

}  // namespace trapline::os
