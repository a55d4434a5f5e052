// watch_family SCENE: writes from threads, children and constructors.
#include "target.h"

#include <signal.h>
#include <sys/wait.h>

volatile long phase;
volatile long last_id;
long serial;

__attribute__((constructor)) static void before_main(void) {
    phase = 1;
}

static void* race(void* id) {
    for (long i = 0; i < 300; i++) {
        last_id = (long)id * 1000 + i;
        // With its result unused, it would be a plain `add`.
        volatile long ticket = __atomic_fetch_add(&serial, 1, __ATOMIC_SEQ_CST);
        (void)ticket;
    }
    return NULL;
}

static void race_threads(void) {
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, race, (void*)(i + 1));
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
}

static void fork_and_exec(char* self) {
    if (fork() == 0) {
        phase = 20;
        phase = 21;
        execl(self, self, NULL);
    }
    wait(NULL);
    phase = 2;
    execl(self, self, NULL);
}

OUTLINED void often(long value) {
    last_id = value;
}

OUTLINED void seldom(long value) {
    last_id = value;
}

static void flood(long count) {
    for (long i = 1; i <= count; i++) (i % 10 == 1 ? seldom : often)(i);
}

static void on_interrupt(int number) {
    phase = number;
    _exit(42);
}

int main(int argc, char** argv) {
    const char* scene = argc > 1 ? argv[1] : "";
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (strcmp(scene, "race") == 0) race_threads();
    if (strcmp(scene, "fork") == 0) fork_and_exec(argv[0]);
    if (strcmp(scene, "flood") == 0) flood(atol(argv[2]));
    if (strcmp(scene, "suspend") == 0) {
        kill(0, SIGTSTP);
        phase = 3;
        puts("resumed");
    }
    if (strcmp(scene, "terminal") == 0) {
        signal(SIGINT, on_interrupt);
        puts(tcgetpgrp(STDIN_FILENO) == getpgrp() ? "foreground" : "background");
        for (;;) pause();
    }
    return 0;
}
