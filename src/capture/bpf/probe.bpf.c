// Runs in the kernel when a thread arrives at a breakpoint that is a uprobe, or that has a precondition. The
// attachment's cookie is the index of the breakpoint's site.
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>

#include "capture/bpf/tests.bpf.h"

// The kernel lends its helpers for reading memory only to programs that declare a compatible licence.
char licence[] SEC("license") = "Dual MIT/GPL";

enum { sigcont = 18, sigstop = 19, futex_tid_mask = 0x3fffffff };

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, trapline_arrival_ring_size);
} ring SEC(".maps");

struct TraplineSites shared;

static __always_inline struct TraplineSite* site_at(__u64 index) {
    return &shared.sites[at_most(index, trapline_max_sites - 1)];
}

static __always_inline int has_tracer_died(void) {
    return (*(volatile __u32*)shared.tracer_mutex & futex_tid_mask) == 0;
}

// Not static, so that the verifier checks it once.
__noinline int test_fails(__u64 index, __u32 test, const struct TraplineArrival* arrival) {
    const struct TraplinePrecondition* precondition = &site_at(index)->precondition;
    return arrival &&
           operand_fails(&precondition->tests[at_most(test, trapline_max_tests - 1)], arrival->registers);
}

// Copies the registers, and says whether the arrival is to stop the thread.
static __always_inline int must_stop(__u64 index, const void* registers, struct TraplineArrival* arrival) {
#pragma unroll
    for (int i = 0; i < trapline_pt_regs_words; ++i)
        arrival->registers[i] = ((const volatile __u64*)registers)[i];
    struct TraplineSite* site = site_at(index);
    // A uprobe is on a file, which may be mapped twice.
    if (arrival->registers[trapline_pt_regs_ip] != site->address) return 0;
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_tests && i < site->precondition.count; ++i) {
        if (test_fails(index, i, arrival)) return 0;
    }
    return 1;
}

// The kernel delivers the signal only after the probed instruction, so the tracer gets the registers from
// here.
SEC("uprobe")
int trapline_uprobe(void* context) {
    const __u64 index = bpf_get_attach_cookie(context);
    const struct TraplineSite* site = site_at(index);
    // Another process may share the memory, and not be traced.
    struct bpf_pidns_info ids;
    if (bpf_get_ns_current_pid_tgid(site->namespace_device, site->namespace_inode, &ids, sizeof ids) != 0 ||
        ids.tgid != site->pid)
        return 0;
    struct TraplineArrival arrival = {.namespace_inode = site->namespace_inode, .thread = ids.pid};
    // Uprobes outlive the tracer by a moment.
    if (!must_stop(index, context, &arrival) || has_tracer_died()) return 0;

    // A record must not be left for a thread that runs on.
    struct TraplineArrival* record = bpf_ringbuf_reserve(&ring, sizeof *record, 0);
    if (record && bpf_send_signal_thread(sigstop) == 0) {
        *record = arrival;
        bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
        // If it has died just now, the SIGCONT of its `DeathGuard` may have come first.
        if (has_tracer_died()) bpf_send_signal_thread(sigcont);
        return 0;
    }
    if (record) bpf_ringbuf_discard(record, BPF_RB_NO_WAKEUP);
    __sync_fetch_and_add(&shared.lost, 1);
    return 0;
}

// For a debug register, whose event sends the signal itself. Before Linux 6.10 it does so whatever this
// returns.
SEC("perf_event")
int trapline_register(struct bpf_perf_event_data* context) {
    struct TraplineArrival arrival = {0};
    return must_stop(bpf_get_attach_cookie(context), &context->regs, &arrival);
}
