// stops MODE: programs that could tell how they are stopped. Each but `serve` moves `config`, and stores 1
// through it.
#include "target.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

struct Config {
    long limit;
} configs[2], * volatile config = configs;
volatile long words[4];

OUTLINED static void put(long* where, long value) {
    *where = value;
}

OUTLINED void handle(struct Config* request) {
    long errors;
    put(&errors, 1);
    put(&request->limit, 1);
    BARRIER();
}

static void move(void) {
    config = config == configs ? configs + 1 : configs;
    handle(config);
}

static long make_calls(void) {
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    for (int i = 0; i < 1000; ++i) syscall(SYS_getppid);
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_nvcsw - before.ru_nvcsw;
}

static volatile sig_atomic_t handled;

static void on_trap(int number) {
    handled = number;
}

// Prints whether SIGTRAP is still blocked after a move, and whether its `action` is still there.
static void move_with_mask(void (*action)(int), int blocks_all) {
    sigset_t mask;
    signal(SIGTRAP, action);
    blocks_all ? sigfillset(&mask) : sigemptyset(&mask);
    sigaddset(&mask, SIGTRAP);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    move();
    sigprocmask(SIG_SETMASK, NULL, &mask);
    printf("%d %d\n", sigismember(&mask, SIGTRAP), signal(SIGTRAP, SIG_DFL) == action);
}

static void* send_continues(void* unused) {
    while (!handled) kill(getpid(), SIGCONT), usleep(20);
    return unused;
}

static void move_amid_continues(void) {
    pthread_t sender;
    pthread_create(&sender, NULL, send_continues, NULL);
    for (int i = 0; i < 200; ++i) move();
    handled = 1;
    pthread_join(sender, NULL);
}

static void stop_a_child(void) {
    const pid_t child = fork();
    if (child == 0) move(), raise(SIGSTOP), _exit(7);
    int stopped = 0, ended = 0;
    waitpid(child, &stopped, WUNTRACED);
    kill(child, SIGCONT);
    waitpid(child, &ended, 0);
    printf("%d %d\n", WIFSTOPPED(stopped), WEXITSTATUS(ended));
}

// With -DLATE the child first makes many system calls, and asks through the C library.
static void have_a_child_traced(void) {
    move();
    if (fork() == 0) {
#ifdef LATE
        make_calls();
        printf("%ld\n", ptrace(PTRACE_TRACEME, 0, 0, 0));
#else
        printf("%ld\n", syscall(SYS_ptrace, PTRACE_TRACEME, 0, 0, 0));
#endif
        fflush(stdout);
        _exit(0);
    }
    wait(NULL);
}

// `how` is "soon" or "late", and then "path" or "descriptor".
static void run_in_child(char* program, const char* how) {
    move();
    if (fork() == 0) {
        char* arguments[] = {program, "user", "two words", NULL};
        char* environment[] = {"WORD=kept", NULL};
        if (strstr(how, "late")) make_calls();
        if (strstr(how, "path")) execve(program, arguments, environment);
        fexecve(open(program, O_RDONLY | O_CLOEXEC), arguments, environment);
        _exit(1);
    }
    wait(NULL);
}

static void* move_for_ever(void* unused) {
    for (;; usleep(20)) move();
    return unused;
}

static void* sleep_for_ever(void* unused) {
    for (;;) pause();
    return unused;
}

__thread struct Config* volatile own;

static void have_the_kernel_set(struct Config* volatile* pointer, struct Config* value) {
    int ends[2];
    if (pipe(ends) != 0 || write(ends[1], &value, sizeof(void*)) < 0 ||
        read(ends[0], (void*)pointer, sizeof(void*)) < 0)
        abort();
}

// Requests: 'm' moves once, 'M' for ever; 't' starts 100 idle threads; 'w' writes `words`; 'k' has the kernel
// set `config`, and 'o' `own`, which it then stores through.
static void serve(void) {
    for (int request = 0; request != EOF; request = getchar()) {
        pthread_t thread;
        if (request == 'm') move();
        if (request == 'M') pthread_create(&thread, NULL, move_for_ever, NULL);
        for (int i = 0; request == 't' && i < 100; ++i) pthread_create(&thread, NULL, sleep_for_ever, NULL);
        for (int i = 0; request == 'w' && i < 4; ++i) ++words[i];
        if (request == 'k') have_the_kernel_set(&config, configs + 1);
        if (request == 'o') have_the_kernel_set(&own, configs), handle(own);
        puts("done");
        fflush(stdout);
    }
}

int main(int argc, char** argv) {
    const char* mode = argv[1];
    if (strcmp(mode, "calls") == 0) printf("%ld\n", make_calls()), move();
    if (strcmp(mode, "all-blocked") == 0) move_with_mask(SIG_DFL, 1);
    if (strcmp(mode, "one-blocked") == 0) move_with_mask(SIG_DFL, 0);
    if (strcmp(mode, "handled") == 0) move_with_mask(on_trap, 1);
    if (strcmp(mode, "ignored") == 0) move_with_mask(SIG_IGN, 1);
    if (strcmp(mode, "continues") == 0) move_amid_continues();
    if (strcmp(mode, "stop") == 0) stop_a_child();
    if (strcmp(mode, "traced") == 0) have_a_child_traced();
    if (strcmp(mode, "run") == 0) run_in_child(argv[2], argv[argc - 1]);
    if (strcmp(mode, "user") == 0) printf("%d %s %s\n", (int)geteuid(), argv[2], getenv("WORD"));
    if (strcmp(mode, "serve") == 0) serve();
    return 0;
}
