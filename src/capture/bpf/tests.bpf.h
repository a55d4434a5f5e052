// The tests of values and operands that both BPF programs make.
#pragma once

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "capture/bpf/shared.h"

// The lesser of the two, in a way that the verifier can follow.
static __always_inline __u64 at_most(__u64 value, const __u64 limit) {
    asm volatile("if %0 <= %1 goto +1; %0 = %1" : "+r"(value) : "r"(limit));
    return value;
}

static __always_inline __u64 tested_bits(const struct TraplineValueTest* test, __u64 word) {
    return word >> test->shift & test->mask;
}

static __always_inline int is_in_intervals(const struct TraplineValueTest* test, __u64 word) {
    const __u64 value = tested_bits(test, word);
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_intervals && i < test->interval_count; ++i) {
        if (value - test->low[i] <= test->width[i]) return 1;
    }
    return test->interval_count == 0;
}

// `registers` are a `struct pt_regs`. An operand that is unknown fails no test.
static __always_inline int operand_fails(const struct TraplineOperandTest* test, const __u64* registers) {
    __u64 value = test->has_base ? registers[at_most(test->base, trapline_pt_regs_words - 1)] : 0;
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_loads && i < test->load_count; ++i) {
        if (value == 0 && (i > 0 || test->has_base)) return 0;
        const __u64 address = value + test->offsets[i];
        __u64 loaded = 0;
        if (bpf_probe_read_user(&loaded, at_most(test->sizes[i], sizeof loaded), (const void*)address) != 0)
            return 0;
        value = loaded;
    }
    return !is_in_intervals(&test->value, value);
}
