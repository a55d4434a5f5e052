// timed_calls COUNT
//
// Calls `leaf` COUNT times and then `branch` as often, with the numbers from 1 up, and prints what one call
// of each took, and how often it had to wait. `leaf` begins with a store, and `branch` with a push.
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

long leaves, branches;

__attribute__((noipa)) void leaf(long* to, long number) {
    *to = number;
}

__attribute__((noipa)) static long same(long number) {
    return number;
}

__attribute__((noipa)) void branch(long* to, long number) {
    *to = same(number);
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static long waits(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

// The last call is left out, since a watch lets that one pass.
static void time_calls(const char* name, void (*function)(long*, long), long* to, long count) {
    const long waits_before = waits();
    const double began = now_ns();
    for (long number = 1; number < count; ++number) function(to, number);
    const double each_ns = (now_ns() - began) / (count - 1);
    printf("%s_ns=%f %s_waits=%ld\n", name, each_ns, name, waits() - waits_before);
    function(to, count);
}

int main(int argc, char** argv) {
    if (argc < 2) return 2;
    time_calls("leaf", leaf, &leaves, atol(argv[1]));
    time_calls("branch", branch, &branches, atol(argv[1]));
}
