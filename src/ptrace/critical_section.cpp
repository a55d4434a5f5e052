#include "ptrace/critical_section.hpp"

#include <linux/rseq.h>

#include "ptrace/thread.hpp"

namespace trapline::trace {
namespace {

/// The section that the thread has last announced. It may have left it since.
std::optional<CriticalSection> announced_section(const Tracee& tracee) {
    const Range area = tracee.sequence_area().range;
    const Address announced_at = area.begin + offsetof(rseq, rseq_cs);
    Address address = 0;
    rseq_cs descriptor{};
    if (area.empty() || !tracee.peek(announced_at, std::as_writable_bytes(std::span(&address, 1))) ||
        address == 0 || !tracee.peek(address, std::as_writable_bytes(std::span(&descriptor, 1))))
        return {};
    return CriticalSection{{descriptor.start_ip, descriptor.start_ip + descriptor.post_commit_offset},
                           descriptor.abort_ip,
                           announced_at};
}

}  // namespace

std::optional<CriticalSection> critical_section_of(const Thread& thread) {
    const auto section =
        thread.sequence.taken_over ? thread.sequence.taken_over : announced_section(thread.tracee);
    return section && section->code.contains(thread.tracee.registers().ip()) ? section : std::nullopt;
}

void abort_critical_section(Thread& thread) {
    const auto section = critical_section_of(thread);
    thread.sequence.taken_over.reset();
    auto state = section ? thread.tracee.state() : std::nullopt;
    if (!state) return;
    arch::Registers registers = state->registers();
    registers.set_ip(section->abort_handler);
    state->assign(registers);
    state->store(thread.tid());
}

}  // namespace trapline::trace
