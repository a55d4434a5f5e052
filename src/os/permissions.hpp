// Why the kernel refused, and the smallest remedy.
#pragma once

#include <linux/perf_event.h>

#include <optional>

#include "trapline/error.hpp"
#include "trapline/types.hpp"

namespace trapline::os {

/// Each takes the errno of the call that failed, and tells apart perf_event_paranoid, seccomp, Yama,
/// missing capabilities, another user's process and another tracer.
Error explain_perf_refusal(int error_number, const perf_event_attr& attributes, std::optional<Tid> thread);
Error explain_bpf_refusal(int error_number);
Error explain_ptrace_refusal(int error_number, Tid thread);

}  // namespace trapline::os
