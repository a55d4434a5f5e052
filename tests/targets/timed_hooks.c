// timed_hooks WHAT COUNT
//
// Does one thing COUNT times, and prints what one turn took: "blocks" allocates and frees, "calls" calls a
// function of two instructions, and "neighbours" stores beside `paged.table`. Then it gets the block
// `kept` back from the allocator, and writes that and the table. "crowd" is "blocks" with a second thread,
// which allocates now and then.
#include "target.h"

#include <time.h>

long* kept;
struct {
    volatile long neighbour, table[16];
} __attribute__((aligned(256))) paged;

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

OUTLINED void note(long* to, long number) {
    *to = number;
}

static void* allocate_at_times(void* unused) {
    for (; usleep(1000) == 0;) {
        void* volatile block = malloc(32);
        free(block);
    }
    return unused;
}

int main(int argc, char** argv) {
    if (argc < 3) return 2;
    const char what = strcmp(argv[1], "crowd") == 0 ? 'b' : argv[1][0];
    const long count = atol(argv[2]);
    pthread_t thread;
    if (strcmp(argv[1], "crowd") == 0) pthread_create(&thread, NULL, allocate_at_times, NULL);
    long* last = malloc(100);
    note(last + 2, -2);
    long own = 0;

    const double began = now_ns();
    for (long turn = 0; what == 'b' && turn < count; ++turn) {
        long* volatile block = malloc(32);
        *block = turn;
        free(block);
    }
    for (long turn = 0; what == 'c' && turn < count; ++turn) note(&own, turn);
    for (long turn = 0; what == 'n' && turn < count; ++turn) paged.neighbour = turn;
    printf("each_ns=%f\n", (now_ns() - began) / count);

    free(last);
    *(long* volatile*)&kept = last;
    last = malloc(100);
    note(last + 2, -1);
    paged.table[0] = 1;
}
