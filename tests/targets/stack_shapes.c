// stack_shapes MODE [ARGUMENT...]: builds one kind of call stack, and stops in it for a tracer.
#include "target.h"

#include <alloca.h>
#include <dlfcn.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>

#ifdef __x86_64__
#define UNDEFINED "ud2"
#else
#define UNDEFINED "udf #0"
#endif
#define STOP() __asm__ __volatile__(BREAKPOINT : : : "memory")
// Defines a function that the tests can find, and that no other is folded into.
#define SHAPE(name) OUTLINED void name(void)

volatile long sink;
volatile size_t length = 40;
char from[64], to[64];
char** words;

INLINED void innermost(void) {
    STOP();  // @innermost
}

INLINED void inner(void) {
    innermost();  // @inner
    sink++;
}

SHAPE(leaf) {
    inner();  // @leaf
    sink++;
}

SHAPE(middle) {
    leaf();  // @middle
    sink++;
}

OUTLINED void* thread(void* unused) {
    middle();
    sink++;
    return unused;
}

SHAPE(threaded) {
    pthread_t id;
    pthread_create(&id, NULL, thread, NULL);
    pthread_join(id, NULL);
}

OUTLINED void handler(int number) {
    leaf();
    sink += number;
    _exit(0);
}

SHAPE(interrupted) {
    __asm__ __volatile__(UNDEFINED);  // @interrupted
}

SHAPE(signalled) {
    signal(SIGILL, handler);
    interrupted();
    sink++;
}

SHAPE(alternate) {
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGILL, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    interrupted();
    sink++;
}

SHAPE(fibre) {
    static ucontext_t home, away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = malloc(1 << 13), .ss_size = 1 << 13};
    away.uc_link = &home;
    makecontext(&away, middle, 0);
    swapcontext(&home, &away);
}

OUTLINED void keep(void* pointer) {
    __asm__ __volatile__("" : : "r"(pointer) : "memory");
}

OUTLINED void realigned(int a, int b, int c, int d, int e, int f, int on_stack) {
    char aligned[64] __attribute__((aligned(64)));
    keep(aligned);
    keep(alloca(length));
    sink += a + b + c + d + e + f + on_stack;
}

OUTLINED int compare(const void* a, const void* b) {
    return *(const char*)a - *(const char*)b;
}

OUTLINED void quiet_handler(int number) {
    sink += number;
}

// To be stepped through, from one stop to the next.
SHAPE(tour) {
    struct timespec now;
    signal(SIGUSR1, quiet_handler);
    STOP();
    realigned(1, 2, 3, 4, 5, 6, 7);
    memset(to, 1, length);
    memmove(to, to + 1, length);
    qsort(to, 3, 1, compare);
    clock_gettime(CLOCK_MONOTONIC, &now);
    char* block = malloc(length);
    keep(block);
    free(block);
    raise(SIGUSR1);
    STOP();
}

OUTLINED void descend(int depth) {
    depth == 0 ? leaf() : descend(depth - 1);
    sink++;
}

SHAPE(deep) {
    descend(200);
}

SHAPE(spoiler) {
#ifdef __x86_64__
    __asm__ __volatile__("mov $2, %%ebx; mov $3, %%r12d; int3" : : : "rbx", "r12");
#else
    __asm__ __volatile__("mov x19, #2; mov x20, #3; brk #0" : : : "x19", "x20");
#endif
}

SHAPE(registers) {
#ifdef __x86_64__
    __asm__ __volatile__("mov $11, %%ebx; mov $12, %%r12d; mov $13, %%r13d" : : : "rbx", "r12", "r13");
#else
    __asm__ __volatile__("mov x19, #11; mov x20, #12; mov x21, #13" : : : "x19", "x20", "x21");
#endif
    spoiler();
    sink++;
}

SHAPE(smashed) {
    ((volatile long*)__builtin_frame_address(0))[1] = 0x4141414141414141;
    STOP();
}

SHAPE(wild_call) {
    ((void (*)(void))sink)();  // @wild_call
    sink++;
}

// Each of these ends in a jump.
SHAPE(second_hop) {
    sink += 2;
    leaf();  // @second_hop
}

SHAPE(first_hop) {
    sink += 3;
    second_hop();  // @first_hop
}

SHAPE(other_hop) {
    sink += 4;
    leaf();
}

SHAPE(either_hop) {
    length > 1 ? second_hop() : other_hop();
}

void (*volatile pointer_to_leaf)(void) = leaf;

SHAPE(pointer_hop) {
    pointer_to_leaf();
}

SHAPE(copy_hop) {
    memcpy(NULL + sink, from, length);  // @copy_hop
}

__attribute__((cold)) SHAPE(rarely) {
    sink += 5;
}

SHAPE(split_up) {
    if (length > 1) {
        rarely();
        leaf();
        sink += 6;
    }
    sink++;
}

void leaf_alias(void) __attribute__((alias("leaf")));

#define CALLER(name, call) \
    SHAPE(name) {          \
        call;              \
        sink++;            \
    }
CALLER(hops, first_hop())
CALLER(forked_hops, either_hop())
CALLER(indirect_hop, pointer_hop())
CALLER(wrapped_copy, copy_hop())
CALLER(cold_piece, split_up())
CALLER(aliased, leaf_alias())
CALLER(direct_copy, memcpy(NULL + sink, from, length))
CALLER(direct_move, memmove(NULL + sink, NULL + length, length))
CALLER(direct_fill, memset(NULL + sink, 1, length))
CALLER(bad_free, free(NULL + length + 8))

SHAPE(made_at_run_time) {
#ifdef __x86_64__
    // push rbp; mov rbp, rsp; call rdi; pop rbp; ret. Then, with no frame: int3; ret.
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3, 0xcc, 0xc3};
    const size_t frameless = 8;
#else
    // stp x29, x30, [sp, #-16]!; mov x29, sp; blr x0; ldp x29, x30, [sp], #16; ret. Then: brk #0; ret.
    static const uint32_t code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd,
                                    0xd65f03c0, 0xd4200000, 0xd65f03c0};
    const size_t frameless = 20;
#endif
    char* page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    ((void (*)(void (*)(void)))page)(leaf);
    ((void (*)(void))(page + frameless))();
    sink++;
}

// As servers do to get huge pages. Static builds have enough code for the page to be in the middle of it.
SHAPE(moved_code) {
    void* page = (void*)((uintptr_t)qsort & -4096UL);
    void* copy = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mremap(memcpy(copy, page, 4096), 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page);
    leaf();
    sink++;
}

SHAPE(plugins) {
    for (char** path = words; *path != NULL; path++) {
        void* plugin = dlopen(*path, RTLD_NOW);
        ((void (*)(void (*)(void)))dlsym(plugin, "enter"))(leaf);
        dlclose(plugin);
    }
    STOP();
}

int main(int count, char** arguments) {
#define MODE(name) \
    { #name, name }
    static const struct {
        const char* name;
        void (*run)(void);
    } modes[] = {MODE(middle),      MODE(threaded),    MODE(signalled),    MODE(alternate),
                 MODE(fibre),       MODE(tour),        MODE(deep),         MODE(registers),
                 MODE(smashed),     MODE(wild_call),   MODE(hops),         MODE(forked_hops),
                 MODE(cold_piece),  MODE(aliased),     MODE(wrapped_copy), MODE(indirect_hop),
                 MODE(direct_copy), MODE(direct_move), MODE(direct_fill),  MODE(made_at_run_time),
                 MODE(bad_free),    MODE(plugins),     MODE(moved_code)};
    words = arguments + 2;
    for (size_t i = 0; count > 1 && i < sizeof modes / sizeof *modes; i++)
        if (strcmp(arguments[1], modes[i].name) == 0) modes[i].run();  // @main
    return 0;
}
