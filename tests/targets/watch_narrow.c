// watch_narrow SCENE: built for 32-bit x86. The scene "wait" answers each letter of input, which it awaits in
// epoll_wait.
#include "target.h"

#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

struct Node {
    char tag;
    long count;
    struct Node* next;
    long long total;
};

struct Node first = {'a', -5, NULL, 1};
struct Node* volatile head = &first;
volatile long level = 7;
long double ratio = 1.5;
char large[256];
__thread int own;

OUTLINED void set_level(long value) {
    level = value;  // @set_level
}

static int compare(const void* a, const void* b) {
    set_level(-1);
    return *(const int*)a - *(const int*)b;
}

static void on_signal(int number) {
    set_level(number);
    BARRIER();
}

static void* in_thread(void* unused) {
    set_level(2);
    BARRIER();
    return unused;
}

static void call_in_each_way(void) {
    int pair[] = {2, 1};
    qsort(pair, 2, sizeof *pair, compare);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        set_level(3);
        _exit(0);
    }
    wait(NULL);
}

OUTLINED struct Node* make_node(long count) {
    struct Node* node = calloc(1, sizeof *node);
    BARRIER();
    node->count = count;
    return node;
}

static void change_nodes(void) {
    __asm__ __volatile__("lock addl $3, %0" : "+m"(first.count));
    struct Node* volatile node = make_node(20);
    first.next = node;
    head = node;
    head->count = 21;
    BARRIER();
    head = &first;
    free(node);
    optind = 9;
    own = large[0];
}

OUTLINED void fill(int two) {
    memset(large, 1, sizeof large - two);
    memcpy(large, large + 128, 20 * two);
    BARRIER();
}

OUTLINED void bump(volatile long* number) {
    *number += 1;
}

// It takes the address of its result off the stack as it returns.
OUTLINED struct Node count_up(long from) {
    volatile long counter = from;
    bump(&counter);
    return (struct Node){.count = counter};
}

// A trap that is raised while SIGTRAP is blocked makes the kernel unblock it and forget its handler.
static int keeps_its_handler(int old_call) {
    struct {
        void (*handler)(int);
        unsigned long mask, flags, restorer;
    } action = {on_signal, 0, 0, 0};
    if (old_call)
        syscall(SYS_sigaction, SIGTRAP, &action, NULL);
    else
        signal(SIGTRAP, on_signal);
    sigset_t trap, after;
    sigemptyset(&trap);
    sigaddset(&trap, SIGTRAP);
    sigprocmask(SIG_BLOCK, &trap, NULL);
    set_level(0);
    sigprocmask(SIG_UNBLOCK, &trap, &after);
    // The handler traps too, and returns by the old sigreturn.
    raise(SIGTRAP);
    const int ran = level == SIGTRAP;
    set_level(0);
    raise(SIGTRAP);
    const int kept = sigismember(&after, SIGTRAP) && ran && level == SIGTRAP;
    signal(SIGTRAP, SIG_DFL);
    return kept;
}

OUTLINED void serve(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGTRAP, on_signal);
    const int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
    for (char line[64];; set_level(level + 1)) {
        dprintf(1, "%ld\n", level);
        if (epoll_wait(poller, &event, 1, -1) < 0) exit(errno);
        if (read(0, line, sizeof line) <= 0) return;
    }
}

int main(int argc, char** argv) {
    const char* scene = argc > 1 ? argv[1] : "";
    if (strcmp(scene, "calls") == 0) call_in_each_way();
    if (strcmp(scene, "nodes") == 0) change_nodes();
    if (strcmp(scene, "locals") == 0) set_level(count_up(30).count + count_up(40).count);
    if (strcmp(scene, "fill") == 0) fill(argc);
    if (strcmp(scene, "signals") == 0) return !keeps_its_handler(0) || !keeps_its_handler(1);
    if (strcmp(scene, "wait") == 0) serve();
    puts("done");
    return 0;
}
