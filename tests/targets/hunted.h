// For the programs that are hunted: `PROGRAM CASE` says "ready", and repeats that case until its input ends.
#pragma once

#include "target.h"

struct hunted_case {
    const char* name;
    void (*turn)(long thread);  // Threads are numbered from 0.
    long threads;
};

// Work on the thread's own memory: a few nanoseconds for each of `steps`.
OUTLINED static unsigned think(int steps) {
    static __thread unsigned table[64] __attribute__((aligned(64)));
    unsigned hash = table[0];
    for (int i = 0; i < steps; i++) hash = table[hash % 64] += hash * 2654435761U + 1;
    return hash;
}

static void (*chosen_turn)(long thread);

static void* repeat_turns(void* thread) {
    for (void (*const turn)(long) = chosen_turn;;) turn((long)thread);
    return NULL;
}

static int run_case(const struct hunted_case* cases, size_t count, const char* name) {
    for (const struct hunted_case* each = cases; each != cases + count; each++) {
        if (name == NULL || strcmp(each->name, name) != 0) continue;
        chosen_turn = each->turn;
        pthread_t thread;
        for (long i = 0; i < each->threads; i++) pthread_create(&thread, NULL, repeat_turns, (void*)i);
        puts("ready");
        fflush(stdout);
        while (getchar() != EOF) continue;
        _exit(0);
    }
    return 2;
}

#define RUN_CASE(cases, name) run_case(cases, sizeof(cases) / sizeof *(cases), name)
