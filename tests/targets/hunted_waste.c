// Loops with known shares of wasted stores and loads. tests/hunt/answers.hpp has the answers.
#include <fcntl.h>
#include <stdatomic.h>

#include "hunted.h"

enum { count = 2048, large_count = 1 << 20 };

static volatile long cells[count], others[count];
static volatile long* large;
static int nowhere;

// Each is a function of its own, with its loop at the same alignment.
#define LOOP OUTLINED __attribute__((aligned(64))) static

LOOP void clear(volatile long* into, long size) {
    for (long i = 0; i < size; i++) into[i] = 0;
}

LOOP void fill(volatile long* into, long size, long value) {
    for (long i = 0; i < size; i++) into[i] = value;
}

LOOP void fill_slowly(volatile long* into, long size, unsigned long value) {
    for (long i = 0; i < size; i++) into[i] = value = value * 6364136223846793005 / (i | 1) + 1;
}

LOOP long sum(volatile long* from, long size) {
    long result = 0;
    for (long i = 0; i < size; i++) result += from[i];
    return result;
}

// A new value each time, with none of its bytes in common with the last.
static long fresh(void) {
    static unsigned long turn;
    return (++turn % 255 + 1) * 0x0101010101010101;
}

static void use(volatile long* buffer, long size) {
    fill(buffer, size, fresh()), sum(buffer, size);
}

static void thrifty(long thread) {
    use(cells, count);
}
static void dead_half(long thread) {
    clear(cells, count), use(cells, count);
}
static void dead_fifth(long thread) {
    clear(cells, count / 4), use(cells, count);
}
static void dead_far_apart(long thread) {
    clear(large, large_count), use(large, large_count);
}
static void dead_beside_slow(long thread) {
    clear(cells, count), fill_slowly(cells, count, fresh()), sum(cells, count);
}
static void silent_all(long thread) {
    fill(cells, count, 5), sum(cells, count);
}
static void silent_quarter(long thread) {
    fill(others, count / 3, 5), sum(others, count / 3), use(cells, count);
}
static void reread_half(long thread) {
    use(cells, count), sum(cells, count);
}
static void reread_all(long thread) {
    sum(large, count);
}

static void read_by_kernel(long thread) {
    fill(large, 16 * count, fresh());
    if (write(nowhere, (void*)large, 16 * count * sizeof *large) < 0) abort();
}

static void read_by_other_thread(long thread) {
    static atomic_long whose;
    while (whose != thread) sched_yield();
    thread == 0 ? fill(large, 64 * count, fresh()) : (void)sum(large, 64 * count);
    whose = 1 - thread;
}

static const struct hunted_case cases[] = {
#define CASE(name) \
    { #name, name, 1 }
    CASE(thrifty),
    CASE(dead_half),
    CASE(dead_fifth),
    CASE(dead_far_apart),
    CASE(dead_beside_slow),
    CASE(silent_all),
    CASE(silent_quarter),
    CASE(reread_half),
    CASE(reread_all),
    CASE(read_by_kernel),
    {"read_by_other_thread", read_by_other_thread, 2},
};

int main(int argc, char** argv) {
    large = calloc(large_count, sizeof *large);
    // Clearing memory that is still zero would be a silent store.
    use(large, large_count), use(cells, count);
    nowhere = open("/dev/null", O_WRONLY);
    return RUN_CASE(cases, argv[1]);
}
