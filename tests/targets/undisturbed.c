// Does what tracing could disturb, and prints what came of it: the same, watched or not.
#include "target.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>

volatile long counter;
char pages[4 << 16] __attribute__((aligned(1 << 16)));

OUTLINED void put(volatile char* place, char value) {
    *place = value;
}

OUTLINED void touch(void) {
    volatile long mark = 0;
    mark = ++counter;
    put(&pages[100], (char)mark);
}

enum { timeout_ms = 40 };

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// A socket counts its timeout in ticks of up to 10 ms, and the first may be nearly over.
static void tell(const char* name, long result, long began_us, int slack_ms) {
    const char* error = result >= 0 ? "" : errno == EAGAIN ? " EAGAIN" : " other";
    const int early = now_us() - began_us < (timeout_ms - slack_ms) * 1000;
    printf("%s %ld%s%s\n", name, result, error, early ? " early" : "");
}

// An ignored signal comes several times within each timeout.
static void wait_in_vain(void) {
    signal(SIGALRM, SIG_IGN);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    const int poller = epoll_create1(0);
    struct epoll_event event;
    for (int i = 0; i < 2; ++i) {
        const long began = now_us();
        tell("epoll_wait", epoll_wait(poller, &event, 1, timeout_ms), began, 0);
    }
    sigset_t none;
    sigemptyset(&none);
    long began = now_us();
    tell("sigtimedwait", sigtimedwait(&none, NULL, &(struct timespec){0, timeout_ms * 1000000}), began, 0);

    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, timeout_ms * 1000},
               sizeof(struct timeval));
    began = now_us();
    tell("recv", recv(ends[0], &event, 1, 0), began, 10);
    touch();
}

static void on_signal(int number, siginfo_t* info, void* context) {
    (void)context;
    printf("%s from %s\n", number == SIGTRAP ? "SIGTRAP" : "SIGSEGV",
           info->si_code == SI_TKILL && info->si_pid == getpid() ? "itself" : "elsewhere");
}

static void leave_pending(void) {
    const int numbers[] = {SIGTRAP, SIGSEGV};
    sigset_t set;
    for (int i = 0; i < 2; ++i) {
        sigaction(numbers[i], &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, NULL);
        sigemptyset(&set);
        sigaddset(&set, numbers[i]);
        sigprocmask(SIG_BLOCK, &set, NULL);
        raise(numbers[i]);
    }
    touch();
    sigpending(&set);
    printf("pending %d %d\n", sigismember(&set, SIGTRAP), sigismember(&set, SIGSEGV));
    touch();
    for (int i = 0; i < 2; ++i) {
        sigemptyset(&set);
        sigaddset(&set, numbers[i]);
        sigprocmask(SIG_UNBLOCK, &set, NULL);
    }
}

// The child's exec reads its path from the memory that it shares with us until then.
static void spawn(void) {
    char* const path = strcpy(&pages[200], "/bin/true");
    pid_t child;
    int status = -1;
    if (posix_spawn(&child, path, NULL, NULL, (char*[]){"true", NULL}, environ) == 0)
        waitpid(child, &status, 0);
    touch();
    touch();
    printf("status %d\n", status);
}

int main(int count, char** words) {
    if (count != 2) return 2;
    if (strcmp(words[1], "wait") == 0) wait_in_vain();
    if (strcmp(words[1], "pending") == 0) leave_pending();
    if (strcmp(words[1], "spawn") == 0) spawn();
}
