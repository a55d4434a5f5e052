// watch_service [IDLE_THREADS]: prints the id of its worker thread. Then each letter of input has someone
// add one to `served`, and is answered with the total:
//   m  the main thread      w  the worker      n  a new thread      f  a forked child, in its own copy
#include "target.h"

#include <semaphore.h>
#include <sys/prctl.h>
#include <sys/wait.h>

volatile long served = 100;
static sem_t asked, done;
static volatile pid_t worker_id;

OUTLINED void serve(void) {
    served = served + 1;  // @serve
}

static void* serve_once(void* unused) {
    serve();
    BARRIER();
    return unused;
}

static void* work(void* unused) {
    worker_id = gettid();
    for (;;) {
        sem_post(&done);
        while (sem_wait(&asked) != 0) continue;
        serve();
    }
    return unused;
}

static void* idle(void* unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char** argv) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setvbuf(stdout, NULL, _IOLBF, 0);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 1 << 16);
    pthread_t thread;
    for (int left = argc > 1 ? atoi(argv[1]) : 0; left > 0; left--) {
        if (pthread_create(&thread, &small, idle, NULL) != 0) abort();
    }
    sem_init(&asked, 0, 0);
    sem_init(&done, 0, 0);
    pthread_create(&thread, NULL, work, NULL);
    while (sem_wait(&done) != 0) continue;
    printf("%d\n", worker_id);

    for (int letter; (letter = getchar()) != EOF; printf("%ld\n", served)) {
        if (letter == 'm') serve();
        if (letter == 'w') {
            sem_post(&asked);
            while (sem_wait(&done) != 0) continue;
        }
        if (letter == 'n') {
            pthread_create(&thread, NULL, serve_once, NULL);
            pthread_join(thread, NULL);
        }
        if (letter == 'f') {
            const pid_t child = fork();
            if (child == 0) _exit(serve_once(NULL) != NULL);
            waitpid(child, NULL, 0);
        }
    }
    return 0;
}
