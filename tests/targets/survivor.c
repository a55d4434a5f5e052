// Keeps each kind of watch busy, and sends itself signals. It answers each line of its input with "well" once
// all of that has been seen to go on, or else with what is wrong.
#include "target.h"

#include <signal.h>
#include <stdatomic.h>

struct Config {
    long limit, retries;
} configs[2], * volatile config = configs;
long table[1024] __attribute__((aligned(4096)));

static atomic_long rounds, signals_sent, signals_taken;
static const char* volatile fault;

OUTLINED static void increment(long* value) {
    ++*value;
}

OUTLINED void handle(struct Config* request) {
    long errors = 0;
    increment(&errors);
    increment(&request->retries);
    if (errors != 1) fault = "a local is wrong";
}

static void on_signal(int number) {
    (void)number;
    ++signals_taken;
}

static void* work(void* unused) {
    sigset_t mask;
    sigfillset(&mask);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    for (;; usleep(20)) {
        config = &configs[rounds % 2];
        increment(&config->limit);
        increment(&table[rounds % 1024]);
        handle(config);
        const long done = ++rounds;
        if (configs[0].limit + configs[1].limit != done || configs[0].retries + configs[1].retries != done ||
            table[(done - 1) % 1024] != (done + 1023) / 1024)
            fault = "a store was lost or repeated";
        if (done % 64 != 0) continue;
        pthread_sigmask(SIG_SETMASK, NULL, &mask);
        if (!sigismember(&mask, SIGTRAP) || !sigismember(&mask, SIGSEGV)) fault = "a signal was unblocked";
    }
    return unused;
}

static void* send_signals(void* unused) {
    for (;; usleep(100)) {
        raise(SIGUSR1);
        if (++signals_sent != signals_taken) fault = "a signal was lost";
    }
    return unused;
}

int main(void) {
    signal(SIGUSR1, on_signal);
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    pthread_create(&thread, NULL, send_signals, NULL);
    for (char line[16]; fgets(line, sizeof line, stdin) != NULL;) {
        for (const long goal = rounds + 128, sent = signals_sent; rounds < goal || signals_sent < sent + 2;)
            usleep(500);
        puts(fault != NULL ? fault : "well");
        fflush(stdout);
    }
    return 0;
}
