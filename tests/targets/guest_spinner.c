// One thread prints its id and spins, while the main one sleeps. Prints the id of the thread that gets
// SIGUSR1.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t signalled;

static void note_thread(int signal) {
    signalled = gettid();
}

static void* spin(void* unused) {
    dprintf(STDOUT_FILENO, "%d\n", gettid());
    while (!signalled) continue;
    return unused;
}

int main(void) {
    pthread_t spinner;
    signal(SIGUSR1, note_thread);
    pthread_create(&spinner, NULL, spin, NULL);
    pthread_join(spinner, NULL);
    printf("%d\n", signalled);
    return 0;
}
