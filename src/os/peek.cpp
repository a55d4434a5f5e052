#include "os/peek.hpp"

#include <sys/ptrace.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

namespace trapline::os {

std::size_t peek(Tid thread, Address address, std::span<std::byte> into) noexcept {
    std::size_t done = 0;
    while (done < into.size()) {
        // An aligned word never straddles the end of a mapping.
        const std::size_t skip = (address + done) % sizeof(long);
        errno = 0;
        const long word = ptrace(PTRACE_PEEKDATA, thread.value, address + done - skip, nullptr);
        if (errno != 0) break;
        const std::size_t count = std::min(sizeof word - skip, into.size() - done);
        std::memcpy(into.data() + done, reinterpret_cast<const std::byte*>(&word) + skip, count);
        done += count;
    }
    return done;
}

}  // namespace trapline::os
