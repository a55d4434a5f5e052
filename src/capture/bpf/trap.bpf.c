// Runs in the kernel at each trap, on the thread that trapped, with interrupts off.
//
// The verifier checks a function that is not static once, whatever the paths that lead to it. That keeps
// loading quick, at the price of passing only numbers: the functions find the record in `scratch`.
#include <linux/bpf.h>
#include <linux/bpf_perf_event.h>

#include "capture/bpf/tests.bpf.h"

// The kernel lends its helpers for reading memory only to programs that declare a compatible licence.
char licence[] SEC("license") = "Dual MIT/GPL";

enum {
    // A thread must have had a slot to itself for this long before its traps are skipped.
    alone_for_ns = 10 * 1000 * 1000,
    // Another thread's trap this soon after a skip may belong to a store that came before the skip's read.
    doubt_within_ns = 200 * 1000,
    stack_end_lasts_ns = 10 * 1000 * 1000,
    stack_end_count = 64,
    // Of a stack that is larger than its copy, so many pages at the outer end are taken as extras.
    outer_pages = 48,
    largest_stack = 8 << 20,
    max_before_stack = (8 << 10) + outer_pages * (sizeof(struct TraplineExtra) + trapline_page_size),
};

_Static_assert(sizeof(struct TraplineTrap) + sizeof(struct TraplineKernelPart) +
                       trapline_max_extras * (sizeof(struct TraplineExtra) + trapline_max_extra_size) <
                   8 << 10,
               "what precedes the stack must fit");
_Static_assert(max_before_stack + trapline_max_stack + trapline_page_size <= trapline_longest_record,
               "the loader must be able to read any record");

// Where readable memory ended above one page of a stack that is not a thread's own.
struct StackEnd {
    __u64 page;
    __u64 end;
    __u64 time_ns;
    __u64 pid;
};

struct Scratch {
    struct StackEnd stack_ends[stack_end_count];
    __u64 mm;
    __u64 parent;     // Its task.
    __u64 size;       // Of the record so far.
    __u64 stack_end;  // If the stack is the thread's own, and larger than its copy; else 0.
    union {
        struct {
            struct TraplineTrap trap;
            struct TraplineKernelPart kernel;
        };
        __u8 bytes[max_before_stack + trapline_max_stack + trapline_page_size];
    };
};

// One entry for each CPU: the values of a per-CPU map cannot be this large.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct Scratch));
} scratch SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

struct TraplineControl control;

static __always_inline struct Scratch* own_scratch(void) {
    const __u32 cpu = bpf_get_smp_processor_id();
    return bpf_map_lookup_elem(&scratch, &cpu);
}

static __always_inline __u64 kernel_word(__u64 address) {
    __u64 word;
    bpf_probe_read_kernel(&word, sizeof word, (const void*)address);
    return word;
}

static __always_inline long read_either(void* to, __u64 size, __u64 address) {
    return (__s64)address < 0 ? bpf_probe_read_kernel(to, size, (const void*)address)
                              : bpf_probe_read_user(to, size, (const void*)address);
}

// The task's id in the loader's pid namespace, or 0. No helper gives it for a task in a nested one.
__noinline int visible_id(__u64 task) {
    const __u64 pid = kernel_word(task + control.layout.task_thread_pid);
    const __u32 level = (__u32)kernel_word(pid + control.layout.pid_level);
    if (!control.pid_namespace) control.pid_level = level;
    // A `struct upid` is the number, then the namespace.
    const __u64 upid = pid + control.layout.pid_numbers + 16 * (__u64)control.pid_level;
    if (!control.pid_namespace) control.pid_namespace = kernel_word(upid + 8);
    if (level < control.pid_level || kernel_word(upid + 8) != control.pid_namespace) return 0;
    return (__u32)kernel_word(upid);
}

static __always_inline void identify(struct Scratch* own, __u64 task) {
    own->mm = kernel_word(task + control.layout.task_mm);
    own->parent = kernel_word(task + control.layout.task_real_parent);
    if (own->mm && own->mm == kernel_word(own->parent + control.layout.task_mm)) {
        own->trap.flags |= trapline_in_parents_memory;
    }
    if (control.pid_namespace && control.pid_level == 0) {
        const __u64 ids = bpf_get_current_pid_tgid();
        own->trap.pid = ids >> 32;
        own->trap.tid = (__u32)ids;
    } else {
        own->trap.tid = visible_id(task);
        own->trap.pid = visible_id(kernel_word(task + control.layout.task_group_leader));
    }
}

// The process's place in the filter's histories, which it takes if it has none; -1 if there is no room.
__noinline int find_history(__u32 index, __u64 pid) {
    struct TraplineHistory* histories = control.histories[at_most(index, trapline_max_filters - 1)];
#pragma nounroll
    for (__u32 i = 0; i < trapline_history_probes; ++i) {
        const __u32 place = (pid + i) % trapline_history_size;
        if (histories[place].pid == pid) return place;
    }
#pragma nounroll
    for (__u32 i = 0; i < trapline_history_probes; ++i) {
        const __u32 place = (pid + i) % trapline_history_size;
        const __u64 owner = __sync_val_compare_and_swap(&histories[place].pid, 0, pid);
        if (owner == 0 || owner == pid) return place;
    }
    return -1;
}

__noinline int passes(__u32 index, __u64 word, __u64 previous) {
    const struct TraplineFilter* filter = &control.filters[at_most(index, trapline_max_filters - 1)];
    const struct TraplineValueTest* test = &filter->value;
    if (filter->changes_only && tested_bits(test, word) == tested_bits(test, previous)) return 0;
    return is_in_intervals(test, word);
}

__noinline int test_fails(__u32 index, __u32 test) {
    const struct Scratch* own = own_scratch();
    const struct TraplineFilter* filter = &control.filters[at_most(index, trapline_max_filters - 1)];
    return own && operand_fails(&filter->precondition.tests[at_most(test, trapline_max_tests - 1)],
                                own->trap.registers);
}

__noinline int fails_precondition(__u32 index) {
    const __u64 count = control.filters[at_most(index, trapline_max_filters - 1)].precondition.count;
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_tests && i < count; ++i) {
        if (test_fails(index, i)) return !(*(volatile __u32*)&control.epoch & 1);
    }
    return 0;
}

// The traps of one string instruction must reach the reader together, or not at all.
__noinline int is_mid_instruction(__u64 ip) {
    __u64 code;
    return bpf_probe_read_user(&code, sizeof code, (const void*)ip) != 0 || trapline_may_repeat(code);
}

// Null if there is no room. A child of vfork has its parent's.
static __always_inline struct TraplineHistory* history_of(const struct Scratch* own, __u32 index) {
    const __u32 pid = own->trap.flags & trapline_in_parents_memory
                          ? visible_id(kernel_word(own->parent + control.layout.task_group_leader))
                          : own->trap.pid;
    const int place = pid ? find_history(index, pid) : -1;
    if (place < 0) return 0;
    return &control.histories[at_most(index, trapline_max_filters - 1)]
                             [at_most(place, trapline_history_size - 1)];
}

// Notes the trap in its process's history, and says whether filter `index` lets it be skipped.
__noinline int may_skip(__u32 index, __u64 ip) {
    struct Scratch* own = own_scratch();
    struct TraplineHistory* history = own ? history_of(own, index) : 0;
    if (!history) return 0;
    struct TraplineTrap* trap = &own->trap;
    if (!(trap->flags & trapline_has_word)) {
        history->mm = 0;
        return 0;
    }

    const __u64 now = trap->time_ns;
    trap->previous_word = __sync_lock_test_and_set(&history->word, trap->word);
    const __u64 skipped_ns = __sync_lock_test_and_set(&history->skipped_ns, 0);
    if (history->mm == own->mm) {
        trap->flags |= trapline_has_previous_word;
    } else {
        history->mm = own->mm;
        history->thread = 0;
    }
    if (__sync_lock_test_and_set(&history->thread, trap->tid) != trap->tid) {
        history->alone_since_ns = now;
        // If the skip saw what this thread sees, it is in doubt for longer: this CPU may have been held up.
        const __s64 window = trap->previous_word == trap->word ? alone_for_ns : doubt_within_ns;
        if (skipped_ns && (__s64)(now - skipped_ns) < window)
            __sync_fetch_and_add(&control.doubtful_skips, 1);
    }

    const int passed = passes(index, trap->word, trap->previous_word);
    const __u32 mid_instruction = trap->flags & trapline_in_kernel ? 1 : is_mid_instruction(ip);
    const __u32 epoch = *(volatile __u32*)&control.epoch;
    const __u32 unsettled = (history->epoch ^ epoch) | (epoch & 1);
    const __u32 needed = passed | mid_instruction | history->mid_instruction | unsettled;
    history->mid_instruction = mid_instruction;
    history->epoch = epoch;
    if (needed || (__s64)(now - history->alone_since_ns) < alone_for_ns) return 0;

    // Either another thread's trap sees this skip, or this one sees that thread.
    __sync_lock_test_and_set(&history->skipped_ns, now);
    return *(volatile __u64*)&history->thread == trap->tid;
}

static __always_inline int has_filters(void) {
    __u64 slots = 0;
#pragma unroll
    for (int i = 0; i < trapline_max_filters; ++i) slots |= control.filters[i].slot;
    return slots != 0;
}

__noinline int is_filtered_out(__u64 slot, __u64 ip) {
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_filters; ++i) {
        if (control.filters[i].slot != slot) continue;
        return control.filters[i].precondition.count ? fails_precondition(i) : may_skip(i, ip);
    }
    return 0;
}

__noinline int add_extra(__u64 address, __u64 size) {
    struct Scratch* own = own_scratch();
    if (!own) return 0;
    const struct TraplineExtra extra = {address, size};
    __u8* to = own->bytes + at_most(own->size, max_before_stack);
    if (read_either(to + sizeof extra, at_most(size, trapline_page_size), address) != 0) return 0;
    __builtin_memcpy(__builtin_assume_aligned(to, 8), &extra, sizeof extra);
    own->size += sizeof extra + (size + 7) / 8 * 8;
    own->trap.extra_count += 1;
    return 0;
}

// The callers of a function with a large frame are there. Pages that are not resident are left out.
__noinline int add_outer_pages(__u64 copy_end, __u64 stack_end) {
    __u64 page = (stack_end - 1) & -(__u64)trapline_page_size;
#pragma nounroll
    for (int count = 0; count < outer_pages && page + trapline_page_size > copy_end; ++count) {
        add_extra(page, trapline_page_size);
        page -= trapline_page_size;
    }
    return 0;
}

// Copies what lies `offset` bytes into the stack, up to the end of that page or to `size`. Returns how far
// that is, negated if the page is not resident; then the copy is zeros, as an untouched page is.
__noinline int copy_stack_page(__u64 offset, __u64 size) {
    struct Scratch* own = own_scratch();
    if (!own) return 0;
    const __u64 from = own->trap.stack_address + offset;
    const __u64 rest_of_page = trapline_page_size - from % trapline_page_size;
    const __u64 count = at_most(at_most(size - offset, rest_of_page), trapline_page_size);
    __u8* to = own->bytes + at_most(own->size + offset, max_before_stack + trapline_max_stack);
    const int reached = offset + count;
    return bpf_probe_read_user(to, count, (const void*)from) == 0 ? reached : -reached;
}

// Returns the size up to the end of the last page that could be read.
__noinline int copy_stack_around_holes(__u64 size) {
    volatile __u64 offset = 0;
    volatile int readable = 0;
#pragma nounroll
    for (int page = 0; page <= trapline_max_stack / trapline_page_size && offset < size; ++page) {
        const int reached = copy_stack_page(offset, size);
        const int hole = reached >> 31;
        offset = (reached ^ hole) - hole;
        readable = (readable & hole) | (reached & ~hole);
    }
    return readable;
}

static __always_inline struct StackEnd* stack_end_for(struct Scratch* own) {
    return &own->stack_ends[own->trap.registers[trapline_pt_regs_sp] / trapline_page_size % stack_end_count];
}

static __always_inline int is_learnt(const struct Scratch* own, const struct StackEnd* end) {
    return end->page == own->trap.registers[trapline_pt_regs_sp] / trapline_page_size &&
           end->pid == own->trap.pid && own->trap.time_ns - end->time_ns < stack_end_lasts_ns;
}

// Sets the address of the live part of the stack, and returns its size.
__noinline int measure_stack(void) {
    struct Scratch* own = own_scratch();
    if (!own) return 0;
    const __u64 sp = own->trap.registers[trapline_pt_regs_sp];
    const __u64 page = sp & -(__u64)trapline_page_size;
    __u64 begin = (sp & -8ULL) - trapline_red_zone;
    __u64 unused;
    if (begin < page && bpf_probe_read_user(&unused, sizeof unused, (const void*)begin) != 0) begin = page;
    own->trap.stack_address = begin;
    own->stack_end = 0;
    if (!own->mm) return 0;

    // The main thread's stack ends where the kernel began it, and libc puts another thread's control
    // block just above its stack. The end of any other, such as a fibre's, is found by trying.
    const __u64 main_end = kernel_word(own->mm + control.layout.mm_start_stack) + 8;
    const __u64 own_end = own->trap.tid == own->trap.pid ? main_end : own->trap.thread_pointer;
    if (own_end - (begin + trapline_max_stack) < largest_stack - trapline_max_stack) own->stack_end = own_end;
    __u64 above = at_most(main_end - sp - 1, own->trap.thread_pointer - sp - 1);
    const struct StackEnd* end = stack_end_for(own);
    if (is_learnt(own, end)) above = at_most(above, end->end - sp - 1);
    return at_most(at_most(above, trapline_max_stack) + 1 + sp - begin, trapline_max_stack) & -8ULL;
}

// Copies `size` bytes of stack into the scratch record, or as many as there are; returns how many.
__noinline int copy_stack(__u64 size, int is_cut_short) {
    struct Scratch* own = own_scratch();
    if (!own) return 0;
    size = at_most(size, trapline_max_stack);
    __u8* to = own->bytes + at_most(own->size, max_before_stack);
    if (bpf_probe_read_user(to, size, (const void*)own->trap.stack_address) == 0) return size;
    const int readable = copy_stack_around_holes(size);
    struct StackEnd* end = stack_end_for(own);
    if (!is_cut_short && !is_learnt(own, end)) {
        *end = (struct StackEnd){own->trap.registers[trapline_pt_regs_sp] / trapline_page_size,
                                 own->trap.stack_address + readable, own->trap.time_ns, own->trap.pid};
    }
    return readable;
}

// A wake-up costs more than the rest of this program, so there is one for each eighth of the ring.
static __always_inline int wake_flag(__u64 used, __u64 size) {
    const __u64 eighth = control.ring_size / 8;
    const int crosses = ((used + size + BPF_RINGBUF_HDR_SZ) ^ used) >= eighth;
    return crosses ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

// The verifier must know the `room` that is reserved.
static __always_inline int deliver_with_room(const struct Scratch* own, __u64 used, const __u64 room) {
    const __u64 wake = wake_flag(used, sizeof own->trap + room);
    struct TraplineTrap* record = bpf_ringbuf_reserve(&ring, sizeof *record + room, 0);
    if (!record) return 0;
    const void* stack = (const void*)own->trap.stack_address;
    if (bpf_probe_read_user(record + 1, at_most(own->trap.stack_size, room), stack) != 0) {
        bpf_ringbuf_discard(record, wake);
        return 0;
    }
    *record = own->trap;
    bpf_ringbuf_submit(record, wake);
    return 1;
}

// Delivers the usual record, of a TraplineTrap and a stack without holes, with one copy of the stack and
// not two. While a debug register is on, the kernel's `rep movsb` is slow.
__noinline int deliver_in_place(__u64 used) {
    const struct Scratch* own = own_scratch();
    if (!own) return 0;
    const __u64 size = own->trap.stack_size;
    if (size <= 1024) return deliver_with_room(own, used, 1024);
    if (size <= 4096) return deliver_with_room(own, used, 4096);
    if (size <= 12288) return deliver_with_room(own, used, 12288);
    if (size <= 32768) return deliver_with_room(own, used, 32768);
    return deliver_with_room(own, used, 65536);
}

// Opens the tally at `index` if it is free, or adds to it if it has that key. Returns whether it did.
__noinline int try_tally(__u32 index, __u64 key, int opens) {
    __u64* tally = &control.tallies[index % trapline_tally_count];
    const __u64 seen = *(volatile __u64*)tally;
    if (opens) return seen == 0 && __sync_val_compare_and_swap(tally, 0, key) == 0;
    return ((seen + 1) ^ key) >> 32 == 0 && __sync_val_compare_and_swap(tally, seen, seen + 1) == seen;
}

// For a trap that has no room for its details. It delivers only the registers, and only if the thread has no
// open tally at that instruction. Returns whether the trap has got a record.
__noinline int deliver_or_count(void) {
    struct Scratch* own = own_scratch();
    if (!own) return 0;
    struct TraplineTrap* trap = &own->trap;
    // The kernel's instruction would not tell which system call it was.
    if (trap->flags & trapline_in_kernel) return 0;
    const __u64 golden_ratio = 0x9e3779b97f4a7c15;
    __u64 hash = (trap->registers[trapline_pt_regs_ip] ^ (__u64)trap->tid << 40) * golden_ratio;
    hash = (hash ^ hash >> 32 ^ trap->slot) * golden_ratio;
    hash = (hash ^ hash >> 32) * golden_ratio;
    const __u64 key = (hash >> 32 | 1) << 32;
    const __u32 first = (__u32)hash >> 8;
#pragma nounroll
    for (__u32 i = 0; i < trapline_tally_probes; ++i) {
        if (try_tally(first + i, key, 0)) return 0;
    }
#pragma nounroll
    for (__u32 i = 0; i < trapline_tally_probes; ++i) {
        if (!try_tally(first + i, key, 1)) continue;
        const __u32 index = (first + i) % trapline_tally_count;
        trap->tally = index + 1;
        trap->stack_size = trap->extra_count = 0;
        trap->stack_offset = sizeof *trap / 8;
        const __u64 wake = wake_flag(bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA), sizeof *trap);
        if (bpf_ringbuf_output(&ring, trap, sizeof *trap, wake) == 0) return 1;
        control.tallies[index] = 0;
        break;
    }
    return 0;
}

// Returns whether the trap has got a record.
__noinline int deliver(void) {
    struct Scratch* own = own_scratch();
    if (!own) return 0;
    // A short stack is better than a lost trap.
    const __u64 eighth = control.ring_size / 8;
    const __u64 used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    own->trap.dropped = control.dropped;
    if (used >= 7 * eighth + eighth / 2 && !(own->trap.flags & trapline_in_kernel)) return deliver_or_count();
    const __u64 limit = used < 6 * eighth ? trapline_max_stack : used < 7 * eighth ? 2048 : 512;
    const __u64 live = measure_stack();
    own->trap.stack_size = at_most(live, limit);
    if (own->stack_end && used < 4 * eighth) add_outer_pages(own->trap.stack_address + live, own->stack_end);
    own->trap.stack_offset = own->size / 8;
    const int is_usual = own->size == sizeof own->trap && used < 4 * eighth;
    if (is_usual && deliver_in_place(used)) return 1;

    own->trap.stack_size = copy_stack(own->trap.stack_size, live > limit || own->stack_end);
    const __u64 size = at_most(own->size + own->trap.stack_size, sizeof own->bytes);
    const __u64 wake = wake_flag(bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA), size);
    // For a trap in the kernel, the helper fails rather than wait for another CPU.
#pragma nounroll
    for (int attempt = 0; attempt < 4; ++attempt) {
        if (bpf_ringbuf_output(&ring, own->bytes, size, wake) == 0) return 1;
    }
    return deliver_or_count();
}

static __always_inline void copy_registers(__u64* to, const struct bpf_perf_event_data* context) {
#pragma unroll
    for (int i = 0; i < trapline_pt_regs_words; ++i) to[i] = ((const volatile __u64*)&context->regs)[i];
}

static __always_inline void add_kernel_part(struct Scratch* own, struct bpf_perf_event_data* context) {
    struct TraplineKernelPart* kernel = &own->kernel;
    copy_registers(kernel->registers, context);
    const long chain_bytes = bpf_get_stack(context, kernel->chain, sizeof kernel->chain, 0);
    kernel->chain_size = chain_bytes > 0 ? (__u64)chain_bytes / 8 : 0;
    const __u64 code = kernel->registers[trapline_pt_regs_ip] - trapline_code_before;
    if (bpf_probe_read_kernel(kernel->code, sizeof kernel->code, (const void*)code) == 0) {
        own->trap.flags |= trapline_has_code;
    }
    const long user = own->mm ? bpf_task_pt_regs(bpf_get_current_task_btf()) : 0;
    bpf_probe_read_kernel(own->trap.registers, sizeof own->trap.registers, (const void*)user);
    own->size += sizeof *kernel;
}

SEC("perf_event")
int trapline_trap(struct bpf_perf_event_data* context) {
    // First of all, since other threads run on.
    const __u64 slot = context->addr;
    __u64 word;
    const long failed = read_either(&word, sizeof word, slot & -8ULL);

    struct Scratch* own = own_scratch();
    if (!own) return 0;
    struct TraplineTrap* trap = &own->trap;
    const __u64 ip = ((const volatile __u64*)&context->regs)[trapline_pt_regs_ip];
    trap->time_ns = bpf_ktime_get_ns();
    trap->slot = slot;
    trap->word = word;
    trap->flags = (failed ? 0 : trapline_has_word) | (ip >> 63) * trapline_in_kernel;
    __sync_fetch_and_add(&control.runs, 1);
    const __u64 task = bpf_get_current_task();
    identify(own, task);
    copy_registers(trap->registers, context);
    if (slot && has_filters() && is_filtered_out(slot, ip)) {
        __sync_fetch_and_add(&control.skipped, 1);
        return 0;
    }

    own->size = sizeof *trap;
    if (trap->flags & trapline_in_kernel) add_kernel_part(own, context);
    trap->extra_count = trap->tally = 0;
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_extras && i < control.extra_count; ++i) {
        add_extra(control.extras[i].address, at_most(control.extras[i].size, trapline_max_extra_size));
    }
    trap->cpu = bpf_get_smp_processor_id();
    trap->thread_pointer = kernel_word(task + control.layout.task_thread_pointer);
    bpf_get_current_comm(trap->comm, sizeof trap->comm);
    if (!deliver()) __sync_fetch_and_add(&control.dropped, 1);
    return 0;  // No perf sample.
}

// Puts the record's word into the history of filter `index`, and the word that was there into the record.
__noinline int exchange_word(__u32 index) {
    struct Scratch* own = own_scratch();
    struct TraplineHistory* history = own ? history_of(own, index) : 0;
    if (!history) return 0;
    own->trap.previous_word = __sync_lock_test_and_set(&history->word, own->trap.word);
    if (history->mm == own->mm) own->trap.flags |= trapline_has_previous_word;
    return 0;
}

__noinline int deliver_word(__u64 address) {
    struct Scratch* own = own_scratch();
    if (!own) return 0;
    struct TraplineTrap* trap = &own->trap;
    // Before the reading, so that the word has every write whose trap is earlier.
    trap->time_ns = bpf_ktime_get_ns();
    if (bpf_probe_read_user(&trap->word, sizeof trap->word, (const void*)address) != 0) return 0;
    trap->slot = address;
    trap->flags = trapline_is_page_fault | trapline_has_word;
    identify(own, bpf_get_current_task());
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_filters; ++i) {
        if ((control.filters[i].slot & -8ULL) == address) exchange_word(i);
    }
    trap->dropped = control.dropped;
    trap->stack_size = trap->extra_count = trap->tally = 0;
    trap->stack_offset = sizeof *trap / 8;
    const __u64 wake = wake_flag(bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA), sizeof *trap);
    bpf_ringbuf_output(&ring, trap, sizeof *trap, wake);
    return 0;
}

// Runs once the kernel has handled a page fault, before the thread tries its access again.
SEC("perf_event")
int trapline_page_fault(struct bpf_perf_event_data* context) {
    const __u64 address = context->addr;
#pragma nounroll
    for (__u32 i = 0; i < trapline_max_words && control.words[i]; ++i) {
        if ((control.words[i] ^ address) < trapline_page_size) deliver_word(control.words[i]);
    }
    return 0;
}
