// Why the kernel refused, and the smallest remedy.
#pragma once

#include <linux/perf_event.h>

#include <optional>
#include <string_view>

#include "trapline/error.hpp"
#include "trapline/types.hpp"

namespace trapline::os {

/// Each takes the errno of the call that failed, and tells apart perf_event_paranoid, seccomp, Yama,
/// missing capabilities, another user's process and another tracer.
Error explain_perf_refusal(int error_number, const perf_event_attr& attributes, std::optional<Tid> thread);
Error explain_bpf_refusal(int error_number);
Error explain_ptrace_refusal(int error_number, Tid thread);

/// For process_vm_readv and /proc/PID/mem, which need ptrace's permission but not the system call.
Error explain_read_refusal(int error_number, Tid thread);

/// A number under /proc/sys/kernel, such as "perf_event_paranoid"; nothing if this kernel lacks it.
std::optional<int> kernel_setting(std::string_view name);

/// Has the calling thread this effective capability, in its own user namespace?
bool has_capability(int capability);

/// Is the calling thread under a seccomp filter?
bool is_under_seccomp();

/// Throws `Error` unless this process may set a debug register on a kernel address.
void check_may_watch_kernel();

}  // namespace trapline::os
