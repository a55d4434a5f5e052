// Obeys lines of the form "ORDER N", and answers each with the value of `steps`:
//   write N     the main thread adds 1 to `steps`, N times
//   threads N   three new threads each write `shared` N times
//   fork N      a child does "write N"
//   touch N     faults N pages in
//   spin N      runs until N signals in all have come
//   loop        see `loop`
//   park N      starts a thread that waits N calls deep; with 0, in a handler on another stack
//   poll        waits in epoll_wait for the next line, and exits with 1 if that is cut short
//   signals     answers instead with the value that `steps` had at each SIGUSR1 or SIGRTMIN+3
#include "target.h"

#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>

struct item {
    int price;
    enum { closed, open } state;
};

volatile long steps;
volatile long shared;
__thread long own = 1;
struct {
    char name[16];
    const char* motto;
    struct item items[2];
    short zeros[100];
} shop = {"corner", "measure\033twice", {{3, closed}, {5, open}}, {7}};
struct item* favourite = &shop.items[1];
struct item* nothing;

static volatile long seen[64];
static volatile int signals;
static volatile int looping;
static sem_t parked;

static void note(int signal) {
    (void)signal;
    if (looping) _exit((int)steps);
    if (signals < 64) seen[signals++] = steps;
}

OUTLINED static void count_up(long times) {
    while (times-- > 0) steps++;  // @step
}

static void* write_shared(void* times) {
    for (long i = 0; i < (long)times; i++) shared = i;
    return NULL;
}

OUTLINED static void rest(int signal) {
    (void)signal;
    sem_post(&parked);
    for (;;) pause();
}

OUTLINED static long nest(long depth) {
    volatile long level = depth * 10;
    if (depth > 1)
        nest(depth - 1);
    else if (depth == 1)
        rest(0);
    else
        raise(SIGUSR2);
    return level + depth;
}

static void* park(void* depth) {
    own = 2;
    sigaltstack(&(stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16}, NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = rest, .sa_flags = SA_ONSTACK}, NULL);
    return (void*)(nest((long)depth) + 1);
}

// Each round is six instructions, of which on x86 one repeats. SIGUSR1 ends the program, with the round as
// its status.
static void loop(void) {
    looping = 1;
#ifdef __x86_64__
    static char bytes[8];
    __asm__ volatile(
        "xor %%edx, %%edx\n"
        "1: inc %%rdx; mov %%rdx, %0; mov %1, %%rdi; mov $8, %%ecx; rep stosb; jmp 1b"
        : "=m"(steps)
        : "r"(bytes)
        : "rcx", "rdx", "rdi", "memory");
#else
    __asm__ volatile("mov x9, #0\n1: add x9, x9, #1; str x9, %0; nop; nop; nop; b 1b" : "=Q"(steps) : : "x9");
#endif
}

static void obey(const char* order, long n) {
    pthread_t threads[3];
    if (!strcmp(order, "write")) {
        count_up(n);
    } else if (!strcmp(order, "threads")) {
        for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, write_shared, (void*)n);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    } else if (!strcmp(order, "fork")) {
        if (fork() == 0) count_up(n), _exit(0);
        wait(NULL);
    } else if (!strcmp(order, "touch")) {
        const long page = getpagesize();
        char* area = mmap(NULL, n * page, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(area, n * page, MADV_NOHUGEPAGE);
        for (long i = 0; i < n; i++) area[i * page] = 1;
    } else if (!strcmp(order, "spin")) {
        while (signals < n) continue;
    } else if (!strcmp(order, "loop")) {
        loop();
    } else if (!strcmp(order, "park")) {
        pthread_create(threads, NULL, park, (void*)n);
        while (sem_wait(&parked) != 0) continue;
    }
}

int main(void) {
    signal(SIGUSR1, note);
    signal(SIGRTMIN + 3, note);
    sem_init(&parked, 0, 0);
    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        char order[16] = "";
        long n = 0;
        sscanf(line, "%15s %ld", order, &n);
        obey(order, n);
        if (!strcmp(order, "signals"))
            for (int i = 0; i < signals; i++) printf(i ? " %ld" : "%ld", seen[i]);
        else
            printf("%ld", steps);
        printf("\n");
        fflush(stdout);
        if (strcmp(order, "poll") != 0) continue;
        struct epoll_event event = {.events = EPOLLIN};
        const int poller = epoll_create1(0);
        epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
        if (epoll_wait(poller, &event, 1, -1) != 1) return 1;
    }
    return 0;
}
