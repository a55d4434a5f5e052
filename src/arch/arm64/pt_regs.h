// What a BPF program must know of arm64. Include arch/pt_regs.h.
#pragma once

#include <linux/types.h>

// The kernel's `struct user_pt_regs`, in words.
enum {
    trapline_pt_regs_words = 34,
    trapline_pt_regs_ip = 32,
    trapline_pt_regs_sp = 31,
    trapline_red_zone = 0,
    trapline_page_size = 4096,  // The smallest: a larger page is handled in pieces.
};

// The member of the kernel's `struct thread_struct` that begins with the thread pointer.
static const char trapline_thread_pointer_member[] = "uw";

// No instruction traps twice in one execution.
static inline int trapline_may_repeat(__u64 code) {
    (void)code;
    return 0;
}
