// scopes SCENE: locals, lines and calls as an optimiser leaves them. `put` makes each write that counts.
#include <sys/wait.h>

#include "target.h"

long total;

OUTLINED static void put(long* where, long value) {
    *(volatile long*)where = value;
}

OUTLINED static void blocks(void) {
    {
        long weight;
        put(&weight, -1);
    }
    {
        long price;
        put(&price, 1);  // @price
        put(&price, 2);
    }
    {
        long height;
        put(&height, -2);
    }
    BARRIER();
}

static void* put_later(void* where) {
    put(where, total);
    return NULL;
}

OUTLINED static void lend(long* where, long value) {
    pthread_t thread;
    total = value;
    pthread_create(&thread, NULL, put_later, where);
    pthread_join(thread, NULL);
}

OUTLINED static void lent_blocks(void) {
    {
        long weight;
        lend(&weight, -1);
    }
    {
        long price;
        lend(&price, 1);
    }
    {
        long height;
        lend(&height, -2);
    }
    BARRIER();
}

OUTLINED static void scribble(void) {
    long words[64];
    for (int i = 0; i < 64; ++i) put(&words[i], -3);
}

INLINED void tally(long value) {
    long sum;
    put(&sum, value);
    BARRIER();
}

static void (*volatile call_tally)(long) = tally;

INLINED void fill(long* cell, long value) {
    put(cell, value);
    BARRIER();
}

OUTLINED static void inlined(void) {
    static long cells[2];
    call_tally(1);
    tally(2);
    {
        long other;
        put(&other, -1);
    }
    tally(3);
    fill(&cells[0], 4);
    fill(&cells[1], 5);
    scribble();
}

OUTLINED static void spawn(void) {
    call_tally(1);
    if (vfork() == 0) {
        call_tally(2);
        _exit(0);
    }
    wait(NULL);
    call_tally(3);
}

static void* fork_and_put(void* cell) {
    if (fork() == 0) {
        put(cell, 2);
        _exit(0);
    }
    wait(NULL);
    return NULL;
}

OUTLINED static void lend_to_fork(void) {
    long lent;
    put(&lent, 1);
    pthread_t thread;
    pthread_create(&thread, NULL, fork_and_put, &lent);
    pthread_join(thread, NULL);
}

// clang addresses `errors` from a third register.
OUTLINED static void realigned(int count) {
    long errors;
    _Alignas(32) long aligned[10000];
    long sized[count];
    put(sized, -1);
    put(aligned, -1);
    put(&errors, 1);
    BARRIER();
}

struct entry {
    long offset, info, addend;
} entries[4] = {{1}, {2}, {3}, {4}};

// gcc loads the offset before it moves the pointer.
OUTLINED void scan(struct entry* entry, int count, const long* limit, long margin) {
    while (count--) {
        entry--;
        if (entry->offset >= *limit + margin) continue;  // @scan
        put(&total, 0);
    }
}

OUTLINED static long with_buffer(void) {
    long buffer[64 << 10 >> 3];
    put(buffer, 0);
    put(&total, 1);
    return buffer[0];
}

OUTLINED static long with_megabyte(void) {
    long buffer[1 << 20 >> 3];
    put(buffer, 0);
    put(&total, 2);
    return buffer[0];
}

OUTLINED static void* large_frames(void* unused) {
    with_buffer();
    with_megabyte();
    BARRIER();
    return unused;
}

int main(int argc, char** argv) {
    const char* scene = argv[1];
    if (strcmp(scene, "blocks") == 0) blocks();
    if (strcmp(scene, "lent") == 0) lent_blocks();
    if (strcmp(scene, "inlined") == 0) inlined();
    if (strcmp(scene, "vfork") == 0) spawn();
    if (strcmp(scene, "fork") == 0) lend_to_fork();
    if (strcmp(scene, "realigned") == 0) realigned(argc);
    if (strcmp(scene, "scan") == 0) scan(entries + 2 + argc, 2 + argc, &total, argc);
    if (strcmp(scene, "large") == 0) {
        pthread_t thread;
        large_frames(NULL);
        pthread_create(&thread, NULL, large_frames, NULL);
        pthread_join(thread, NULL);
    }
    long index = 0;
    put(&index, 0);
    scribble();
    return 0;
}
