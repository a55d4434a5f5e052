#include "ptrace/restoring_code.hpp"

#include <elf.h>
#include <sys/syscall.h>

#include <cstring>

#include "arch/restoring_syscall.hpp"
#include "os/proc.hpp"
#include "ptrace/stop.hpp"

namespace trapline::trace {
namespace {

/// The section headers are the last part of the vDSO's image.
Range room_after_vdso(const Tracee& tracee) {
    const Address vdso = os::auxiliary_value(Pid(tracee.tid().value), AT_SYSINFO_EHDR).value_or(0);
    Elf64_Ehdr header{};
    if (!tracee.peek(vdso, std::as_writable_bytes(std::span(&header, 1))) ||
        std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_shoff == 0)
        return {};
    const Address end = vdso + header.e_shoff + std::uint64_t{header.e_shnum} * header.e_shentsize;
    return {end, (end + os::page_size() - 1) & ~(os::page_size() - 1)};
}

/// Does what the kernel would for a system call that our stop has interrupted.
void restart_interrupted_syscall(arch::ThreadState& state) {
    const std::int64_t result = state.syscall_result();
    if (state.syscall_number() < 0 || !asks_for_restart(result)) return;
    if (result == resume_unless_handled) state.set_syscall_number(SYS_restart_syscall);
    state.rewind_syscall();
}

}  // namespace

RestoringCode::RestoringCode(const Tracee& tracee, arch::ThreadState state, SignalMask mask)
    : tracee_(tracee) {
    restart_interrupted_syscall(state);
    const std::vector<std::byte> code = arch::restoring_syscall(state, mask);
    const Range room = code.empty() ? Range() : room_after_vdso(tracee);
    if (room.empty() || room.size() < code.size()) return;
    replaced_.resize(code.size());
    if (tracee.peek(room.begin, replaced_) && tracee.poke(room.begin, code)) address_ = room.begin;
}

RestoringCode::~RestoringCode() {
    // That fails only if the thread has gone, and nothing else runs this code.
    if (address_ != 0) static_cast<void>(tracee_.poke(address_, replaced_));
}

}  // namespace trapline::trace
