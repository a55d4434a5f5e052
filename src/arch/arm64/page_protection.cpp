// Page protection does without these on arm64: it uses no keys, and what is not a plain store runs in place.
#include "arch/displace.hpp"
#include "arch/keys.hpp"
#include "arch/restoring_syscall.hpp"
#include "arch/saved_state.hpp"

namespace trapline::arch {

Displaced displace(std::span<const std::byte> /*code*/, Address /*at*/, Address /*operand*/) {
    return {};
}

bool touches_stack_alone(std::span<const std::byte> /*code*/) noexcept {
    return false;
}

bool reveals_stepping(std::span<const std::byte> /*code*/) noexcept {
    return false;
}

std::optional<Range> saved_state_extent(std::span<const std::byte> /*code*/, const Registers& /*registers*/,
                                        Address /*area*/, Memory& /*memory*/) {
    return {};
}

bool has_keys() {
    return false;
}

std::optional<KeyRights> key_rights(Tid /*thread*/) {
    return {};
}

void set_key_rights(Tid /*thread*/, KeyRights /*rights*/) {}

void reset_saved_rights(Tid /*thread*/, Address /*sp*/) {}

std::vector<std::byte> restoring_syscall(const ThreadState& /*resumed*/, std::uint64_t /*mask*/) {
    return {};
}

}  // namespace trapline::arch
