// Making a trampoline of any kind, and getting a thread out of one.
#include "arch/trampoline.hpp"

#include <algorithm>

#include "arch/x86/numbers.hpp"
#include "arch/x86/trampoline_writer.hpp"
#include "trapline/memory.hpp"

namespace trapline::arch {

std::optional<Trampoline> x86::make_trampoline(const TrampolinePlan& plan, const MovePlan& /*job*/,
                                               Address address) {
    struct MoveWriter : TrampolineWriter {
        MoveWriter(const TrampolinePlan& plan, const Decoded& decoded, Address address)
            : TrampolineWriter(Trampoline::Kind::move, plan, decoded, address) {
            run_original();
        }
        using TrampolineWriter::finish;
    };
    const auto decoded = decode(plan.site, plan.code);
    return decoded && can_run_elsewhere(*decoded) ? MoveWriter(plan, *decoded, address).finish()
                                                  : std::nullopt;
}

namespace {

std::uint64_t with_saved_flags(std::uint64_t flags, std::uint64_t saved) noexcept {
    constexpr std::uint64_t in_ah = 0xd5;
    return (flags & ~(in_ah | x86::overflow_flag)) | (saved >> 8 & in_ah) | (saved & 1) * x86::overflow_flag;
}

}  // namespace

std::string_view trampoline_obstacle() noexcept {
    return {};
}

std::uint64_t read_ticks() noexcept {
    __builtin_ia32_lfence();
    return __builtin_ia32_rdtsc();
}

std::optional<Trampoline> make_trampoline(const TrampolinePlan& plan, Address address) {
    return std::visit([&](const auto& job) { return x86::make_trampoline(plan, job, address); }, plan.job);
}

std::optional<Trampoline> make_relay(const Trampoline& target, Address address) {
    x86::Assembler assembler(address);
    assembler.jump_to(target.address);
    auto code = std::move(assembler).finish();
    if (!code) return {};
    return Trampoline{target.kind, target.site, address, std::move(*code), {Trampoline::Step()}};
}

std::span<const std::byte> stop_code() noexcept {
    static constexpr std::array jump_to_rax{std::byte{0xff}, std::byte{0xe0}};
    return jump_to_rax;
}

Registers after_stop_code(Registers registers) noexcept {
    registers.set_ip(registers.general[x86::rax]);
    return registers;
}

std::optional<TrampolineExit> exit_from(const Trampoline& trampoline, const Registers& registers,
                                        Memory& stack, const std::function<bool()>& is_aliased) {
    using Phase = Trampoline::Step::Phase;
    const Trampoline::Step& step = trampoline.step_at(registers.ip());
    const bool is_write = trampoline.kind == Trampoline::Kind::write;
    TrampolineExit exit{registers};
    exit.owes_entry = (step.phase == Phase::owing ||
                       (step.phase == Phase::compared && (registers.flags & x86::zero_flag) != 0)) &&
                      (!is_write || is_aliased());
    exit.is_after = (is_write && exit.owes_entry) || step.phase == Phase::done;
    exit.registers.set_ip(!exit.is_after   ? trampoline.site.begin
                          : step.next != 0 ? step.next
                                           : trampoline.site.end);
    if (!step.has_frame) return exit;

    exit.registers.set_sp(registers.sp() + sizeof(x86::TrampolineFrame));
    // The first store to the frame may have overflowed the stack.
    if (step.saved == 0) return exit;
    const auto frame = stack.try_read<x86::TrampolineFrame>(registers.sp());
    if (!frame) return {};
    for (int number = 0; number < std::ssize(frame->saved); ++number)
        if ((step.saved & register_bit(number)) != 0) exit.registers.general[number] = frame->saved[number];
    if (exit.is_after && trampoline.output) exit.registers.general[*trampoline.output] = frame->output;
    const bool has_new_flags = exit.is_after && trampoline.touches_flags;
    if (step.has_saved_flags)
        exit.registers.flags =
            with_saved_flags(registers.flags, has_new_flags ? frame->output_flags : frame->flags);
    return exit;
}

}  // namespace trapline::arch
