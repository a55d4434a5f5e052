// What a BPF program must know of x86-64. Include arch/pt_regs.h.
#pragma once

#include <linux/types.h>

// The kernel's `struct pt_regs`, in words.
enum {
    trapline_pt_regs_words = 21,
    trapline_pt_regs_ip = 16,
    trapline_pt_regs_sp = 19,
    trapline_red_zone = 128,
    trapline_page_size = 4096,
};

// The member of the kernel's `struct thread_struct` that holds the thread pointer.
static const char trapline_thread_pointer_member[] = "fsbase";

// Given the first bytes of an instruction, the first lowest: may it trap several times in one execution?
// It may if it is a string instruction, and those have only prefixes before an opcode of one byte.
static inline int trapline_may_repeat(__u64 code) {
    // A zero byte in `x`, among the first four.
    const __u32 x = ((__u32)code & 0xfefefefeU) ^ 0xf2f2f2f2U;
    const __u8 first = (__u8)code;
    const int has_rep = ((x - 0x01010101U) & ~x & 0x80808080U) != 0;
    const int is_prefix = (first & 0xfe) == 0xf2 || (first & 0xfc) == 0x64 || (first & 0xe7) == 0x26;
    // An opcode from 0xa0 to 0xaf, among the next four.
    const __u32 y = ((__u32)(code >> 8) & 0xf0f0f0f0U) ^ 0xa0a0a0a0U;
    const int has_opcode = ((y - 0x01010101U) & ~y & 0x80808080U) != 0;
    return has_rep && is_prefix && has_opcode;
}
