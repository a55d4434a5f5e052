// `hunted_briefly CASE`: work that is over in a moment, or is done only once. With -DLIBRARY, its library.
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/wait.h>

#include "target.h"

#ifdef LIBRARY
static long calls;
long count_call(void) {
    return ++calls;
}
#else
long count_call(void) __attribute__((weak));

static volatile long counter;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void in_two_threads(void* (*work)(void*)) {
    pthread_t threads[2];
    for (long i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, (void*)i);
    for (long i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

// Races

static void* count(void* thread) {
    for (int i = 0; i < 1000; i++) counter++;
    return NULL;
}

// One thread's last load is of the cell that the other stores first.
static volatile int cells[2001];
static void* shift(void* half) {
    for (long i = (long)half * 1000; i < (long)half * 1000 + 1000; i++) cells[i] = cells[i + 1] + 1;
    return NULL;
}

static char message[16];
static volatile size_t length = 5;
static void* copy(void* thread) {
    memcpy(message, thread ? "right" : "wrong", length);
    return NULL;
}

static void* call_library(void* thread) {
    return (void*)count_call();
}

// The sleep is longer than a first run waits.
static void* late(void* thread) {
    if (thread) usleep(60000);
    counter = (long)thread;
    return NULL;
}

static int references = 100;
OUTLINED static void buffer_release(void) {
    BARRIER();
}
static void* release(void* thread) {
    if (--references == 0) buffer_release();
    return NULL;
}

static void* several_lines(void* thread) {
    counter = 1;
    counter = 2;
    counter = 3;
    return NULL;
}

// No races

static void* locked(void* thread) {
    for (int i = 0; i < 1000; i++) {
        pthread_mutex_lock(&lock);
        counter++;
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

// The load of `parcel` comes just before a store that orders it.
static long parcel;
static int taken;
static void* hand_over(void* thread) {
    if (thread == NULL) {
        const long seen = parcel;
        __atomic_store_n(&taken, 1, __ATOMIC_RELEASE);
        return (void*)seen;
    }
    while (!__atomic_load_n(&taken, __ATOMIC_ACQUIRE)) continue;
    parcel = 1;
    return NULL;
}

static long level;
#define PUBLISH(where, value) __atomic_store_n(&(where), value, __ATOMIC_RELAXED)
static void* behind_macro(void* thread) {
    PUBLISH(level, (long)thread);
    return NULL;
}

// Sharing and waste. Each goes on until its input ends.

static void between_processes(void) {
    volatile long* slots = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < 2; i++) {
        if (fork() != 0) continue;
        // The second has the page at another address.
        if (i == 1) slots = mremap((void*)slots, 0, 4096, MREMAP_MAYMOVE);
        while (slots[64] == 0) slots[i]++;
        _exit(0);
    }
    while (getchar() != EOF) continue;
    slots[64] = 1;
    while (wait(NULL) > 0) continue;
}

// No word is stored to twice, since each pass has new pages.
OUTLINED static void scale(volatile long* weights, long size) {
    for (long i = 0; i < size; i++) weights[i] = weights[i] * 3 / (i | 1);
}
OUTLINED static void add_up(volatile long* small, unsigned long elsewhere) {
    for (int i = 0; i < 100000; i++) small[i & 3] += ((volatile long*)elsewhere)[i & 7];
}
static void* waste(void* is_silent) {
    long* small = calloc(4, sizeof *small);
    // It lies after `small`, in the same heap.
    const unsigned long elsewhere = (unsigned long)calloc(8, sizeof *small);
    for (const size_t size = 1 << 20;;) {
        if (!is_silent) {
            add_up(small, elsewhere);
            continue;
        }
        long* weights =
            mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        scale(weights, size / sizeof *weights);
        mmap(weights, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
    }
    return NULL;
}

int main(int argc, char** argv) {
    static const struct {
        const char* name;
        void* (*work)(void*);
    } cases[] = {
#define CASE(name) \
    { #name, name }
        CASE(count),   CASE(shift),         CASE(copy),   CASE(call_library), CASE(late),
        CASE(release), CASE(several_lines), CASE(locked), CASE(hand_over),    CASE(behind_macro),
    };
    char name[32] = "";
    // With no argument, the input names the case.
    if (argc == 1 && scanf("%31s", name) == 1) printf("read %s\n", name);
    if (argc > 1) snprintf(name, sizeof name, "%s", argv[1]);
    if (strcmp(name, "between_processes") == 0) between_processes();
    if (strcmp(name, "silent_once") == 0 || strcmp(name, "other_block") == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, waste, name[0] == 's' ? name : NULL);
        puts("ready");
        fflush(stdout);
        while (getchar() != EOF) continue;
        _exit(0);
    }
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        if (strcmp(cases[i].name, name) == 0) in_two_threads(cases[i].work);
    return 0;
}
#endif
