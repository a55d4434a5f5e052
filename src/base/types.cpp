#include "trapline/types.hpp"

#include <array>

#include "trapline/records.hpp"

namespace trapline {

std::string_view to_string(Access access) noexcept {
    switch (access) {
    case Access::write:
        return "write";
    case Access::read:
        return "read";
    case Access::read_write:
        return "read-write";
    case Access::execute:
        break;
    }
    return "execute";
}

std::string_view to_string(Finding::Kind kind) noexcept {
    constexpr std::array<std::string_view, 6> names{"race",       "false-sharing", "true-sharing",
                                                    "dead-store", "silent-store",  "redundant-load"};
    return names[static_cast<std::size_t>(kind)];
}

std::string_view version() noexcept {
    return TRAPLINE_VERSION;
}

}  // namespace trapline
