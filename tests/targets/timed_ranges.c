// timed_ranges WRITES [work=N] [pages=N] [sweeps=N] [calls=N] [add] [crowd]
//
// Writes to `table` WRITES times, going round its first `pages` pages, with `work` instructions in all
// between the writes. Then goes over 4 MiB of other memory `sweeps` times, with a system call for every
// hundredth. Then makes `calls` more. Prints what one of each took. With "add" the writes are atomic
// additions. With "crowd" another thread runs meanwhile.
#include "target.h"

#include <time.h>

enum { page = 4096, per_page = page / sizeof(long), other_count = (4 << 20) / sizeof(long) };

long table[(256 << 20) / sizeof(long)] __attribute__((aligned(page)));
static volatile long other[other_count] __attribute__((aligned(page)));
static volatile int crowded;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

OUTLINED static void write_all(long writes, long work, long pages, int adds) {
    for (long i = 0; i < writes; ++i) {
        long* where = &table[i % pages * per_page];
        if (adds)
            __atomic_fetch_add(where, 1, __ATOMIC_RELAXED);
        else
            *(volatile long*)where = i + 1;
        long rounds = work / writes / 2;
        if (rounds > 0) __asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
    }
}

OUTLINED static void sweep_all(long sweeps) {
    for (long sweep = 0; sweep < sweeps; ++sweep) {
        for (long i = 0; i < other_count; ++i) other[i] = other[i] * other[i] + i;
        if (sweep % 100 == 0) getppid();
    }
}

static void* spin(void* unused) {
    for (crowded = 1;;) continue;
    return NULL;
}

int main(int argc, char** argv) {
    if (argc < 2) return 2;
    const long writes = atol(argv[1]);
    long work = 0, pages = 1, sweeps = 0, calls = 0;
    int adds = 0;
    pthread_t thread;
    for (int i = 2; i < argc; ++i) {
        sscanf(argv[i], "work=%ld", &work);
        sscanf(argv[i], "pages=%ld", &pages);
        sscanf(argv[i], "sweeps=%ld", &sweeps);
        sscanf(argv[i], "calls=%ld", &calls);
        adds |= strcmp(argv[i], "add") == 0;
        if (strcmp(argv[i], "crowd") == 0 && pthread_create(&thread, NULL, spin, NULL) == 0)
            while (!crowded) continue;
    }
    const double began = now_ns();
    write_all(writes, work, pages, adds);
    const double written = now_ns();
    sweep_all(sweeps);
    const double swept = now_ns();
    for (long i = 0; i < calls; ++i) getppid();
    printf("each_ns=%f sweep_ns=%f call_ns=%f\n", (written - began) / writes, (swept - written) / sweeps,
           (now_ns() - swept) / calls);
}
