// What matters where writes to protected pages wait for the tracer, and system calls do not stop. Each
// scenario checks that it behaves as it would alone, and ends with status 1 if not.
#include "pages.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { page = 4096, per_page = page / sizeof(long), usual = PROT_READ | PROT_WRITE, rounds = 50 };

long zeroed[256 * per_page] __attribute__((aligned(page)));
long initialised[4 * per_page] __attribute__((aligned(page))) = {[1] = 5};

OUTLINED void put(long* where, long value) {
    *where = value;
}

static long stops(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

// Adds one to a cell, in this process and in a child, and has the kernel write it. Prints how often a
// thousand system calls have stopped.
OUTLINED void use(long* cells) {
    put(&cells[1], get(&cells[1]) + 1);
    const pid_t child = fork();
    if (child == 0) put(&cells[2], 7), _exit(0);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(read(open("/dev/zero", O_RDONLY), &cells[1], sizeof(long)) == sizeof(long));
    const long before = stops();
    for (int i = 0; i < 1000; ++i) getppid();
    printf("%ld", stops() - before);
}

static void bss(void) {
    use(zeroed);
}

static void data(void) {
    use(initialised);
}

static void heap(void) {
    use(calloc(4, page));
}

static void stack(void) {
    long cells[4 * per_page] = {0};
    use(&cells[2 * per_page]);
}

static void shared(void) {
    use(mmap(NULL, page, usual, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

static void file(void) {
    use(mmap(NULL, page, usual, MAP_PRIVATE, open("/etc/passwd", O_RDONLY), 0));
}

static void other_user(void) {
    CHECK(setuid(65534) == 0);
    use(zeroed);
}

// A pending signal would end this read after a page.
static void long_read(void) {
    CHECK(read(open("/dev/urandom", O_RDONLY), zeroed, sizeof zeroed) == sizeof zeroed);
}

static int ends[2];

static void* send_in_halves(void* unused) {
    const long halves[] = {11, 12};
    CHECK(write(ends[1], &halves[0], sizeof(long)) == sizeof(long));
    while (get(&zeroed[0]) == 0) usleep(100);
    put(&zeroed[5], 1);
    CHECK(write(ends[1], &halves[1], sizeof(long)) == sizeof(long));
    return NULL;
}

static void sleep_midway(void) {
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    const pthread_t thread = start(send_in_halves, 0);
    CHECK(recv(ends[0], zeroed, 2 * sizeof(long), MSG_WAITALL) == 2 * sizeof(long) && get(&zeroed[1]) == 12);
    pthread_join(thread, NULL);
}

// Counts in a cell of its own: in odd threads by the kernel's writes.
static void* count(void* id) {
    long* cell = &zeroed[(long)id];
    int pipe_ends[2];
    CHECK(pipe(pipe_ends) == 0);
    for (long value = 1; value <= rounds; ++value) {
        if ((long)id % 2 == 0)
            put(cell, value);
        else
            CHECK(write(pipe_ends[1], &value, sizeof value) == read(pipe_ends[0], cell, sizeof value));
    }
    return NULL;
}

static void crowd(void) {
    pthread_t threads[4];
    for (long i = 0; i < 4; ++i) threads[i] = start(count, i);
    for (long i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
}

static void* take_lock(void* lock) {
    CHECK(pthread_mutex_lock(lock) == 0 && pthread_mutex_unlock(lock) == 0);
    return NULL;
}

static void inheriting_lock(void) {
    pthread_mutex_t* lock = (void*)&zeroed[64];
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    CHECK(pthread_mutex_init(lock, &attributes) == 0 && pthread_mutex_lock(lock) == 0);
    const pthread_t thread = start(take_lock, (long)lock);
    while ((int)get((long*)lock) >= 0) sched_yield();
    put(&zeroed[1], 1);
    CHECK(pthread_mutex_unlock(lock) == 0 && pthread_join(thread, NULL) == 0);
}

static void remap(void) {
    put(&zeroed[1], 1);
    CHECK(mmap(zeroed, page, usual, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == zeroed);
    put(&zeroed[1], 2);
    CHECK(madvise(zeroed, page, MADV_DONTNEED) == 0);
    put(&zeroed[1], 3);
}

// Before Linux 6.13 both calls fail.
static void guard(void) {
    enum { guard_install = 102, guard_remove = 103 };
    put(&zeroed[1], 1);
    madvise(zeroed, page, guard_install);
    madvise(zeroed, page, guard_remove);
    put(&zeroed[1], 2);
}

static void free_lazily(void) {
    put(&zeroed[1], 1);
    CHECK(madvise(zeroed, page, MADV_FREE) == 0 && madvise(zeroed, page, MADV_PAGEOUT) == 0);
    put(&zeroed[1], 2);
}

// For attaching. Two threads write without end, by every kind of instruction and by a system call, and check
// that each write has happened once.
static void* churn(void* id) {
    long* cells = &initialised[8 * (long)id];
    const int zeros = open("/dev/zero", O_RDONLY);
    for (long value = 1;; ++value, usleep(200)) {
        put(&cells[0], value);
        CHECK(__atomic_add_fetch(&cells[2], 1, __ATOMIC_RELAXED) == value);
        CHECK(read(zeros, &cells[0], sizeof(long)) == sizeof(long) && get(&cells[0]) == 0);
    }
}

static void serve(void) {
    start(churn, 1);
    start(churn, 2);
    char request;
    for (puts("ready"); fflush(stdout), read(0, &request, 1) == 1; printf("%ld\n", get(&initialised[1])))
        for (const long before = get(&initialised[10]); get(&initialised[10]) < before + 2;) usleep(100);
}

static void* write_once(void* value) {
    put(&zeroed[1], (long)value);
    return NULL;
}

// A child of vfork stores its id as a lock's owner does, and then each of its parent's threads writes.
static void lock_in_vfork(void) {
    const pid_t child = vfork();
    if (child == 0) _exit(!__sync_bool_compare_and_swap((int*)&zeroed[100], 0, getpid()));
    int status = 1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    pthread_join(start(write_once, 1), NULL);
    put(&zeroed[1], 2);
}

OUTLINED void add_beside_id(int* where, pid_t id) {
    (void)id;
    __atomic_add_fetch(where, 1, __ATOMIC_SEQ_CST);
}

static void id_by_chance(void) {
    for (int i = 0; i < 2; ++i) add_beside_id((int*)&zeroed[1], getpid());
}

static void ignore(int number) {
    (void)number;
}

// For attaching. Once asked, it writes while a timer's handler runs every half millisecond.
static void amid_signals(void) {
    char request;
    signal(SIGALRM, ignore);
    CHECK(dprintf(1, "ready\n") > 0 && read(0, &request, 1) == 1);
    ualarm(500, 500);
    for (long value = 1; value <= 4 * rounds; ++value) put(&zeroed[1], value);
    ualarm(0, 0);
    CHECK(dprintf(1, "done\n") > 0 && read(0, &request, 1) >= 0);
}

int main(int argc, char** argv) {
#define SCENARIO(name) \
    if (strcmp(argv[1], #name) == 0) return name(), 0
    CHECK(argc == 2);
    SCENARIO(bss);
    SCENARIO(data);
    SCENARIO(heap);
    SCENARIO(stack);
    SCENARIO(shared);
    SCENARIO(file);
    SCENARIO(other_user);
    SCENARIO(long_read);
    SCENARIO(sleep_midway);
    SCENARIO(crowd);
    SCENARIO(inheriting_lock);
    SCENARIO(remap);
    SCENARIO(guard);
    SCENARIO(free_lazily);
    SCENARIO(lock_in_vfork);
    SCENARIO(id_by_chance);
    SCENARIO(serve);
    SCENARIO(amid_signals);
    return 2;
}
