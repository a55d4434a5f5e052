// A service for each kind of watch that moves. It answers each line of its input:
//
//     calls N    makes N system calls, and prints the nanoseconds of one
//     moves N    changes `config` N times, and prints the nanoseconds of one change
//     touch      writes once to `config->limit`, `handle::errors`, `request->retries` and `table`
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct config {
    long limit;
};

struct request {
    long retries;
};

static struct config configs[2];
struct config* volatile config = configs;
long table[2048] __attribute__((aligned(4096)));

__attribute__((noipa)) static void increment(long* value) {
    ++*value;
}

__attribute__((noipa)) static void handle(struct request* request) {
    long errors;
    __asm__ volatile("" : "=m"(errors));
    increment(&errors);
    increment(&request->retries);
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(void) {
    static struct request request;
    char line[64];
    while (fgets(line, sizeof line, stdin) != NULL) {
        long count = 1;
        const double began = now_ns();
        if (sscanf(line, "calls %ld", &count) == 1) {
            for (long i = 0; i < count; ++i) syscall(SYS_getppid);
        } else if (sscanf(line, "moves %ld", &count) == 1) {
            for (long i = 1; i <= count; ++i) config = &configs[i % 2];
        } else {
            increment(&config->limit);
            increment(&table[1000]);
            handle(&request);
        }
        dprintf(1, "%f\n", (now_ns() - began) / count);
    }
}
