// Uses a mebibyte in every way that page protection could disturb. Each scenario checks that it behaves as
// it would alone, and ends with status 1 if not.
#include "pages.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

enum { page = 4096, per_page = page / sizeof(long), cell_count = 1 << 17, crowd = 4 };
#define ON_A_PAGE __attribute__((aligned(page)))

long cells[cell_count] ON_A_PAGE;
long other[cell_count] ON_A_PAGE;
char stack[1 << 17] ON_A_PAGE;
struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    long turn;
    long padding[64];
} meeting ON_A_PAGE = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
__thread long own[16];

static int ends[2];

OUTLINED void put(long* where, long value) {
    *where = value;  // @put
}

static void in_crowd(void* (*work)(void*)) {
    pthread_t threads[crowd];
    for (long i = 0; i < crowd; ++i) threads[i] = start(work, i);
    for (long i = 0; i < crowd; ++i) CHECK(pthread_join(threads[i], NULL) == 0);
}

static void await_sleep(pid_t tid) {
    char path[64], text[512];
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", tid);
    for (;; sched_yield()) {
        const int file = open(path, O_RDONLY);
        const ssize_t size = read(file, text, sizeof text - 1);
        CHECK(size > 0 && close(file) == 0);
        text[size] = 0;
        if (strstr(text, ") S ")) return;
    }
}

static void reap(pid_t child) {
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void handle(int signal, void (*handler)(int, siginfo_t*, void*), int flags) {
    const struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(sigaction(signal, &action, NULL) == 0);
}

#ifdef __x86_64__
#include <cpuid.h>

static int has_keys(void) {
    unsigned features = 0, unused;
    return __get_cpuid_count(7, 0, &unused, &unused, &features, &unused) && (features & bit_OSPKE);
}

static unsigned rights(void) {
    unsigned value = 0;
    if (has_keys()) __asm__ volatile("rdpkru" : "=a"(value) : "c"(0) : "rdx");
    return value;
}
#else
static int has_keys(void) {
    return 0;
}

static unsigned rights(void) {
    return 0;
}
#endif

// Instructions

// Flips a bit by an instruction that needs its page opened.
#ifdef __x86_64__
#define FLIP(cell, bit) __asm__ volatile("lock btcq %1, %0" : "+m"(cell) : "r"(bit))
#else
#define FLIP(cell, bit) __atomic_fetch_xor(&(cell), 1L << (long)(bit), __ATOMIC_RELAXED)
#endif

static void instructions(void) {
    long old = 7;
    put(&cells[1], 5);
#ifdef __x86_64__
    __asm__ volatile("addq $2, %0" : "+m"(cells[1]));
#else
    __asm__ volatile("stlr %1, %0" : "=Q"(cells[1]) : "r"(7L));
#endif
    CHECK(__atomic_compare_exchange_n(&cells[1], &old, 20, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
    CHECK(__atomic_fetch_add(&cells[1], 1, __ATOMIC_SEQ_CST) == 20);
    CHECK(__atomic_exchange_n(&cells[1], 1, __ATOMIC_SEQ_CST) == 21);
#ifdef __x86_64__
    char zero = 0;
    __asm__ volatile("decq %0; setz %1" : "+m"(cells[1]), "=r"(zero));
    CHECK(zero);
    __asm__ volatile("btsq %1, %0" : "+m"(cells[0]) : "r"(65L) : "memory");
    __asm__ volatile("fld1; fistpq %0" : "=m"(cells[1]));
#else
    long* next = &cells[1];
    __asm__ volatile("str xzr, [%0], #8; str %1, [%0, #-8]!" : "+r"(next) : "r"(2L) : "memory");
    CHECK(next == &cells[1]);
    __asm__ volatile("str %d1, %0" : "=m"(cells[1]) : "w"(1L));
#endif
    CHECK(get(&cells[1]) == 1);
}

static void straddle(void) {
    put((long*)((char*)&cells[per_page] - 4), -1);
    CHECK(get(&cells[per_page]) == 0xffffffff);
}

#ifdef __x86_64__
static void masked(void) {
    // The first and the last byte of 16.
    static const char ends_only[16] = {[0] = -1, [15] = -1};
    __asm__ volatile("movdqu %1, %%xmm0; maskmovdqu %%xmm0, %%xmm0"
                     :
                     : "D"(&cells[100]), "m"(ends_only)
                     : "xmm0", "memory");
    CHECK(cells[100] == 0xff);
}

#define REPEAT(what, to, from, count, value)                                        \
    do {                                                                            \
        void *d = to, *s = from;                                                    \
        long c = count;                                                             \
        __asm__ volatile(what : "+D"(d), "+S"(s), "+c"(c) : "a"(value) : "memory"); \
        CHECK(c == 0);                                                              \
    } while (0)

static void repeats(void) {
    REPEAT("rep stosb", cells, NULL, sizeof cells, 1);
    CHECK(cells[cell_count - 1] == 0x0101010101010101);
    for (long i = 0; i < cell_count; ++i) other[i] = i;
    REPEAT("rep movsq", cells, other, cell_count, 0);
    CHECK(memcmp(cells, other, sizeof cells) == 0);
    REPEAT("rep movsq", &cells[8], &cells[7], 2000, 0);
    CHECK(cells[2007] == 7 && cells[2008] == 2008);
    REPEAT("std; rep stosq; cld", &cells[1999], NULL, 1000, 9L);
    CHECK(cells[999] == 7 && cells[1000] == 9 && cells[2000] == 7);
}
#endif

static void reads(void) {
    put(&cells[3], 30);
    CHECK(get(&cells[3]) == 30);
    CHECK(write(ends[1], &cells[3], sizeof(long)) == sizeof(long));
    long value = 0;
    CHECK(read(ends[0], &value, sizeof value) == sizeof value && value == 30);
#ifdef __x86_64__
    char* text = (char*)&cells[3];
    long left = -1;
    __asm__ volatile("repne scasb" : "+D"(text), "+c"(left) : "a"(0) : "memory");
    CHECK(left == -3);
#else
    __asm__ volatile("ldr d0, %0" : : "m"(cells[3]) : "v0");
#endif
}

static void* count_up(void* id) {
    for (int i = 0; i < 100; ++i) {
        __atomic_fetch_add(&cells[0], 1, __ATOMIC_RELAXED);
        FLIP(cells[1], id);
    }
    return NULL;
}

static void threads(void) {
    in_crowd(count_up);
    CHECK(cells[0] == 100 * crowd && cells[1] == 0);
}

static long spinning;

static void* spin(void* unused) {
    struct rusage before, after;
    getrusage(RUSAGE_THREAD, &before);
    __atomic_store_n(&spinning, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(&spinning, __ATOMIC_RELAXED)) continue;
    getrusage(RUSAGE_THREAD, &after);
    printf("%ld", after.ru_nvcsw - before.ru_nvcsw);
    return NULL;
}

// Prints how often another thread was stopped meanwhile.
static void bystander(void) {
    const pthread_t thread = start(spin, 0);
    while (!get(&spinning)) continue;
    instructions();
    for (long i = 0; i < 32; ++i) put(&cells[2], i);
    put(&spinning, 0);
    pthread_join(thread, NULL);
}

// System calls

static void calls(void) {
    const long message[] = {11, 12, 13};
    CHECK(write(ends[1], message, sizeof message) == sizeof message);
    CHECK(read(ends[0], &cells[10], sizeof(long)) == sizeof(long));
    struct iovec pieces[] = {{&cells[5000], sizeof(long)}, {other, page}};
    struct msghdr header = {.msg_iov = pieces, .msg_iovlen = 2};
    CHECK(recvmsg(ends[0], &header, 0) == 2 * sizeof(long));
    CHECK(cells[10] == 11 && cells[5000] == 12 && other[0] == 13);
    CHECK(header.msg_iov == pieces && pieces[0].iov_base == &cells[5000]);
    CHECK(recv(ends[0], cells, sizeof cells, MSG_DONTWAIT) == -1 && errno == EAGAIN);
    // No table lists this request.
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && prctl(PR_GET_PDEATHSIG, &cells[20]) == 0);
    CHECK(cells[20] == SIGKILL);
}

static void refused_call(void) {
    CHECK(prctl(PR_GET_PDEATHSIG, 8) == -1 && errno == EFAULT);
}

static void* write_beside_sleeper(void* tid) {
    await_sleep((pid_t)(long)tid);
    put(&cells[1], 1);
    const long message = 2;
    CHECK(write(ends[1], &message, sizeof message) == sizeof message);
    return NULL;
}

static void sleeping_read(void) {
    const pthread_t thread = start(write_beside_sleeper, gettid());
    CHECK(read(ends[0], &cells[2], page) == sizeof(long) && cells[2] == 2);
    pthread_join(thread, NULL);
}

// No table lists this call, so it cannot be given a copy of its buffer.
static void sleeping_splice(void) {
    CHECK(pipe(ends) == 0);
    const pthread_t thread = start(write_beside_sleeper, gettid());
    const struct iovec piece = {&cells[2], sizeof(long)};
    CHECK(vmsplice(ends[0], &piece, 1, 0) == sizeof(long) && cells[2] == 2);
    pthread_join(thread, NULL);
}

static void* take_turns(void* id) {
    pthread_mutex_lock(&meeting.mutex);
    for (int round = 0; round < 5; ++round) {
        while (meeting.turn % crowd != (long)id) pthread_cond_wait(&meeting.changed, &meeting.mutex);
        put(&meeting.turn, meeting.turn + 1);
        pthread_cond_broadcast(&meeting.changed);
    }
    pthread_mutex_unlock(&meeting.mutex);
    return NULL;
}

static void futexes(void) {
    in_crowd(take_turns);
    const struct timespec moment = {0, 1000};
    CHECK(syscall(SYS_futex, &meeting.padding[0], FUTEX_WAIT, 0, &moment) == -1 && errno == ETIMEDOUT);
}

static void* die_holding_the_lock(void* unused) {
    CHECK(pthread_mutex_lock(&meeting.mutex) == 0);
    return NULL;
}

static void robust(void) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&meeting.mutex, &attributes);
    pthread_join(start(die_holding_the_lock, 0), NULL);
    CHECK(pthread_mutex_trylock(&meeting.mutex) == EOWNERDEAD);
}

static void ring(void) {
    put(&cells[1], 1);
    struct io_uring_params* parameters = (void*)&cells[per_page];
    CHECK(syscall(SYS_io_uring_setup, 1, parameters) >= 0 || errno != EFAULT);
    put(&cells[1], 2);
}

static void confined(void) {
    put(&cells[1], 1);
    CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0 || errno == EINVAL);
    FLIP(cells[1], 1L);
    syscall(SYS_exit, cells[1] != 3);
}

// The program's own faults and signals

static sigjmp_buf escape;
static void* volatile refused;
static volatile int refusal;

static void note_fault(int signal, siginfo_t* info, void* context) {
    refused = info->si_addr;
    refusal = info->si_code;
    siglongjmp(escape, 1);
}

static int faults(long* where, long value) {
    refused = NULL;
    if (sigsetjmp(escape, 1) == 0) put(where, value);
    return refused == where;
}

static void own_protection(void) {
    handle(SIGSEGV, note_fault, 0);
    CHECK(!faults(&cells[1], 1));
    CHECK(mprotect(cells, page, PROT_READ) == 0);
    CHECK(faults(&cells[1], 2) && refusal == SEGV_ACCERR && cells[1] == 1);
    CHECK(write(ends[1], "x", 1) == 1 && read(ends[0], cells, 1) == -1 && errno == EFAULT);
    CHECK(mprotect(cells, page, PROT_READ | PROT_WRITE) == 0);
    CHECK(!faults(&cells[1], 3));
}

static void blocked(void) {
    handle(SIGSEGV, note_fault, 0);
    sigset_t all, before, during;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    put(&cells[1], 1);
    __atomic_fetch_add(&cells[1], 1, __ATOMIC_RELAXED);
    sigprocmask(SIG_SETMASK, &before, &during);
    CHECK(sigismember(&during, SIGSEGV) && sigismember(&during, SIGTRAP));
    CHECK(faults((long*)8, 0));
}

static void crash(void) {
    put(&cells[1], 1);
    CHECK(mprotect(cells, page, PROT_READ) == 0);
    put(&cells[1], 2);
}

static volatile sig_atomic_t handled;

static void count_signal(int signal, siginfo_t* info, void* context) {
    handled += info->si_signo == signal;
}

static void signal_stack(void) {
    const stack_t where = {.ss_sp = stack, .ss_size = sizeof stack};
    CHECK(sigaltstack(&where, NULL) == 0);
    handle(SIGUSR1, count_signal, SA_ONSTACK);
    CHECK(raise(SIGUSR1) == 0 && raise(SIGUSR1) == 0 && handled == 2);
}

static void send_and_count(void) {
    // The rights to keys 3 to 15 are those that every program starts with.
    CHECK(!has_keys() || rights() >> 6 == 0x55555554 >> 6);
    CHECK(write(ends[1], &cells[1], sizeof(long)) == sizeof(long));
    put(&cells[1], cells[1] + 1);
}

static void use_cells(int signal, siginfo_t* info, void* context) {
    send_and_count();
    if (signal == SIGUSR2) siglongjmp(escape, 1);
}

// The kernel changes a thread's rights to protection keys as a handler starts and returns.
static void handlers(void) {
    handle(SIGUSR1, use_cells, 0);
    handle(SIGUSR2, use_cells, 0);
    raise(SIGUSR1);
    send_and_count();
    if (sigsetjmp(escape, 1) == 0) raise(SIGUSR2);
    send_and_count();
}

static void timer(void) {
    handle(SIGALRM, count_signal, SA_RESTART);
    const struct itimerval often = {{0, 2000}, {0, 2000}};
    CHECK(setitimer(ITIMER_REAL, &often, NULL) == 0);
    long count = 0;
    for (; handled < 20; ++count) {
        __atomic_fetch_add(&cells[1], 1, __ATOMIC_RELAXED);
        FLIP(cells[2], 0L);
    }
    CHECK(cells[1] == count);
    printf("%ld", 2 * count);
}

static void* live_on_stack(void* unused) {
    long local = 0;
    put(&local, 4242);
    CHECK(raise(SIGUSR1) == 0 && handled == 1 && sched_getcpu() >= 0);
    usleep(1);
    return NULL;
}

static void thread_stack(void) {
    handle(SIGUSR1, count_signal, 0);
    pthread_attr_t attributes;
    pthread_t thread;
    CHECK(pthread_attr_init(&attributes) == 0 &&
          pthread_attr_setstack(&attributes, stack, sizeof stack) == 0);
    CHECK(pthread_create(&thread, &attributes, live_on_stack, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

OUTLINED static long descend(long depth) {
    long waste[per_page];
    put(waste, depth);
    return depth == 0 ? 0 : descend(depth - 1) + get(waste);
}

OUTLINED static void main_stack(void) {
    long frame[64];
    put(&frame[7], 70);
    handle(SIGUSR1, count_signal, 0);
    CHECK(raise(SIGUSR1) == 0 && handled == 1 && descend(64) == 64 * 65 / 2);
    put(&frame[7], 71);
}

static void* use_own(void* id) {
    usleep(1);
    put(&own[9], (long)id + 1);
    return NULL;
}

static void thread_locals(void) {
    in_crowd(use_own);
    use_own((void*)crowd);
}

// Protection keys

static int key_of_cells(void) {
    FILE* list = fopen("/proc/self/smaps", "r");
    int key = 0, inside = 0;
    char line[512];
    for (uintptr_t begin, end; fgets(line, sizeof line, list);) {
        if (sscanf(line, "%lx-%lx", &begin, &end) == 2)
            inside = begin <= (uintptr_t)cells && (uintptr_t)cells < end;
        if (inside) sscanf(line, "ProtectionKey: %d", &key);
    }
    fclose(list);
    return key;
}

static void tell_key(void) {
    printf("%d", key_of_cells());
}

static void own_keys(void) {
    handle(SIGSEGV, note_fault, 0);
    put(&cells[1], 1);
    for (int key = 1; key < 16; ++key) CHECK(pkey_alloc(0, 0) == key);
    CHECK(pkey_mprotect(cells, page, PROT_READ | PROT_WRITE, 1) == 0);
    CHECK(!faults(&cells[1], 2) && key_of_cells() == 1);
    CHECK(pkey_set(1, PKEY_DISABLE_WRITE) == 0 && faults(&cells[1], 9) && refusal == SEGV_PKUERR);
    CHECK(pkey_set(1, 0) == 0 && !faults(&cells[1], 3));
}

static void own_rights(void) {
#ifdef __x86_64__
    __asm__ volatile("wrpkru" : : "a"(0), "c"(0), "d"(0) : "memory");
#endif
    put(&cells[1], 1);
    sched_yield();
    put(&cells[1], 2);
    CHECK(rights() == 0);
}

// Mappings and processes

static void remap(void) {
    const int usual = PROT_READ | PROT_WRITE, fixed = MAP_ANONYMOUS | MAP_FIXED;
    CHECK(munmap(cells, 4 * page) == 0 && mmap(cells, 4 * page, usual, fixed | MAP_PRIVATE, -1, 0) == cells);
    put(&cells[1], 1);
    const int move = MREMAP_MAYMOVE | MREMAP_FIXED;
    CHECK(mremap(cells, 4 * page, 4 * page, move, other) == other);
    put(&other[1], other[1] + 1);
    CHECK(mremap(other, 4 * page, 4 * page, move, cells) == cells);
    put(&cells[1], cells[1] + 1);
    CHECK(mmap(cells, page, usual, fixed | MAP_SHARED, -1, 0) == cells);
    put(&cells[1], 4);
    CHECK(write(ends[1], "\5", 1) == 1 && read(ends[0], &cells[1], 1) == 1 && cells[1] == 5);
}

OUTLINED long* obtain(size_t size) {
    return malloc(size);
}

static void heap(void) {
    long* large = obtain(1 << 20);
    put(&large[2000], 1);
    large = realloc(large, 64 << 20);
    CHECK(large != NULL && large[2000] == 1);
    free(large);
}

static void family(void) {
    put(&cells[1], 1);
    pid_t child = fork();
    if (child == 0) put(&cells[1], cells[1] + 1), _exit(0);
    reap(child);
    char* command[] = {"/bin/true", NULL};
    if ((child = vfork()) == 0) put(&cells[1], cells[1] + 2), execv(command[0], command), _exit(1);
    reap(child);
    CHECK(posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0);
    reap(child);
    put(&cells[1], cells[1] + 1);
    execv(command[0], command);
    CHECK(!"exec");
}

static void* count_forever(void* id) {
    for (;;) count_up(id);
}

static void* replace_program(void* unused) {
    while (get(&cells[0]) < 20) sched_yield();
    execl("/proc/self/exe", "ledger", "instructions", NULL);
    CHECK(!"exec");
}

static void busy_exec(void) {
    start(count_forever, 1);
    start(replace_program, 0);
    count_forever(0);
}

// For attaching: each waits for input with its buffer on the watched pages, and answers with a count.

static void* idle(void* unused) {
    for (;;) pause();
}

static void serve(void) {
    start(idle, 0);
    const unsigned at_first = rights();
    const int key = key_of_cells();
    for (puts("ready"); fflush(stdout), read(0, &cells[2], 1) == 1; printf("%ld\n", cells[1]))
        put(&cells[1], cells[1] + 1);
    CHECK(rights() == at_first && key_of_cells() == key);
    CHECK(!has_keys() || pkey_alloc(0, 0) == key + 1);
}

static void answer_and_wait(int signal, siginfo_t* info, void* context) {
    char request;
    CHECK(write(1, "handling\n", 9) == 9 && read(0, &request, 1) == 0);
}

static void serve_in_handler(void) {
    const unsigned at_first = rights();
    handle(SIGUSR1, answer_and_wait, 0);
    char request;
    CHECK(write(1, "ready\n", 6) == 6 && read(0, &request, 1) == 1);
    CHECK(raise(SIGUSR1) == 0 && rights() == at_first);
}

static void serve_with_key(void) {
    CHECK(pkey_mprotect(cells, page, PROT_READ | PROT_WRITE, pkey_alloc(0, 0)) == 0);
    serve();
}

// From the first request on, any call but three kills it.
static void serve_confined(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_read, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_write, 2, 0), BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),  BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    for (puts("ready"); fflush(stdout), read(0, &cells[2], 1) == 1; printf("%ld\n", cells[1])) {
        if (__atomic_fetch_add(&cells[1], 1, __ATOMIC_RELAXED) != 0) continue;
        CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
              prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    }
}

static void serve_by_poll(void) {
    start(idle, 0);
    struct pollfd* waiting = (void*)&cells[2];
    *waiting = (struct pollfd){.fd = 0, .events = POLLIN};
    char request;
    for (puts("ready"); fflush(stdout) == 0; printf("%ld\n", cells[1])) {
        CHECK(poll(waiting, 1, 600000) == 1 && waiting->revents != 0);
        if (read(0, &request, 1) != 1) return;
        put(&cells[1], cells[1] + 1);
    }
}

int main(int argc, char** argv) {
#define SCENARIO(name) \
    { #name, name }
    static const struct {
        const char* name;
        void (*run)(void);
    } scenarios[] = {
        SCENARIO(instructions),
        SCENARIO(straddle),
        SCENARIO(reads),
        SCENARIO(threads),
        SCENARIO(calls),
        SCENARIO(sleeping_read),
        SCENARIO(futexes),
        SCENARIO(ring),
        SCENARIO(confined),
        SCENARIO(blocked),
        SCENARIO(crash),
        SCENARIO(own_protection),
        SCENARIO(signal_stack),
        SCENARIO(timer),
        SCENARIO(thread_stack),
        SCENARIO(main_stack),
        SCENARIO(thread_locals),
        SCENARIO(remap),
        SCENARIO(heap),
        SCENARIO(family),
        SCENARIO(serve),
        SCENARIO(serve_by_poll),
        SCENARIO(robust),
        SCENARIO(busy_exec),
        SCENARIO(serve_in_handler),
        SCENARIO(refused_call),
        SCENARIO(bystander),
        SCENARIO(sleeping_splice),
        SCENARIO(handlers),
        SCENARIO(tell_key),
        SCENARIO(own_keys),
        SCENARIO(own_rights),
        SCENARIO(serve_with_key),
        SCENARIO(serve_confined),
#ifdef __x86_64__
        SCENARIO(masked),
        SCENARIO(repeats),
#endif
    };
    CHECK(argc == 2 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; ++i)
        if (strcmp(argv[1], scenarios[i].name) == 0) return scenarios[i].run(), 0;
    return 2;
}
