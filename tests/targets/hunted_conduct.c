// Things that a hunt could disturb. Each case aborts if it notices anything.
#include <errno.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/wait.h>

#include "hunted.h"

#define CHECK(condition) ((condition) ? (void)0 : (puts(#condition), fflush(stdout), abort()))

static long shared;
OUTLINED static void work(int steps) {
    for (int i = 0; i < steps; i++) think(20), shared++;
}

static __thread volatile sig_atomic_t handled;
static __thread sigjmp_buf after_fault;
static volatile char* forbidden;

static void on_signal(int number) {
    handled++;
    work(50);
    if (number == SIGSEGV) siglongjmp(after_fault, 1);
}

// A trap or step whose signal is blocked makes the kernel drop the handler, unless it is put back.
static void handlers(long thread) {
    sigset_t all, before, after;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    work(5000);
    pthread_sigmask(SIG_SETMASK, &before, &after);
    CHECK(sigismember(&after, SIGTRAP) && sigismember(&after, SIGSEGV));
    handled = 0;
    raise(SIGTRAP);
    raise(SIGUSR1);
    if (sigsetjmp(after_fault, 1) == 0) *forbidden = 1;
    CHECK(handled == 3);
}

static void forks(long thread) {
    const pid_t child = fork();
    work(20000);
    if (child == 0 && thread == 0) _exit(7);
    if (child == 0) execlp("sh", "sh", "-c", "exit 7", (char*)NULL);
    int status = 0;
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) == 7);
}

static void* brief_thread(void* unused) {
    work(2000);
    return NULL;
}

static void thread_churn(long thread) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, brief_thread, NULL) == 0);
    work(1000);
    pthread_join(other, NULL);
}

// A single step shows in the flags, and a program that puts them back would trap.
static void saved_flags(long thread) {
#ifdef __x86_64__
    const unsigned long flags = __builtin_ia32_readeflags_u64();
    CHECK((flags & 0x100) == 0);
    __builtin_ia32_writeeflags_u64(flags);
#endif
    work(1);
}

// The reader makes so many calls that the hunt keeps coming and going.
static int ends[2];
static void whole_writes(long thread) {
    static unsigned char sent[251 * 1024], expected;
    if (thread == 0) {
        for (size_t i = 0; i < sizeof sent; i++) sent[i] = i % 251;
        CHECK(write(ends[1], sent, sizeof sent) == sizeof sent);
        const struct iovec parts[] = {{sent, 100000}, {sent, 0}, {sent + 100000, sizeof sent - 100000}};
        CHECK(writev(ends[1], parts, 3) == sizeof sent);
        return;
    }
    unsigned char received[512];
    const ssize_t count = read(ends[0], received, sizeof received);
    CHECK(count > 0);
    for (ssize_t i = 0; i < count; i++, expected = (expected + 1) % 251) CHECK(received[i] == expected);
}

// An interrupted `epoll_wait` starts its time afresh, so one that is interrupted at each sample never ends.
static void timeouts(long thread) {
    if (thread == 0) return work(10), (void)getppid();
    struct epoll_event event;
    const int set = epoll_create1(0);
    CHECK(epoll_wait(set, &event, 1, 300) == 0);
    close(set);
    puts("timed out");
    fflush(stdout);
}

static const struct hunted_case cases[] = {
#define CASE(name) \
    { #name, name, 2 }
    CASE(handlers), CASE(forks), CASE(thread_churn), CASE(saved_flags), CASE(whole_writes), CASE(timeouts),
};

int main(int argc, char** argv) {
    if (argc > 1 && strcmp(argv[1], "handlers") == 0)
        signal(SIGTRAP, on_signal), signal(SIGUSR1, on_signal), signal(SIGSEGV, on_signal);
    forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(pipe(ends) == 0);
    return RUN_CASE(cases, argv[1]);
}
