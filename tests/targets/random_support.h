// What the programs of tests/random have in common. A program that is given an argument describes each of its
// steps, with the bytes before and after. Without one it does the same, and touches the record only in its
// steps.
#pragma once

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

// The members from `wide` to `last` fill the four debug registers.
struct record {
    uint64_t head[4];
    uint64_t wide;
    double real;
    uint32_t half;
    uint16_t quarter;
    uint8_t low, high;
    uint64_t last;
    uint64_t tail[8];
};

#define BARRIER() __asm__ volatile("" ::: "memory")
// The compiler cannot see through this, so the value is in a register.
#define OPAQUE(value)                        \
    ({                                       \
        __auto_type opaque = (value);        \
        __asm__ volatile("" : "+r"(opaque)); \
        opaque;                              \
    })
#define AT(type, offset) \
    (((struct __attribute__((packed, may_alias)) { type value; }*)((char*)r + (offset)))->value)

typedef uint8_t vector16 __attribute__((vector_size(16)));
typedef uint8_t vector32 __attribute__((vector_size(32)));
typedef uint8_t vector64 __attribute__((vector_size(64)));

struct record* volatile cursor;
static unsigned char noise[512] __attribute__((aligned(64)));
static unsigned char copied[sizeof(struct record)];
static volatile uint64_t total;
static int channel[2];
static int is_describing, pauses;
static int* actors;  // In shared memory, so that no two processes give out the same number.
static pthread_barrier_t start_line;
static __thread int actor, call_line;
static __thread unsigned char before[sizeof(struct record)];

static void put_hex(char* text, const unsigned char* bytes) {
    for (size_t i = 0; i < sizeof(struct record); i++) sprintf(text + 2 * i, "%02x", bytes[i]);
}

static __attribute__((noinline)) void remember(const struct record* record) {
    memcpy(before, record, sizeof before);
}

static __attribute__((noinline)) void describe(int line, const struct record* record) {
    char from[2 * sizeof before + 1], to[2 * sizeof before + 1];
    put_hex(from, before);
    put_hex(to, (const unsigned char*)record);
    dprintf(1, "step %d %d %d %d %s %s\n", line, call_line, actor, cursor == record, from, to);
}

// With -DROUNDS=N each step is made N times in a row, so that --patch can rewrite it after the first. With
// PAUSE in the environment, the program leaves time for that.
#ifdef ROUNDS
#define EACH_ROUND for (int round = 0; round < OPAQUE(ROUNDS); round++, round == 1 && pauses && usleep(2500))
#else
#define EACH_ROUND
#endif

// One statement on the record `r`.
#define STEP(target, ...)                         \
    EACH_ROUND {                                  \
        struct record* const r = (target);        \
        if (is_describing) remember(r);           \
        BARRIER();                                \
        __VA_ARGS__;                              \
        BARRIER();                                \
        if (is_describing) describe(__LINE__, r); \
    }

// A call that the stack of a hit tells apart from other calls of the same function.
#define CALL(...)         \
    call_line = __LINE__; \
    __VA_ARGS__;          \
    call_line = 0;        \
    BARRIER()

struct job {
    void (*function)(struct record*);
    struct record* record;
    int actor;
    int is_racing;
};

static __thread struct job signalled;

static void become(int number) {
    actor = number;
    dprintf(1, "actor %d %d %d\n", actor, getpid(), gettid());
}

static void* run_job(void* argument) {
    const struct job* job = argument;
    become(job->actor);
    if (job->is_racing) pthread_barrier_wait(&start_line);
    job->function(job->record);
    return NULL;
}

static void in_thread(void (*function)(struct record*), struct record* record) {
    struct job job = {function, record, ++*actors, 0};
    pthread_t thread;
    pthread_create(&thread, NULL, run_job, &job);
    pthread_join(thread, NULL);
}

// The threads take turns when they describe their steps.
static void in_two_threads(void (*function)(struct record*), struct record* record) {
    struct job jobs[2];
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        jobs[i] = (struct job){function, record, ++*actors, !is_describing};
        pthread_create(&threads[i], NULL, run_job, &jobs[i]);
        if (is_describing) pthread_join(threads[i], NULL);
    }
    for (int i = 0; i < 2 && !is_describing; i++) pthread_join(threads[i], NULL);
}

static void run_signalled(int number) {
    (void)number;
    signalled.function(signalled.record);
}

static void in_handler(void (*function)(struct record*), struct record* record) {
    signalled = (struct job){function, record, actor, 0};
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = run_signalled, .sa_flags = SA_NODEFER}, NULL);
    raise(SIGUSR1);
}

static void await_success(pid_t child) {
    int status = 1;
    waitpid(child, &status, 0);
    if (status != 0) exit(3);
}

static void in_child(void (*function)(struct record*), struct record* record) {
    const pid_t child = fork();
    if (child == 0) {
        become(++*actors);
        function(record);
        _exit(0);
    }
    await_success(child);
}

static void in_vfork_child(void (*function)(struct record*), struct record* record) {
    const volatile int parent = actor;
    const pid_t child = vfork();
    if (child == 0) {
        become(++*actors);
        function(record);
        _exit(0);
    }
    actor = parent;
    await_success(child);
}

// Has the kernel copy `size` bytes.
#define SEND(from, size) total += write(channel[1], from, size)
#define RECEIVE(to, size) total += read(channel[0], to, size)

static struct record* map_record(void* place, int flags) {
    return mmap(place, sizeof(struct record), PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0);
}

static void begin(int argc, unsigned seed) {
    is_describing = argc > 1;
    pauses = getenv("PAUSE") != NULL;
    actors = (int*)map_record(NULL, MAP_SHARED);
    socketpair(AF_UNIX, SOCK_STREAM, 0, channel);
    pthread_barrier_init(&start_line, NULL, 2);
    for (size_t i = 0; i < sizeof noise; i++) noise[i] = (unsigned char)(rand_r(&seed) >> 8);
    become(0);
}

// What the program has read shows in its result.
static int end(void) {
    for (size_t i = 0; i < sizeof copied; i++) total = total * 31 + copied[i];
    dprintf(1, "result %lu\n", total);
    return 0;
}
