// On arm64 a breakpoint is always an instruction.
#include "arch/uprobes.hpp"

namespace trapline::arch {

UprobeFit uprobe_fit(std::span<const std::byte> /*code*/, Abi /*abi*/, bool /*loads_trap*/) noexcept {
    return UprobeFit::none;
}

bool has_passed_code_slot(const Registers& /*registers*/) noexcept {
    return false;
}

}  // namespace trapline::arch
