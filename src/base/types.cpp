#include "trapline/types.hpp"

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

std::string_view version() noexcept {
    return TRAPLINE_VERSION;
}

}  // namespace trapline
