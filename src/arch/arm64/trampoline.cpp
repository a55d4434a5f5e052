#include "arch/trampoline.hpp"

namespace trapline::arch {

std::string_view trampoline_obstacle() noexcept {
    return "trapline can write trampolines only for x86-64";
}

std::uint64_t read_ticks() noexcept {
    return 0;
}

std::optional<Trampoline> make_trampoline(const TrampolinePlan& /*plan*/, Address /*address*/) {
    return {};
}

std::optional<Trampoline> make_relay(const Trampoline& /*target*/, Address /*address*/) {
    return {};
}

std::span<const std::byte> stop_code() noexcept {
    return {};
}

Registers after_stop_code(Registers registers) noexcept {
    return registers;
}

Range jump_reach(Address /*from*/) noexcept {
    return {};
}

std::optional<TrampolineExit> exit_from(const Trampoline& /*trampoline*/, const Registers& /*registers*/,
                                        Memory& /*stack*/, const std::function<bool()>& /*is_aliased*/) {
    return {};
}

std::vector<JumpForm> jump_forms(Range /*site*/, std::span<const std::byte> /*code*/) {
    return {};
}

std::vector<std::byte> encode_jump(Range /*site*/, const JumpForm& /*form*/, Address /*target*/) {
    return {};
}

}  // namespace trapline::arch
