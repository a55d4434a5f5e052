// Reading memory with PTRACE_PEEKDATA, the method of last resort.
#pragma once

#include <cstddef>
#include <span>

#include "trapline/types.hpp"

namespace trapline::os {

/// For a thread that the caller has stopped. Returns the count of bytes read; if that is short, errno says
/// why.
std::size_t peek(Tid thread, Address address, std::span<std::byte> into) noexcept;

/// Holds a thread in a ptrace stop while it lives, unless the calling thread already does.
class Peeker {
public:
    /// Throws `Error` if the thread has gone or cannot be traced.
    explicit Peeker(Tid thread);
    Peeker(const Peeker&) = delete;
    ~Peeker();

    /// Returns the count of bytes before the first that is not mapped.
    std::size_t read(Address address, std::span<std::byte> into) const;

private:
    Tid thread_;
    bool attached_ = false;
    long pending_signal_ = 0;
};

}  // namespace trapline::os
