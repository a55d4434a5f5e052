// Values are not followed through arm64's instructions, so `why` refuses to run there.
#include "arch/dataflow.hpp"

namespace trapline::arch {

bool knows_dataflow(Abi /*abi*/) noexcept {
    return false;
}

std::optional<Operation> operation_of(std::span<const std::byte> /*code*/, const Registers& /*before*/,
                                      VectorState /*vectors*/) {
    return {};
}

Range canary_of(const Registers& /*registers*/) noexcept {
    return {};
}

}  // namespace trapline::arch
