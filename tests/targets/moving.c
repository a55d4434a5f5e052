// moving MODE: memory that is found through pointers, calls and libraries, and goes again.
#include "target.h"

#include <dlfcn.h>
#include <errno.h>
#include <semaphore.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/wait.h>
#include <ucontext.h>

struct Leaf {
    long value;
};
struct Branch {
    struct Leaf* leaf;
};

struct Branch* volatile root;
struct Leaf* volatile current;
__thread long own;

OUTLINED static void put(long* where, long value) {
    *where = value;
}

OUTLINED static struct Leaf* new_leaf(long value) {
    struct Leaf* leaf = malloc(sizeof *leaf);
    leaf->value = value;
    return leaf;
}

OUTLINED static void drop_leaf(struct Leaf* leaf) {
    __asm__ __volatile__("" : : "r"(leaf) : "memory");
}

OUTLINED static void scribble(void) {
    volatile char junk[2048];
    for (size_t i = 0; i < sizeof junk; ++i) junk[i] = 1;
}

static void in_threads(int count, void* (*work)(void*)) {
    pthread_t threads[16];
    for (long i = 0; i < count; ++i) pthread_create(&threads[i], NULL, work, (void*)(i + 1));
    for (int i = 0; i < count; ++i) pthread_join(threads[i], NULL);
}

static int is_traced(void) {
    char text[4096] = "";
    FILE* status = fopen("/proc/self/status", "r");
    const size_t size = fread(text, 1, sizeof text - 1, status);
    fclose(status);
    return size != 0 && strstr(text, "TracerPid:\t0\n") == NULL;
}

static void chain(void) {
    static struct Branch first;
    static struct Branch second;
    struct Leaf* old = new_leaf(1);
    first.leaf = old;
    second.leaf = new_leaf(20);
    root = (struct Branch*)0xdeadbeefdeadbeef;
    root = &first;
    put(&old->value, 2);
    first.leaf = new_leaf(10);
    put(&old->value, -1);
    put(&first.leaf->value, 11);
    root = &second;
    put(&first.leaf->value, -2);
    put(&second.leaf->value, 21);
    root = NULL;
    put(&second.leaf->value, -3);
}

static void pointer_from_kernel(bool reads_it) {
    struct Leaf* leaf = new_leaf(1);
    int ends[2];
    if (pipe(ends) != 0 || write(ends[1], &leaf, sizeof(void*)) < 0) abort();
    if (read(ends[0], (void*)&current, sizeof(void*)) < 0) abort();
    put(reads_it ? &current->value : &leaf->value, 2);
}

enum { handoffs = 200 };
static sem_t used;

// It pounces on each new object, before the thread that published it has been stopped.
static void* hand_over(void* id) {
    struct Leaf* seen = NULL;
    for (long i = 1; i <= handoffs; ++i) {
        if ((long)id == 1) {
            current = new_leaf(0);
            sem_wait(&used);
        } else {
            while (current == seen) sched_yield();
            seen = current;
            put(&seen->value, i);
            sem_post(&used);
        }
    }
    return NULL;
}

static void pointer_and_fork(void) {
    current = new_leaf(1);
    if (fork() == 0) {
        put(&current->value, 2);
        current = new_leaf(10);
        put(&current->value, 11);
        _exit(0);
    }
    wait(NULL);
    put(&current->value, 3);
}

// NOLINTNEXTLINE(misc-no-recursion)
OUTLINED static void descend(long depth) {
    long mark = 0;
    BARRIER();
    if (depth > 1) descend(depth - 1);
    put(&mark, depth);
    BARRIER();
}

static jmp_buf way_out;

OUTLINED static void flee(long value) {
    long mark = 0;
    put(&mark, value);
    longjmp(way_out, 1);
}

static void jumps(void) {
    for (volatile long i = 1; i <= 8; ++i) {
        if (setjmp(way_out) == 0) flee(i);
        scribble();
    }
}

static void* set_to_seven(void* where) {
    put(where, 7);
    return NULL;
}

OUTLINED static void lend(void) {
    long mark = 0;
    pthread_t thread;
    pthread_create(&thread, NULL, set_to_seven, &mark);
    pthread_join(thread, NULL);
}

static void* descend_often(void* id) {
    (void)id;
    for (int i = 0; i < 50; ++i) descend(1);
    return NULL;
}

static ucontext_t contexts[3];

OUTLINED static void fibre(int id) {
    long mark = 0;
    BARRIER();
    swapcontext(&contexts[id], &contexts[0]);
    put(&mark, id);
    BARRIER();
}

static void fibres(void) {
    static char stacks[2][65536];
    for (int id = 1; id <= 2; ++id) {
        getcontext(&contexts[id]);
        contexts[id].uc_stack = (stack_t){.ss_sp = stacks[id - 1], .ss_size = sizeof stacks[0]};
        contexts[id].uc_link = &contexts[0];
        makecontext(&contexts[id], (void (*)(void))fibre, 1, id);
        swapcontext(&contexts[0], &contexts[id]);
    }
    for (int id = 1; id <= 2; ++id) swapcontext(&contexts[0], &contexts[id]);
}

static volatile sig_atomic_t traps;

static void count_trap(int number) {
    (void)number;
    ++traps;
}

static void with_signals_blocked(void) {
    sigset_t all;
    sigset_t now;
    signal(SIGTRAP, count_trap);
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    current = new_leaf(0);
    descend(1);
    sigprocmask(SIG_UNBLOCK, &all, &now);
    raise(SIGTRAP);
    printf("blocked %d, handled %d\n", sigismember(&now, SIGTRAP), traps);
}

static void once(void) {
    struct Leaf* first = new_leaf(1);
    struct Leaf* second = new_leaf(2);
    put(&first->value, 10);
    put(&second->value, 20);
    printf("traced %d\n", is_traced());
}

static void many(long count) {
    struct Leaf** leaves = calloc(count, sizeof(void*));
    for (long i = 0; i < count; ++i) leaves[i] = new_leaf(i);
    for (long i = 0; i < count; i += 2) drop_leaf(leaves[i]);
    for (long i = 0; i < count; ++i) put(&leaves[i]->value, -i);
    free(leaves);
}

static void* set_own(void* id) {
    put(&own, (long)id);
    return NULL;
}

static void plugin_twice(const char* path) {
    for (int i = 0; i < 2; ++i) {
        void* plugin = dlopen(path, RTLD_NOW);
        long* calls = dlsym(plugin, "calls");
        put(calls, 5 + i);
        dlclose(plugin);
    }
}

// Each letter on its input is a request, which is answered with a line.
OUTLINED static void serve(void) {
    long mark = 0;
    current = new_leaf(0);
    for (int request = 0; printf("%ld %ld\n", mark, current->value) > 0 && fflush(stdout) == 0;) {
        while ((request = getchar()) == EOF && errno == EINTR) clearerr(stdin);
        if (request == EOF) return;
        if (request == 'l') put(&mark, mark + 1);
        if (request == 'p') current = new_leaf(current->value + 100);
        if (request == 'w') put(&current->value, current->value + 1);
        if (request == 'o') put(&own, own + 1);
        if (request == 'c') *(volatile long*)(long)request = 0;  // @crash
    }
}

int main(int argc, char** argv) {
    const char* mode = argv[1];
    sem_init(&used, 0, 0);
    if (strcmp(mode, "chain") == 0) chain();
    if (strcmp(mode, "kernel") == 0) pointer_from_kernel(true);
    if (strcmp(mode, "kernel-unread") == 0) pointer_from_kernel(false);
    if (strcmp(mode, "handoff") == 0) in_threads(2, hand_over);
    if (strcmp(mode, "fork") == 0) pointer_and_fork();
    if (strcmp(mode, "recursion") == 0) descend(12);
    if (strcmp(mode, "longjmp") == 0) jumps();
    if (strcmp(mode, "lend") == 0) lend();
    if (strcmp(mode, "threads") == 0) in_threads(3, descend_often);
    if (strcmp(mode, "fibres") == 0) fibres();
    if (strcmp(mode, "blocked") == 0) with_signals_blocked();
    if (strcmp(mode, "once") == 0) once();
    if (strcmp(mode, "many") == 0) many(strtol(argv[argc - 1], NULL, 10));
    if (strcmp(mode, "own") == 0) set_own((void*)9), in_threads(8, set_own);
    if (strcmp(mode, "plugin") == 0) plugin_twice(argv[argc - 1]);
    if (strcmp(mode, "serve") == 0) serve();
    scribble();
    return 0;
}
