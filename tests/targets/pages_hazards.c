// Uses the kernel's features that page protection could break, or that change memory with no fault. Each
// scenario checks that it behaves as it would alone. It ends with status 1 if not, and with 77 if this kernel
// lacks the feature.
#include "pages.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/rseq.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define REQUIRE(condition) ((condition) ? (void)0 : _exit(77))

enum { page = 4096, per_page = page / sizeof(long), usual = PROT_READ | PROT_WRITE };

long cells[4 * per_page] __attribute__((aligned(page)));
long small;

OUTLINED void put(long* where, long value) {
    *where = value;
}

OUTLINED void ready(void) {
    __asm__ volatile("");
}

static void map_cells(int flags, int file) {
    CHECK(mmap(cells, sizeof cells, usual, flags | MAP_FIXED, file, 0) == cells);
}

static void reap(pid_t child, int expected) {
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == expected);
}

// Locks

static void robust(int death) {
    map_cells(MAP_SHARED | MAP_ANONYMOUS, -1);
    pthread_mutex_t* lock = (void*)cells;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(lock, &attributes);
    const pid_t child = fork();
    if (child == 0) {
        CHECK(pthread_mutex_lock(lock) == 0);
        put(&cells[per_page], 1);
        if (death != 0) raise(death);
        execl("/bin/true", "true", NULL);
    }
    reap(child, death);
    CHECK(pthread_mutex_trylock(lock) == EOWNERDEAD);
}

static void robust_exec(void) {
    robust(0);
}

static void robust_kill(void) {
    robust(SIGKILL);
}

#ifdef __x86_64__
// Restartable sequences

// Notes the count in `small`, and commits the count plus one. Returns 0 if the kernel has aborted it.
static int try_to_count(void) {
    struct rseq* area = (void*)((char*)__builtin_thread_pointer() + __rseq_offset);
    __asm__ goto(
        ".pushsection .data; .balign 32; 3: .long 0, 0; .quad 1f, 2f - 1f, 4f; .popsection;"
        "lea 3b(%%rip), %%rax; mov %%rax, %0;"
        "1: mov %1, %%rax; mov %%rax, %2; inc %%rax; mov %%rax, %1; 2:"
        ".pushsection .text.abort, \"ax\"; .long 0x53053053; 4: jmp %l[aborted]; .popsection"
        :
        : "m"(area->rseq_cs), "m"(cells[0]), "m"(small)
        : "rax", "memory", "cc"
        : aborted);
    return 1;
aborted:
    return 0;
}

static void* count_in_sequences(void* unused) {
    for (int i = 0; i < 20; ++i)
        for (int aborts = 0; !try_to_count(); ++aborts) CHECK(aborts < 100);
    return NULL;
}

// On one CPU, the sequences alone keep the count right.
static void sequences(void) {
    REQUIRE(__rseq_size != 0);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    count_in_sequences(NULL);
    const pthread_t first = start(count_in_sequences, 0), second = start(count_in_sequences, 0);
    CHECK(pthread_join(first, NULL) == 0 && pthread_join(second, NULL) == 0 && get(cells) == 60);
}

static void shared_sequences(void) {
    map_cells(MAP_SHARED | MAP_ANONYMOUS, -1);
    sequences();
}

// Other ways to make system calls

static void old_gate(void) {
    char* low = mmap((void*)0x20000000, page, usual, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    long result = 3;  // read
    __asm__ volatile("int $0x80"
                     : "+a"(result)
                     : "b"(open("/proc/self/exe", O_RDONLY)), "c"(low), "d"(4)
                     : "memory");
    CHECK(result == 4 && memcmp(low, "\177ELF", 4) == 0);
}

static volatile int dispatched;
static volatile char own_selector, *selector = &own_selector;

static void note_dispatch(int signal) {
    *selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    ++dispatched;
}

static void dispatch(void) {
    signal(SIGSYS, note_dispatch);
    REQUIRE(prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, 0, 0, selector) == 0);
    *selector = SYSCALL_DISPATCH_FILTER_BLOCK;
    __atomic_fetch_add(&cells[1], 1, __ATOMIC_RELAXED);
    CHECK(dispatched == 0);
    getppid();
    CHECK(dispatched == 1);
}

static void dispatch_by_cell(void) {
    selector = (char*)&cells[per_page];
    dispatch();
}
#endif

// Memory of other kinds

#ifdef USERFAULTS
static int faults;

static void* serve_faults(void* unused) {
    static const long content[per_page] __attribute__((aligned(page))) = {100};
    for (struct uffd_msg message; read(faults, &message, sizeof message) == sizeof message;) {
        struct uffdio_copy copy = {message.arg.pagefault.address & -page, (long)content, page};
        CHECK(ioctl(faults, UFFDIO_COPY, &copy) == 0);
    }
    return NULL;
}

static void own_userfaults(void) {
    map_cells(MAP_PRIVATE | MAP_ANONYMOUS, -1);
    struct uffdio_api api = {UFFD_API};
    struct uffdio_register range = {{(long)cells, sizeof cells}, UFFDIO_REGISTER_MODE_MISSING};
    REQUIRE((faults = syscall(SYS_userfaultfd, UFFD_USER_MODE_ONLY)) >= 0);
    CHECK(ioctl(faults, UFFDIO_API, &api) == 0 && ioctl(faults, UFFDIO_REGISTER, &range) == 0);
    start(serve_faults, 0);
    ready();
    put(&cells[1], 7);
    CHECK(get(cells) == 100 && get(&cells[1]) == 7);
}
#endif

static void secret(void) {
    const int file = syscall(SYS_memfd_secret, 0);
    REQUIRE(file >= 0 && ftruncate(file, sizeof cells) == 0);
    map_cells(MAP_SHARED, file);
    CHECK(read(open("/proc/self/exe", O_RDONLY), cells, 4) == 4 && memcmp(cells, "\177ELF", 4) == 0);
}

// Buffers whose size is not what the arguments seem to say

static void filter(void) {
    struct sock_filter rules[] = {BPF_STMT(BPF_LD | BPF_IMM, 11), BPF_STMT(BPF_RET | BPF_K, 22)};
    const struct sock_fprog program = {2, rules};
    const int socket_file = socket(AF_UNIX, SOCK_DGRAM, 0);
    socklen_t count = 2;
    CHECK(setsockopt(socket_file, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0);
    CHECK(getsockopt(socket_file, SOL_SOCKET, SO_GET_FILTER, cells, &count) == 0);
    CHECK(memcmp(cells, rules, sizeof rules) == 0);
}

static void wide_select(void) {
    struct timeval moment = {0, 1};
    CHECK(select(sizeof cells * 8, (fd_set*)cells, NULL, NULL, &moment) == 0);
}

// Changes with no store

static void advice(void) {
    enum { dontneed_locked = 24 };
    put(&cells[5], 42);
    REQUIRE(madvise(cells, 1, dontneed_locked) == 0);
    put(&cells[5], 43);
    CHECK(madvise(cells, page, MADV_DONTNEED) == 0 && get(&cells[5]) == 0);
    put(&cells[5], 44);
}

static void move_two_mappings(void) {
    char* from = mmap(NULL, 2 * page, usual, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mprotect(from, page, PROT_READ) == 0);
    REQUIRE(mremap(from, 2 * page, 2 * page, MREMAP_MAYMOVE | MREMAP_FIXED, cells) == cells);
    put(&cells[per_page], 7);
}

static void peer(void) {
    const pid_t child = fork();
    if (child == 0) {
        long value = 42;
        const struct iovec here = {&value, sizeof value}, there = {&cells[3], sizeof value};
        const long written = process_vm_writev(getppid(), &here, 1, &there, 1, 0);
        _exit(written != sizeof value);
    }
    reap(child, 0);
    CHECK(get(&cells[3]) == 42);
    put(&cells[3], 43);
}

// Only the write through the second mapping has no hit.
static void second_mapping(void) {
    const int file = memfd_create("cells", 0);
    CHECK(ftruncate(file, sizeof cells) == 0);
    map_cells(MAP_SHARED, file);
    put(&cells[1], 1);
    const pid_t child = fork();
    if (child == 0) put(&cells[1], 2), _exit(0);
    reap(child, 0);
    put((long*)mmap(NULL, page, usual, MAP_SHARED, file, 0) + 1, 3);
    put(&cells[1], 4);
}

static void dump_core(void) {
    // This text is nowhere else in memory.
    for (int i = 0; i < 26; ++i) ((volatile char*)cells)[i] = i % 2 ? '#' : 'a' + i;
    abort();
}

int main(int argc, char** argv) {
#define SCENARIO(name) \
    if (strcmp(argv[1], #name) == 0) return name(), 0
    CHECK(argc == 2);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    SCENARIO(robust_exec);
    SCENARIO(robust_kill);
#ifdef USERFAULTS
    SCENARIO(own_userfaults);
#endif
    SCENARIO(secret);
    SCENARIO(filter);
    SCENARIO(wide_select);
    SCENARIO(advice);
    SCENARIO(move_two_mappings);
    SCENARIO(peer);
    SCENARIO(second_mapping);
    SCENARIO(dump_core);
#ifdef __x86_64__
    SCENARIO(sequences);
    SCENARIO(shared_sequences);
    SCENARIO(old_gate);
    SCENARIO(dispatch);
    SCENARIO(dispatch_by_cell);
#endif
    return 77;
}
