#include "arch/fault.hpp"

namespace trapline::arch {

/// The signal always has the address.
std::optional<Address> refused_address(const Registers& /*registers*/, Memory& /*code*/, Memory& /*memory*/) {
    return {};
}

}  // namespace trapline::arch
