// watch_accesses SCENE: one kind of access, or one kind of stack above it.
#include "target.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <ucontext.h>

volatile long word;
_Alignas(64) unsigned char slab[16384];
_Alignas(4096) volatile long shared_page[512];
void (*volatile handler)(void);

volatile enum { closed, ajar = 4 } door;
volatile bool lit;
volatile double ratio;
volatile short level;
char* volatile cursor;

OUTLINED void set_word(long value) {
    word = value;
}

OUTLINED void set_typed(void) {
    door = ajar;
    lit = true;
    ratio = 0.25;
    level = -3;
    cursor = (char*)0xbeef0;
}

OUTLINED void store_unaligned(uint64_t value) {
    memcpy(slab + 5, &value, sizeof value);
    BARRIER();
}

OUTLINED void straddle(void) {
    store_unaligned(0x0807060504030201);
    *(volatile char*)&slab[4] = 9;
    *(volatile char*)&slab[13] = 9;
    *(volatile char*)&slab[12] = 0;
}

typedef int Vector __attribute__((vector_size(16)));

OUTLINED void store_vector(Vector value) {
    *(Vector*)slab = value;
}

OUTLINED void clear_vector(void) {
#ifdef __x86_64__
    __asm__ volatile("pxor %%xmm0, %%xmm0; movups %%xmm0, %0" : "=m"(*(Vector*)slab) : : "xmm0");
#else
    __asm__ volatile("stp xzr, xzr, %0" : "=Q"(*(Vector*)slab));
#endif
}

OUTLINED void vectors(void) {
    store_vector((Vector){11, 22, 33, 44});
    clear_vector();
    BARRIER();
}

#ifdef __x86_64__
OUTLINED void fill(void* start, size_t size, int byte) {
    __asm__ volatile("rep stosb" : "+D"(start), "+c"(size) : "a"(byte) : "memory");
}

OUTLINED void repeat(void) {
    fill(slab + 8192, 8, 0x22);
    fill(slab, sizeof slab, 0x33);
    fill(slab + 8192, 8, 0x33);
    BARRIER();
}

OUTLINED void do_nothing(void) {
    BARRIER();
}

OUTLINED void call_handler(void) {
    __asm__ volatile("call *handler(%%rip)" : : : "memory");  // @call_handler
}

__attribute__((naked)) OUTLINED void jump_to_handler(void) {
    __asm__("jmp *handler(%rip)");
}

OUTLINED void push_handler(void) {
    __asm__ volatile("push handler(%%rip); .cfi_adjust_cfa_offset 8; pop %%rax; .cfi_adjust_cfa_offset -8"
                     :
                     :
                     : "rax");
}

OUTLINED void transfers(void) {
    handler = do_nothing;
    call_handler();
    jump_to_handler();
    push_handler();
    BARRIER();
}

// The return address lands in slab[8184..8192].
OUTLINED void call_on_slab(void) {
    __asm__ volatile("xchg %0, %%rsp; call do_nothing; xchg %0, %%rsp" : : "b"(slab + 8192) : "memory");
}
#endif

OUTLINED void receive(void) {
    int ends[2];
    const long message = 7007;
    if (pipe(ends) != 0 || write(ends[1], &message, sizeof message) < 0) abort();
    if (read(ends[0], (void*)&word, sizeof word) != sizeof word) abort();
}

static int compare(const void* a, const void* b) {
    word = 1;
    return *(const int*)a - *(const int*)b;
}

OUTLINED void sort(void) {
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, compare);
    BARRIER();
}

OUTLINED void use_plugin(void) {
    void* plugin = dlopen(getenv("PLUGIN"), RTLD_NOW);
    ((void (*)(volatile long*))dlsym(plugin, "plugin_store"))(&word);
    dlclose(plugin);
}

OUTLINED void on_signal(int number) {
    word = word + (number != 0);
}

OUTLINED void take_signals(void) {
    const int numbers[] = {SIGSEGV, SIGTRAP, SIGRTMIN + 1, SIGUSR1};
    for (int i = 0; i < 4; i++) {
        struct sigaction action = {.sa_handler = on_signal};
        sigfillset(&action.sa_mask);
        sigaction(numbers[i], &action, NULL);
    }
    for (int i = 0; i < 12; i++) raise(numbers[i % 4]);
#ifdef __x86_64__
    __asm__ volatile("int3");
#else
    raise(SIGTRAP);                                            // A handler would return to the breakpoint.
#endif
    printf("%ld\n", word);
}

// Stays until its input ends, since code made at run time can only be read from a live process.
OUTLINED void run_generated(void) {
#ifdef __x86_64__
    static const unsigned char store[] = {0x48, 0x89, 0x37, 0xc3};  // mov [rdi], rsi; ret
#else
    static const uint32_t store[] = {0xf9000001, 0xd65f03c0};  // str x1, [x0]; ret
#endif
    unsigned char* code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(code, 0xcc, 4096);
    memcpy(code + 256, store, sizeof store);
    __builtin___clear_cache((char*)code, (char*)code + 4096);
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE* map = fopen(path, "w");
    fprintf(map, "%lx %zx generated_store\n", (unsigned long)(code + 256), sizeof store);
    fclose(map);
    ((void (*)(volatile long*, long))(code + 256))(&word, 61);
    while (getchar() != EOF) continue;
    unlink(path);
}

OUTLINED void fibre_body(void) {
    set_word(5);
    BARRIER();
}

// Its stack is one page, with nothing readable on either side.
OUTLINED void run_fibre(void) {
    static ucontext_t home, fibre;
    char* pages = mmap(NULL, 3 * 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_READ | PROT_WRITE);
    getcontext(&fibre);
    fibre.uc_stack = (stack_t){.ss_sp = pages + 4096, .ss_size = 4096};
    fibre.uc_link = &home;
    makecontext(&fibre, fibre_body, 0);
    swapcontext(&home, &fibre);
}

// For each byte of input, changes shared_page[0] through another mapping, and answers.
OUTLINED void write_through_alias(void) {
    const int file = memfd_create("alias", 0);
    if (ftruncate(file, 4096) != 0) abort();
    mmap((void*)shared_page, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    volatile long* alias = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    for (puts("ready"); getchar() != EOF; puts("done")) *alias = *alias + 1;
}

int main(int argc, char** argv) {
    static const struct {
        const char* name;
        void (*play)(void);
    } scenes[] = {
#ifdef __x86_64__
        {"repeat", repeat},
        {"transfers", transfers},
        {"return-address", call_on_slab},
#endif
        {"typed", set_typed},
        {"straddle", straddle},
        {"vectors", vectors},
        {"receive", receive},
        {"sort", sort},
        {"plugin", use_plugin},
        {"signals", take_signals},
        {"generated", run_generated},
        {"fibre", run_fibre},
        {"alias", write_through_alias},
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; argc > 1 && i < sizeof scenes / sizeof *scenes; i++) {
        if (strcmp(argv[1], scenes[i].name) == 0) scenes[i].play();
    }
    return 0;
}
