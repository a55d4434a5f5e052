// timed_mix ROUNDS [copy|serve]: two threads that hash, sort and, now and then, take a lock; or that copy
// memory; or that wait for each other's requests.
#include <time.h>

#include "target.h"

enum { size = 1 << 14 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned long checksum;
static long rounds;
static int copies;

static void sort(unsigned* items, long count) {
    for (long gap = count / 3; gap > 0; gap = gap == 2 ? 1 : gap / 3) {
        for (long i = gap; i < count; i++) {
            const unsigned item = items[i];
            long at = i;
            for (; at >= gap && items[at - gap] > item; at -= gap) items[at] = items[at - gap];
            items[at] = item;
        }
    }
}

static void* work(void* seed) {
    unsigned* items = calloc(2 * size, sizeof *items);
    unsigned state = (unsigned long)seed;
    for (long round = 0; round < rounds; round++) {
        for (long i = 0; i < size; i++) items[i] = state = state * 1664525 + 1013904223;
        for (long i = 0; copies && i < 500; i++)
            memcpy(items + i % 2 * size, items + (i + 1) % 2 * size, size * sizeof *items);
        if (!copies) sort(items, size);
        pthread_mutex_lock(&lock);
        checksum += items[size / 2];
        pthread_mutex_unlock(&lock);
    }
    free(items);
    return NULL;
}

static int pipes[2][2];

static void* serve(void* thread) {
    const long own = (long)thread - 1;
    char byte = 0;
    for (long left = rounds * 200; left > 0; left--)
        if (write(pipes[1 - own][1], &byte, 1) != 1 || read(pipes[own][0], &byte, 1) != 1) abort();
    return NULL;
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char** argv) {
    rounds = argc > 1 ? atol(argv[1]) : 1;
    copies = argc > 2 && strcmp(argv[2], "copy") == 0;
    void* (*const task)(void*) = argc > 2 && !copies ? serve : work;
    if (task == serve && (pipe(pipes[0]) != 0 || pipe(pipes[1]) != 0)) return 1;
    const double began_ns = now_ns();
    pthread_t other;
    pthread_create(&other, NULL, task, (void*)1);
    task((void*)2);
    pthread_join(other, NULL);
    printf("each_ns=%.0f checksum=%lu\n", (now_ns() - began_ns) / rounds, checksum);
}
