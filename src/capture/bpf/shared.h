// What the BPF programs and their loader agree on. This is both C and C++.
#pragma once

#include <linux/types.h>

#include "arch/pt_regs.h"

enum {
    trapline_max_stack = 64 << 10,
    trapline_max_chain = 64,
    trapline_code_before = 240,
    trapline_code_after = 16,
    trapline_max_extras = 16,
    trapline_max_extra_size = 256,
    trapline_max_words = 16,
    trapline_max_filters = 4,
    trapline_max_intervals = 4,
    trapline_max_loads = 3,
    trapline_max_tests = 3,
    trapline_max_sites = 1024,
    trapline_arrival_ring_size = 1 << 20,  // A thread has one record there at most.
    trapline_history_size = 128,           // Processes for each filter. A power of two.
    trapline_history_probes = 4,
    trapline_tally_count = 8192,  // A power of two.
    trapline_tally_probes = 8,
    trapline_longest_record = 272 << 10,
};

// Where the kernel keeps what the program reads, in bytes.
struct TraplineLayout {
    __u32 task_mm;
    __u32 task_thread_pid;
    __u32 task_group_leader;
    __u32 task_real_parent;
    __u32 task_thread_pointer;
    __u32 mm_start_stack;
    __u32 pid_level;
    __u32 pid_numbers;
};

struct TraplineExtra {
    __u64 address;
    __u64 size;
};

// What one process has done to a filtered slot.
struct TraplineHistory {
    __u64 pid;  // 0 if the entry is free.
    __u64 mm;   // Tells a new program from the old; 0 until `word` is known.
    __u64 word;
    __u64 thread;          // Of the latest trap.
    __u64 alone_since_ns;  // When that thread's unbroken run of traps began.
    __u64 skipped_ns;      // When the latest trap was skipped; 0 if it was not.
    __u32 epoch;
    __u32 mid_instruction;
    __u64 unused;  // Fills the cache line.
};

// A word, shifted right and masked, must lie in one of the intervals, if there are any.
struct TraplineValueTest {
    __u64 mask;
    __u32 shift;
    __u32 interval_count;
    __u64 low[trapline_max_intervals];
    __u64 width[trapline_max_intervals];
};

// See `arch::OperandTest`.
struct TraplineOperandTest {
    struct TraplineValueTest value;
    __u64 offsets[trapline_max_loads];
    __u8 sizes[trapline_max_loads];
    __u8 load_count;
    __u8 has_base;
    __u8 base;  // A word of `struct pt_regs`.
};

struct TraplinePrecondition {
    __u64 count;
    struct TraplineOperandTest tests[trapline_max_tests];
};

// A filter of code has only a precondition.
struct TraplineFilter {
    __u64 slot;  // 0 if the filter is not in use.
    __u64 changes_only;
    struct TraplineValueTest value;
    struct TraplinePrecondition precondition;
};

// A BPF map that the loader reads and writes through mmap. A system call on a BPF map would make the kernel
// skip the program on that CPU for as long as it lasts, even while it is preempted.
struct TraplineControl {
    struct TraplineHistory histories[trapline_max_filters][trapline_history_size];

    __u64 runs;
    __u64 skipped;
    __u64 doubtful_skips;
    __u64 dropped;
    __u64 unused[4];  // Keeps the counters' cache line apart from what is only read.

    __u64 ring_size;
    __u64 pid_namespace;  // The loader's, which the program learns from the first trap.
    __u32 pid_level;
    __u32 epoch;  // When it changes, each process's next trap is delivered; while it is odd, all are.
    struct TraplineLayout layout;
    __u32 extra_count;
    __u64 words[trapline_max_words];  // To read after a fault on their pages. They end at the first 0.
    struct TraplineExtra extras[trapline_max_extras];
    struct TraplineFilter filters[trapline_max_filters];

    // While the ring is nearly full, a thread's first trap at an instruction gets a record and opens a tally,
    // and its next traps there only add to that. The loader closes the tally when it reads the record. The
    // high half is a hash of the thread, the instruction and the slot, and the low half the count; 0 if free.
    __u64 tallies[trapline_tally_count];
};

enum {
    trapline_has_word = 1,
    trapline_has_previous_word = 2,
    trapline_in_kernel = 4,
    trapline_has_code = 8,
    trapline_in_parents_memory = 16,
    trapline_is_page_fault = 32,  // No trap: the record has only the ids, the slot and its words.
};

// A record is this; then a TraplineKernelPart, for a trap in the kernel; then for each extra a
// TraplineExtra and its bytes, padded to whole words; then the stack; then maybe unused room.
struct TraplineTrap {
    __u64 time_ns;
    __u64 dropped;
    __u64 stack_address;
    __u32 stack_size;
    __u16 stack_offset;  // In words.
    __u16 flags;
    __u32 pid;
    __u32 tid;
    __u32 cpu;
    __u16 extra_count;
    __u16 tally;  // One more than the index of the tally that it has opened; else 0.
    __u64 slot;
    __u64 word;
    __u64 previous_word;
    __u64 thread_pointer;
    char comm[16];
    __u64 registers[trapline_pt_regs_words];
};

struct TraplineKernelPart {
    __u64 registers[trapline_pt_regs_words];
    __u64 chain_size;
    __u64 chain[trapline_max_chain];
    __u8 code[trapline_code_before + trapline_code_after];
};

// A breakpoint in one process, for probe.bpf.c.
struct TraplineSite {
    __u64 address;  // 0 while it is off.
    // The process's own pid namespace, and its id there.
    __u64 namespace_device;
    __u64 namespace_inode;
    __u64 pid;
    struct TraplinePrecondition precondition;
};

// Shared through mmap, as `TraplineControl` is.
struct TraplineSites {
    __u64 lost;
    __u32 tracer_mutex[12];  // A pthread_mutex_t, whose first word has its owner's id while the tracer lives.
    struct TraplineSite sites[trapline_max_sites];
};

// A thread at a uprobe.
struct TraplineArrival {
    __u64 namespace_inode;
    __u64 thread;
    __u64 registers[trapline_pt_regs_words];
};
