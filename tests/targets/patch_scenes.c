// patch_scenes SCENE [NUMBER]: what a patched program may do. Most scenes write until they see that their own
// code has been patched, and print how many writes they have made.
#include "patch_scenes.h"

long counter;
long* pointer;
struct {
    int hits;
    float weight;
    unsigned low : 3, high : 13;
    short level;
} __attribute__((aligned(8))) mixed;

// Too large for the debug registers, with a neighbour on each side.
struct {
    long before, table[16], after;
} __attribute__((aligned(4096))) paged;

static long writes;
static volatile int is_over;

// Each is one short instruction, which the program can look at. The bytes after it let a jump reach far from
// the heap.
#define WRITER(name, instruction)                                                        \
    void name(long* place);                                                              \
    __asm__(".text; .type " #name ", @function; " #name ": .cfi_startproc; " instruction \
            "; xchg %ax, %ax; xchg %ax, %ax; ret; .cfi_endproc; .size " #name ", . - " #name)
WRITER(bump, "incq (%rdi)");
WRITER(bump_atomically, "lock incq (%rdi)");

static int is_patched(void (*writer)(long*)) {
    const unsigned char first = *(volatile unsigned char*)writer;
    return first != 0x48 && first != 0xf0;
}

static void write_until_patched(long* place) {
    for (int more = 100; more != 0; more -= is_patched(bump)) bump(place), writes++;
}

// Sums that do not depend on when the patches come

KEEP void set(long value) {
    counter = value;
}

KEEP void adjust(int by) {
    counter += by;
    mixed.hits -= by;
    mixed.weight += 0.5f;
    BARRIER();
    mixed.high = (unsigned)by;
}

KEEP void left(long turn) {
    set(turn / 3);
    BARRIER();
}

// Its frame is found by the frame pointer.
KEEP void right(long turn) {
    volatile char room[turn % 5 + 1];
    room[0] = 3;
    adjust((int)(turn % 7) - room[0]);
    if (turn % 4 == 0) left(turn);
    BARRIER();
}

KEEP void descend(int depth, long turn) {
    if (depth != 0)
        descend(depth - 1, turn);
    else
        (turn % 3 == 0 ? left : right)(turn);
    BARRIER();
}

KEEP void stray(void) {
    counter = -1;
}

static void* mix(void* turns) {
    for (long turn = 0; turn < (long)turns; turn++) {
        descend((int)(turn % 4), turn);
        // An engine that does not stop the program needs time to patch it.
        if (turn < 400 && turn % 20 == 0) usleep(2000);
    }
    return NULL;
}

static void mixture(long turns) {
    mix((void*)turns);
    pthread_t thread;
    pthread_create(&thread, NULL, mix, (void*)(turns / 2));
    pthread_join(thread, NULL);
    stray();
}

// Every kind of instruction, under a storm of signals

// Runs the instruction on `place`, with flags that follow from `seed` and a value in the red zone. Returns a
// digest of the registers, the flags and that value.
#define FORM(name, instruction, defined_flags)                                                           \
    KEEP static uint64_t name(long* place, uint64_t seed) {                                              \
        uint64_t a = seed % 3 == 0 ? (uint64_t)*place : seed, c = seed * 3, d = seed * 5, si = seed * 7, \
                 flags;                                                                                  \
        register uint64_t r8 __asm__("r8") = seed * 11, r9 __asm__("r9") = 1;                            \
        register long* r13 __asm__("r13") = place - 1;                                                   \
        __asm__ volatile(                                                                                \
            "sub $128, %%rsp; movq %%rcx, %%xmm1; mov %%rdx, -128(%%rsp); cmp %%rcx, %%rsi;" instruction \
            "; xchg %%ax, %%ax; xchg %%ax, %%ax; pushf; pop %[flags];"                                   \
            "add -128(%%rsp), %%r9; add $128, %%rsp"                                                     \
            : "+a"(a), "+c"(c), "+d"(d), "+S"(si), "+r"(r8), "+r"(r9), [flags] "=&b"(flags)              \
            : "D"(place), "r"(r13)                                                                       \
            : "memory", "cc", "xmm1");                                                                   \
        return a + 3 * c + 5 * d + 7 * si + 11 * r8 + 13 * r9 + 17 * (flags & (defined_flags));          \
    }
FORM(store, "mov %%rax, (%%rdi)", 0x8d5)
FORM(store_high_byte, "mov %%ch, 3(%%rdi)", 0x8d5)
FORM(store_short, "mov %%edx, (%%rdi)", 0x8d5)
FORM(store_number, "movw $-2, 5(%%rdi)", 0x8d5)
FORM(store_indexed, "mov %%r8, (%%r13,%%r9,8)", 0x8d5)
FORM(store_vector, "movq %%xmm1, (%%rdi)", 0x8d5)
FORM(store_flag, "seto 7(%%rdi)", 0x8d5)
FORM(add_with_carry, "adc %%rsi, (%%rdi)", 0x8d5)
FORM(decrement, "decl 4(%%rdi)", 0x8d5)
FORM(shift, "shlq %%cl, (%%rdi)", 0xc5)
FORM(flip_bit, "lock btcl $9, (%%rdi)", 0x41)
FORM(exchange, "xchg %%rdx, (%%rdi)", 0x8d5)
FORM(fetch_and_add, "lock xadd %%ecx, (%%rdi)", 0x8d5)
FORM(compare_and_swap, "lock cmpxchg %%rsi, (%%rdi)", 0x8d5)
FORM(in_a_row, "add %%eax, (%%rdi); sub %%ecx, 4(%%rdi)", 0x8d5)

// `often` gets each instruction in each round, and `seldom` in every 64th. Counts the writes to the latter,
// or without one to the former.
static void forms(long signals, long* often, long* seldom) {
    uint64_t (*const all[])(long*, uint64_t) = {
        store,        store_high_byte, store_short,    store_number,     store_indexed,
        store_vector, store_flag,      add_with_carry, decrement,        shift,
        flip_bit,     exchange,        fetch_and_add,  compare_and_swap, in_a_row};
    start_storm(check_place);
    uint64_t seed = 1;
    for (long sent = -1, round = 0; interruptions < signals || round < 200; round++) {
        long* place = seldom != NULL && round % 64 == 0 ? seldom : often;
        long unwatched = *(volatile long*)place;
        if (sent != interruptions) sent = interruptions, next_signal_in(20 + sent % 50);
        for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
            seed = seed * 6364136223846793005 + 1442695040888963407;
            CHECK(all[i](place, seed) == all[i](&unwatched, seed) && *place == unwatched);
        }
        if (seldom == NULL || place == seldom) writes += sizeof all / sizeof *all + 1;
    }
}

// Patching and unpatching under threads and signals

static void bump_in_handler(int signal, siginfo_t* details, void* context) {
    check_place(signal, details, context);
    bump_atomically(&counter);
    __atomic_fetch_add(&writes, 1, __ATOMIC_RELAXED);
    if (!is_over) next_signal_in(500);
}

static void* bump_until_over(void* unused) {
    long own = 0;
    for (; !is_over; own++) {
        bump_atomically(&counter);
        if (own % 256 == 0) usleep(100);
    }
    __atomic_fetch_add(&writes, own, __ATOMIC_RELAXED);
    return unused;
}

static void* page_of(void* address) {
    return (void*)((uintptr_t)address & ~4095UL);
}

static void cycles(long count) {
    pthread_t threads[3];
    start_storm(bump_in_handler);
    next_signal_in(500);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, bump_until_over, NULL);
    for (long cycle = 0; cycle < count; cycle++) {
        while (!is_patched(bump_atomically)) usleep(200);
        usleep(500);
        madvise(page_of(&counter), 4096, MADV_NORMAL);
    }
    is_over = 1;
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    signal(SIGALRM, SIG_IGN);
    CHECK(counter == writes);
}

// Other processes

static void check_fork_is_private(void) {
    const long before = counter;
    const pid_t child = (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (child == 0) {
        for (int i = 0; i < 10; i++) bump(&counter);
        _exit(counter != before + 10);
    }
    int status = 1;
    waitpid(child, &status, 0);
    CHECK(status == 0 && counter == before);
    writes += 10;
}

static void forks(void) {
    write_until_patched(&counter);
    check_fork_is_private();
    if (vfork() == 0) {
        bump(&counter);
        _exit(0);
    }
    writes++;
    write_until_patched(&counter);
    CHECK(counter == writes - 10);
}

// What the program does to the memory

static sigjmp_buf recovery;
static long* volatile expected_fault;

static void on_fault(int signal, siginfo_t* details, void* context) {
    (void)signal;
    void* frames[16];
    CHECK(((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP] == (greg_t)bump && !is_patched(bump));
    CHECK(details->si_addr == expected_fault && backtrace(frames, 16) >= 5);
    siglongjmp(recovery, 1);
}

static void expect_fault_at(long* place) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, NULL);
    expected_fault = place;
    if (sigsetjmp(recovery, 1) != 0) return;
    bump(place);
    CHECK(!"reached");
}

static long* map_page(void* place) {
    return mmap(place, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0),
                -1, 0);
}

static void change_memory(const char* how) {
    pointer = strcmp(how, "heap") == 0 ? calloc(1, sizeof(long)) : map_page(NULL);
    write_until_patched(pointer);
    long expected = writes;
    if (strcmp(how, "discard") == 0) {
        madvise(pointer, 4096, MADV_DONTNEED);
        expected = 0;
    } else if (strcmp(how, "discard_in_child") == 0) {
        if (vfork() == 0) _exit(madvise(pointer, 4096, MADV_DONTNEED));
        expected = 0;
    } else if (strcmp(how, "replace") == 0) {
        // The old page then holds what the new one does.
        while (*pointer != 0) __atomic_store_n(pointer, 0, __ATOMIC_RELAXED), writes++;
        map_page(pointer);
        expected = 0;
    } else if (strcmp(how, "protect") == 0) {
        mprotect(pointer, 4096, PROT_READ);
        expect_fault_at(pointer);
        mprotect(pointer, 4096, PROT_READ | PROT_WRITE);
    } else if (strcmp(how, "null") == 0) {
        expect_fault_at(NULL);
    } else if (strcmp(how, "move") == 0) {
        pointer = calloc(1, sizeof(long));
        expected = 0;
    }
    for (int i = 0; i < 1000; i++) bump(pointer), writes++;
    CHECK(*pointer == expected + 1000);
}

// Neighbours on a protected page

static void* bump_neighbour(void* unused) {
    for (int i = 0; i < 200000; i++) bump_atomically(&paged.after);
    return unused;
}

KEEP static void store_pair(long* place) {
    __asm__ volatile("movups %%xmm1, (%0); xchg %%ax, %%ax; xchg %%ax, %%ax" ::"r"(place) : "memory");
}

static void beside(const char* how) {
    write_until_patched(&paged.before);
    const long before = paged.before;
    writes = 0;
    if (strcmp(how, "threads") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, bump_neighbour, NULL);
        for (; writes < 20; writes++) bump_atomically(&paged.table[15]);
        bump_neighbour(NULL);
        pthread_join(thread, NULL);
        CHECK(paged.after == 400000);
    } else if (strcmp(how, "straddle") == 0) {
        for (int i = 0; i < 1000; i++) store_pair(&paged.after);
        store_pair(&paged.table[15]), writes++;
    } else if (strcmp(how, "own_keys") == 0) {
        const int key = pkey_alloc(0, PKEY_DISABLE_WRITE);
        CHECK(key == 1 && !is_patched(bump));
    } else if (strcmp(how, "protect") == 0) {
        mprotect(&paged, 4096, PROT_READ);
        expect_fault_at(&paged.before);
        mprotect(&paged, 4096, PROT_READ | PROT_WRITE);
    } else if (strcmp(how, "fork") == 0) {
        check_fork_is_private();
        writes = 0;
    }
    bump(&paged.before), bump(paged.table), writes++;
    CHECK(paged.before == before + 1);
}

static void unload(const char* library) {
    for (int round = 0; round < 3; round++) {
        void* handle = dlopen(library, RTLD_NOW);
        void (*writer)(long*) = (void (*)(long*))dlsym(handle, "bump_in_library");
        for (int more = 100; more != 0; more -= is_patched(writer)) writer(&counter), writes++;
        dlclose(handle);
    }
    CHECK(counter == writes);
}

#ifdef AS_LIBRARY
WRITER(bump_in_library, "incq (%rdi)");
__asm__(".globl bump_in_library");
#endif

static void system_call_between(void) {
    int ends[2];
    const long value = 1000000000;
    CHECK(pipe(ends) == 0 && write(ends[1], &value, 8) == 8);
    write_until_patched(&counter);
    CHECK(read(ends[0], &counter, 8) == 8);
    write_until_patched(&counter);
}

// For attaching: `p` writes until it is patched, `w` writes, `f` forks, and `c` sums up the program's own
// code.
static void serve(void) {
    extern const unsigned char __executable_start[] __attribute__((weak)), etext[] __attribute__((weak));
    for (int request; (request = getchar()) != EOF; fflush(stdout)) {
        uint64_t sum = 0;
        if (request == 'p') write_until_patched(&counter);
        if (request == 'w') bump(&counter), writes++;
        if (request == 'f') check_fork_is_private();
        if (request == 'c')
            for (const unsigned char* byte = __executable_start; byte != etext; byte++)
                sum = sum * 31 + *byte;
        printf("%lu\n", request == 'c' ? sum : (uint64_t)counter);
    }
}

int main(int argc, char** argv) {
    const char* scene = argv[1];
    const long number = argc > 2 ? atol(argv[2]) : 0;
    void* frame;
    backtrace(&frame, 1);  // Loads the unwinder.
    if (strcmp(scene, "mixture") == 0) mixture(number);
    if (strcmp(scene, "forms") == 0) forms(number, &counter, NULL);
    if (strcmp(scene, "forms_beside") == 0) forms(number, &paged.before, paged.table);
    if (strcmp(scene, "beside") == 0) beside(argv[2]);
    if (strcmp(scene, "cycles") == 0) cycles(number);
    if (strcmp(scene, "forks") == 0) forks();
    if (strcmp(scene, "memory") == 0) change_memory(argv[2]);
    if (strcmp(scene, "unload") == 0) unload(argv[2]);
    if (strcmp(scene, "with_library") == 0 && dlopen(argv[2], RTLD_NOW) != NULL)
        for (; writes < 100; writes++) bump(&counter);
    if (strcmp(scene, "syscall") == 0) system_call_between();
    if (strcmp(scene, "crash") == 0) write_until_patched(&counter), bump(NULL);
    if (strcmp(scene, "abort") == 0) write_until_patched(&counter), abort();
    if (strcmp(scene, "wide") == 0)
        for (; writes < 500; writes++)
            __asm__ volatile("movups (%0), %%xmm1; movups %%xmm1, (%0)" ::"r"(&counter) : "xmm1");
    if (strcmp(scene, "serve") == 0) serve();
    printf("%ld\n", writes);
}
