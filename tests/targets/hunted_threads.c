// Threads that race, that share cache lines, and that do neither. tests/hunt/answers.hpp has the answers.
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "hunted.h"

#define LINE __attribute__((aligned(64)))

typedef _Atomic long gauge;

struct account {
    long id;
    long balance;
    gauge level;
};

static pthread_mutex_t locks[2] LINE = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static long total LINE;
static struct account* account LINE;
static long* bins;
static long* on_stack;

// Races

OUTLINED static void add_to_total(void) {
    total++;
}
OUTLINED static long get_total(void) {
    return total;
}
OUTLINED static void deposit(struct account* to, long amount) {
    to->balance += amount;
}
OUTLINED static void count_in_bin(unsigned bin) {
    bins[bin]++;
}
OUTLINED static void increment(long* counter) {
    ++*counter;
}

static void hot_global(long thread) {
    add_to_total();
}
static void warm_global(long thread) {
    think(500), add_to_total();
}
static void lukewarm_global(long thread) {
    think(20000), add_to_total();
}
static void cool_global(long thread) {
    think(200000), add_to_total();
}
static void hot_heap(long thread) {
    deposit(account, 1);
}
static void lukewarm_heap(long thread) {
    think(20000), deposit(account, 1);
}
static void heap_array(long thread) {
    count_in_bin(think(50) % 16);
}
static void other_stack(long thread) {
    think(500), increment(on_stack);
}
static void among_calls(long thread) {
    think(500), getppid(), add_to_total();
}

static void between_waits(long thread) {
    usleep(300), add_to_total();
}

static void wrong_lock(long thread) {
    think(500);
    pthread_mutex_lock(&locks[thread]);
    add_to_total();
    pthread_mutex_unlock(&locks[thread]);
}

static void unlocked_reader(long thread) {
    think(2000);
    if (thread == 1) return (void)get_total();
    pthread_mutex_lock(&locks[0]);
    add_to_total();
    pthread_mutex_unlock(&locks[0]);
}

static struct { unsigned left : 4, right : 4; } flags LINE;
OUTLINED static void flip_left(void) {
    flags.left++;
}
OUTLINED static void flip_right(void) {
    flags.right++;
}
static void bit_fields(long thread) {
    think(500), thread == 0 ? flip_left() : flip_right();
}

static char message[200] LINE;
OUTLINED static void set_message(int letter, size_t size) {
    memset(message, letter, size);
    BARRIER();
}
static void in_memset(long thread) {
    think(500), set_message('a' + thread, sizeof message);
}

// No races

static void mutex(long thread) {
    think(100);
    pthread_mutex_lock(&locks[0]);
    deposit(account, 1);
    pthread_mutex_unlock(&locks[0]);
}

static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;
static void rwlock(long thread) {
    think(100);
    thread == 0 ? pthread_rwlock_wrlock(&table_lock) : pthread_rwlock_rdlock(&table_lock);
    thread == 0 ? add_to_total() : (void)get_total();
    pthread_rwlock_unlock(&table_lock);
}

static struct {
    int taken;
    long guarded;
} spin LINE;
OUTLINED static void spinlock(long thread) {
    while (__atomic_exchange_n(&spin.taken, 1, __ATOMIC_ACQUIRE))
        while (__atomic_load_n(&spin.taken, __ATOMIC_RELAXED)) continue;
    spin.guarded++;
    __atomic_store_n(&spin.taken, 0, __ATOMIC_RELEASE);
    think(20);
}

// Only the types show that these are atomic.
#define GET(what) atomic_load_explicit(what, 0)
#define PUT(what, value) atomic_store_explicit(what, value, 0)
static gauge progress LINE;
static void relaxed_global(long thread) {
    PUT(&progress, GET(&progress) + 1);
}
static void relaxed_heap(long thread) {
    PUT(&account->level, GET(&account->level) + 1);
}

static struct {
    unsigned long head LINE, tail LINE;
    long items[8] LINE;
} queue;
static void ring(long thread) {
    const unsigned long head = __atomic_load_n(&queue.head, __ATOMIC_ACQUIRE);
    const unsigned long tail = __atomic_load_n(&queue.tail, __ATOMIC_ACQUIRE);
    if (thread == 0 && head - tail < 8) {
        queue.items[head % 8] = head;
        __atomic_store_n(&queue.head, head + 1, __ATOMIC_RELEASE);
    } else if (thread == 1 && head != tail) {
        if (queue.items[tail % 8] != (long)tail) abort();
        __atomic_store_n(&queue.tail, tail + 1, __ATOMIC_RELEASE);
    }
}

static sem_t turns[2];
static void semaphores(long thread) {
    sem_wait(&turns[thread]);
    for (int i = 0; i < 10000; i++) add_to_total();
    sem_post(&turns[1 - thread]);
}

static pthread_barrier_t phase;
static void barrier(long thread) {
    for (long half = 0; half < 2; half++) {
        for (int i = 0; i < 10000; i++) count_in_bin((thread + half) % 2 * 8);
        pthread_barrier_wait(&phase);
    }
}

static void* _Atomic parcel LINE;
static void allocator(long thread) {
    free(atomic_exchange(&parcel, calloc(1, 24 + think(5) % 2000)));
}

// `strlen` reads whole vectors, and so the counter too.
static struct {
    char name[8];
    long uses;
} label LINE = {"label"};
static void beside_string(long thread) {
    if (thread == 0) return increment(&label.uses);
    BARRIER();
    if (strlen(label.name) != 5) abort();
}

// As a JIT compiler's counters do, this races in code that belongs to no file.
static void in_generated_code(long thread) {
    char* code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, (const void*)increment, 64);
    __builtin___clear_cache(code, code + 64);
    for (;;) ((void (*)(long*))code)(&total);
}

// Sharing

static struct {
    long limit, sent, received;
    char rest[32];
    int far;
} traffic LINE;
static struct { long count LINE; } padded[2];
static int narrow[2] LINE;

OUTLINED static void note_sent(void) {
    traffic.sent++;
}
OUTLINED static void note_received(void) {
    traffic.received++;
}
OUTLINED static void note_far(void) {
    traffic.far++;
}
OUTLINED static long get_limit(void) {
    return traffic.limit;
}
OUTLINED static void note_narrow(long thread) {
    narrow[thread]++;
}

static void members(long thread) {
    thread == 0 ? note_sent() : note_received();
}
static void far_members(long thread) {
    thread == 0 ? note_sent() : note_far();
}
static void reader_beside_writer(long thread) {
    thread == 0 ? note_sent() : (void)get_limit();
}
static void one_word(long thread) {
    note_narrow(thread);
}
static void heap_neighbours(long thread) {
    count_in_bin(thread);
}
// The time goes to the lock, so that a timer seldom stops a thread near the counters.
static void beside_hot_lock(long thread) {
    for (int i = 0; i < 8; i++) members(thread);
    pthread_mutex_lock(&locks[0]);
    add_to_total();
    pthread_mutex_unlock(&locks[0]);
}
static void own_lines(long thread) {
    increment(&padded[thread].count);
}

static const struct hunted_case cases[] = {
#define CASE(name) \
    { #name, name, 2 }
    CASE(hot_global),
    CASE(warm_global),
    CASE(lukewarm_global),
    CASE(cool_global),
    CASE(hot_heap),
    CASE(lukewarm_heap),
    CASE(heap_array),
    CASE(other_stack),
    CASE(among_calls),
    CASE(between_waits),
    CASE(in_generated_code),
    CASE(wrong_lock),
    CASE(unlocked_reader),
    CASE(bit_fields),
    CASE(in_memset),
    {"eight_threads", lukewarm_global, 8},
    CASE(mutex),
    CASE(rwlock),
    CASE(spinlock),
    CASE(relaxed_global),
    CASE(relaxed_heap),
    CASE(ring),
    CASE(semaphores),
    CASE(barrier),
    CASE(allocator),
    CASE(beside_string),
    CASE(members),
    CASE(far_members),
    CASE(reader_beside_writer),
    CASE(one_word),
    CASE(heap_neighbours),
    CASE(beside_hot_lock),
    CASE(own_lines),
};

int main(int argc, char** argv) {
    long local = 0;
    on_stack = &local;
    account = calloc(1, sizeof *account);
    bins = memset(aligned_alloc(64, 16 * sizeof *bins), 0, 16 * sizeof *bins);
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_barrier_init(&phase, NULL, 2);
    return RUN_CASE(cases, argv[1]);
}
