// timed_stores COUNT [threads=N] [work=N] [stacks=N] [same] [floor] [pause] [output=FILE]
//
// Stores 1, 2, ... to `total`, COUNT times in all, ten calls deep, with `work` multiplications after each.
// Prints what one store took the main thread, and how often that thread was made to wait. With "same" it
// always stores 1. With "floor" it watches `total` itself, with an event that only counts.
// With `stacks` the stores are forty calls and 5 KB deep, and take turns among so many distinct stacks.
// With "pause" it prints a line, and begins at the end of its input.
#define _GNU_SOURCE
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

volatile long total;
static long step = 1;
static long work;
static long stacks;

__attribute__((noipa)) static void store_below(int depth, long value) {
    if (depth > 0) {
        store_below(depth - 1, value);
    } else {
        total = value;
    }
    __asm__ __volatile__("");  // No tail call.
}

// Each bit of `path` chooses one of two calls.
__attribute__((noipa)) static void store_along(uint64_t path, int depth, long value) {
    volatile char locals[112];
    if (depth == 0) {
        total = value;
    } else if (path & 1) {
        store_along(path >> 1, depth - 1, value);
        locals[0] = 1;
    } else {
        store_along(path >> 1, depth - 1, value);
        locals[1] = 2;
    }
    (void)locals;
}

static void* store_all(void* count) {
    for (long i = 0; i < (long)count; ++i) {
        if (stacks == 0) {
            store_below(8, 1 + i * step);
        } else {
            // An odd factor keeps the paths distinct, and makes them differ all along.
            store_along(i % stacks * 0x9e3779b97f4a7c15, 40, 1 + i * step);
        }
        for (unsigned long left = work, product = i; left > 0; --left) {
            product *= product;
            __asm__ __volatile__("" : "+r"(product));
        }
    }
    return NULL;
}

static double now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static long waits(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

static int count_traps(void) {
    struct perf_event_attr attributes = {.size = sizeof attributes,
                                         .type = PERF_TYPE_BREAKPOINT,
                                         .bp_type = HW_BREAKPOINT_W,
                                         .bp_addr = (uintptr_t)&total,
                                         .bp_len = sizeof total,
                                         .exclude_kernel = 1};
    return syscall(SYS_perf_event_open, &attributes, 0, -1, -1, 0);
}

static void pause_for_input(void) {
    puts("ready");
    fflush(stdout);
    while (getchar() != EOF) continue;
}

int main(int argc, char** argv) {
    if (argc < 2) return 2;
    long threads = 1;
    int counter = -1;
    for (int i = 2; i < argc; ++i) {
        sscanf(argv[i], "threads=%ld", &threads);
        sscanf(argv[i], "work=%ld", &work);
        sscanf(argv[i], "stacks=%ld", &stacks);
        if (strncmp(argv[i], "output=", 7) == 0 && freopen(argv[i] + 7, "w", stdout) == NULL) return 2;
        if (strcmp(argv[i], "same") == 0) step = 0;
        if (strcmp(argv[i], "pause") == 0) pause_for_input();
        if (strcmp(argv[i], "floor") == 0) counter = count_traps();
    }
    const long share = atol(argv[1]) / threads;
    const long own_share = atol(argv[1]) - share * (threads - 1);

    pthread_t others[threads];
    for (long i = 1; i < threads; ++i) pthread_create(&others[i], NULL, store_all, (void*)share);
    const long waits_before = waits();
    const double began = now_ns(CLOCK_MONOTONIC);
    store_all((void*)own_share);
    const double each_ns = (now_ns(CLOCK_MONOTONIC) - began) / own_share;
    printf("each_ns=%f waits=%ld\n", each_ns, waits() - waits_before);
    for (long i = 1; i < threads; ++i) pthread_join(others[i], NULL);
    printf("cpu_s=%f\n", now_ns(CLOCK_PROCESS_CPUTIME_ID) / 1e9);

    long traps = 0;
    if (read(counter, &traps, sizeof traps) > 0) printf("traps=%ld\n", traps);
}
