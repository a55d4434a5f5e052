// Getting protection keys in an address space, and giving them back.
#include <sys/syscall.h>

#include <cstdlib>

#include "arch/keys.hpp"
#include "capture/pages/space.hpp"

namespace trapline::capture {
namespace {

bool are_keys_turned_off() {
    const char* setting = std::getenv("TRAPLINE_PROTECTION_KEYS");
    return setting != nullptr && std::string_view(setting) == "0";
}

bool is_within_reach(trace::Tracer& tracer, Tid tid) {
    // One that stays in the kernel would go on with its initial rights, and fail to read a protected page.
    if (tracer.stopped(tid) == nullptr) return false;
    // Even a filter that we share with it says nothing about syscalls that we never make ourselves.
    return os::status_field(tid, "Seccomp").value_or("0") == "0" ||
           tracer.injector().can_suspend_seccomp(tid);
}

/// Has the thread left its rights alone, and does the kernel let us set them?
bool are_rights_ours_to_set(Tid tid) {
    if (arch::key_rights(tid) != arch::KeyRights::initial) return false;
    arch::set_key_rights(tid, arch::KeyRights::restricted);
    const bool obeyed = arch::key_rights(tid) == arch::KeyRights::restricted;
    arch::set_key_rights(tid, arch::KeyRights::initial);
    return obeyed;
}

}  // namespace

bool ProtectedSpace::may_take_keys() {
    if (are_keys_turned_off()) return false;
    std::vector<Tid> tids;
    for (const Pid sharer : tracer.sharers(pid))
        std::ranges::copy(tracer.threads(sharer), std::back_inserter(tids));
    if (!std::ranges::all_of(tids, [&](Tid tid) { return is_within_reach(tracer, tid); })) return false;
    // Until a new program has run an instruction, ptrace shows all its rights as open.
    inject({}, SYS_getpid, {});
    return std::ranges::all_of(tids, are_rights_ours_to_set);
}

void ProtectedSpace::take_keys() {
    if (!may_take_keys()) return;
    const auto allocate = [&] { return inject({}, SYS_pkey_alloc, {0, PKEY_DISABLE_ACCESS}).value_or(-1); };
    const std::array keys{allocate(), allocate()};
    if (keys[0] != arch::key_against_writes || keys[1] != arch::key_against_reads) {
        for (const std::int64_t key : keys)
            if (key > 0) inject({}, SYS_pkey_free, {static_cast<std::uint64_t>(key)});
        return;
    }
    scratch_.has_keys = true;
    plan.use_keys(true);
    tracer.keys().set_allocated(pid, true);
}

void ProtectedSpace::drop_keys(Tid tid) {
    if (!has_keys()) return;
    // Faults that are under way must be reported while the keys are still known to be ours.
    tracer.hold(pid);
    tracer.keys().set_allocated(pid, false);
    plan.use_keys(false);
    settle(tid);
    scratch_.has_keys = false;
    for (const std::uint64_t key : {arch::key_against_writes, arch::key_against_reads})
        inject(tid, SYS_pkey_free, {key});
}

}  // namespace trapline::capture
