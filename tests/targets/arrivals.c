// arrivals MODE: opens, writes and closes requests, through functions that begin with different instructions.
//
//     once       ten requests, and prints how often it had to wait
//     many       the same for a thousand
//     family     ten in a thread with every signal blocked, ten in a child, and ten after the main thread has
//     ended nested     a recursion with more locals than there are debug registers, with every signal blocked
//     jump       three calls from one place, each left by longjmp
//     serve      requests for ever in a thread, and answers each line once some more are done
#include <dlfcn.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "target.h"

struct request {
    volatile long words[4];
    long id;
} request;
volatile long served;

OUTLINED void put(volatile long* where, long value) {
    *where = value;
}

// It begins with a push.
OUTLINED void open_request(struct request* opened, long id) {
    long errors;
    put(&errors, id);
    put(&opened->words[1], id);
    opened->id = id;
}

// It begins with a return.
OUTLINED void drop_request(struct request* dropped) {}

// It begins with a store.
OUTLINED void close_request(struct request* closed, long id) {
    closed->words[0] = id;
}

static void handle(long first, long count) {
    for (long id = first; id < first + count; ++id) {
        open_request(&request, id);
        drop_request(&request);
        close_request(&request, id);
    }
}

static void block_signals(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
}

static void* handle_blocked(void* unused) {
    block_signals();
    handle(0, 10);
    return NULL;
}

static void* outlive(void* main_thread) {
    pthread_join((pthread_t)main_thread, NULL);
    handle(20, 10);
    exit(0);
}

static void* serve(void* unused) {
    for (;; ++served) {
        handle(served, 1);
        dlclose(dlopen("libm.so.6", RTLD_NOW));
    }
}

OUTLINED long descend(long depth) {
    long mark;
    put(&mark, depth);
    const long below = depth > 1 ? descend(depth - 1) : 0;
    put(&mark, -depth);
    return below + depth;
}

static jmp_buf back;

OUTLINED void leave_by_jump(long turn) {
    long mark;
    put(&mark, turn);
    longjmp(back, 1);
}

int main(int argc, char** argv) {
    pthread_t thread;
    if (strcmp(argv[1], "family") == 0) {
        pthread_create(&thread, NULL, handle_blocked, NULL);
        pthread_join(thread, NULL);
        if (fork() == 0) {
            handle(10, 10);
            _exit(0);
        }
        int status = 0;
        if (wait(&status) < 0 || status != 0) return 1;
        pthread_create(&thread, NULL, outlive, (void*)pthread_self());
        pthread_exit(NULL);
    } else if (strcmp(argv[1], "nested") == 0) {
        block_signals();
        printf("%ld\n", descend(8));
    } else if (strcmp(argv[1], "jump") == 0) {
        for (volatile long turn = 0; turn < 3; ++turn)
            if (setjmp(back) == 0) leave_by_jump(turn);
    } else if (strcmp(argv[1], "serve") == 0) {
        pthread_create(&thread, NULL, serve, NULL);
        for (char line[8]; fgets(line, sizeof line, stdin) != NULL; fflush(stdout)) {
            for (const long before = served; served < before + 3;) usleep(100);
            puts("served");
        }
    } else {
        struct rusage before, after;
        getrusage(RUSAGE_SELF, &before);
        handle(0, strcmp(argv[1], "many") == 0 ? 1000 : 10);
        getrusage(RUSAGE_SELF, &after);
        printf("%ld\n", after.ru_nvcsw - before.ru_nvcsw);
    }
}
