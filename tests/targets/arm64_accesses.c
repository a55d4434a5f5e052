// arm64_accesses SCENE: what only arm64 does to memory. It fails if an instruction has the wrong effect.
#include "target.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/time.h>

_Alignas(2048) struct { long first, second, rest[254]; } block;
_Alignas(4096) long large[1024];
volatile long turns;

#define CHECK(condition) ((condition) ? (void)0 : abort())

OUTLINED void store_pair(long first, long second) {
    __asm__ volatile("stp %1, %2, [%0]" : : "r"(&block), "r"(first), "r"(second) : "memory");
}

OUTLINED void pairs(void) {
    store_pair(1, 2);
    store_pair(1, 2);
    __asm__ volatile("dc zva, %0" : : "r"(&block.rest[1]) : "memory");
}

OUTLINED void atomics(void) {
    __asm__ volatile(
        "mov x9, #5;  stadd x9, [%0]\n"
        "mov x9, #8;  ldset x9, x9, [%0]\n"
        "mov x10, #2; cas x9, x10, [%0]\n"  // It expects 5 and finds 13, and so succeeds the next time.
        "             cas x9, x10, [%0]\n"
        "mov x9, #-7; ldsmin x9, x9, [%0]\n"
        "             swp xzr, x9, [%0]"
        :
        : "r"(&block.first)
        : "x9", "x10", "memory");
}

OUTLINED void add_exclusively(long* cell) {
    __asm__ volatile("1: ldxr x9, %0; add x9, x9, #1; stxr w10, x9, %0; cbnz w10, 1b"
                     : "+Q"(*cell)
                     :
                     : "x9", "x10");
}

// It leaves the second try to its caller.
OUTLINED bool try_exchange(long* cell, long expected, long wanted) {
    int failed = 1;
    __asm__ volatile("ldxr x9, %0; cmp x9, %2; b.ne 1f; stxr %w1, %3, %0; 1:"
                     : "+Q"(*cell), "+&r"(failed)
                     : "r"(expected), "r"(wanted)
                     : "x9", "cc");
    return !failed;
}

static void use_exclusives(long* cell) {
    add_exclusively(cell);
    add_exclusively(cell);
    CHECK(!try_exchange(cell, 0, 5));
    while (!try_exchange(cell, 2, 9)) continue;
}

static void exclusives(void) {
    use_exclusives(&block.first);
}

static void large_exclusives(void) {
    use_exclusives(&large[1]);
}

static void* take_lock(void* unused) {
    __asm__ volatile("1: ldaxr x9, %0; cbnz x9, 1b; stxr w10, %1, %0; cbnz w10, 1b"
                     : "+Q"(block.first)
                     : "r"(7L)
                     : "x9", "x10");
    return unused;
}

static void spin_lock(void) {
    pthread_t waiter;
    *(volatile long*)&block.first = 1;
    pthread_create(&waiter, NULL, take_lock, NULL);
    usleep(20000);
    *(volatile long*)&block.first = 0;
    pthread_join(waiter, NULL);
}

// A system call between the two stores would clear the predicate, and most of the vector.
OUTLINED void store_scalable(long* cells) {
    __asm__ volatile("ptrue p0.d, vl4; index z0.d, #1, #1; st1d z0.d, p0, [%0]"
                     :
                     : "r"(cells)
                     : "p0", "v0", "memory");
}

static void scalable(void) {
    store_scalable(&block.first);
    store_scalable(large);
    CHECK(block.rest[1] == 4 && large[3] == 4);
}

static void on_alarm(int number) {
    large[0] = number;
}

// The handler must still cut the call short, though the tracer makes calls of its own in between.
static void interrupted(void) {
    int ends[2];
    CHECK(pipe(ends) == 0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200000}, {0, 200000}}, NULL);
    char byte;
    CHECK(read(ends[0], &byte, 1) == -1 && errno == EINTR);
}

static volatile sig_atomic_t told;

static void on_told(int number) {
    told = number;
}

static void spin(void) {
    signal(SIGUSR1, on_told);
    puts("ready");
    while (!told) turns = 1;
    turns = 2;
    turns = 3;
}

int main(int argc, char** argv) {
    static const struct {
        const char* name;
        void (*play)(void);
    } scenes[] = {
        {"pairs", pairs},
        {"atomics", atomics},
        {"exclusives", exclusives},
        {"large-exclusives", large_exclusives},
        {"spin-lock", spin_lock},
        {"scalable", scalable},
        {"interrupted", interrupted},
        {"spin", spin},
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (size_t i = 0; argc > 1 && i < sizeof scenes / sizeof *scenes; i++) {
        if (strcmp(argv[1], scenes[i].name) == 0) scenes[i].play();
    }
    return 0;
}
