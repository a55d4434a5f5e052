// patch_hooks SCENE [NUMBER]: hot functions that have breakpoints. No scene depends on when the patches come.
#include "patch_scenes.h"

struct item {
    long padding[4];
    long value;
    long id;
};

struct item* current;
struct item* expected;
long seen[16];

static __thread uint64_t seed = 1;

static uint64_t below(uint64_t limit) {
    seed = seed * 6364136223846793005 + 1442695040888963407;
    return (seed >> 33) % limit;
}

// The allocator

KEEP void* by_malloc(size_t size) {
    void* block = malloc(size);
    BARRIER();
    return block;
}

KEEP void* by_calloc(size_t size) {
    void* block = calloc(size / 8, 8);
    BARRIER();
    return block;
}

KEEP void* by_realloc(void* block, size_t size) {
    block = realloc(block, size);
    BARRIER();
    return block;
}

KEEP void discard(void* block) {
    free(block);
    BARRIER();
}

KEEP void* nested(int depth, size_t size) {
    void* block = depth == 0 ? by_malloc(size) : nested(depth - 1, size);
    BARRIER();
    return block;
}

enum { live = 32 };

// Returns the place that it has changed.
KEEP void** turn_over(void** blocks) {
    void** place = &blocks[below(live)];
    const size_t size = sizeof(struct item) + 8 * below(below(8) == 0 ? 300 : 6);
    const int how = (int)below(6);
    if (how != 0) discard(*place);
    *place = how == 0   ? by_realloc(*place, size)
             : how == 1 ? by_realloc(NULL, size)
             : how == 2 ? by_calloc(size)
                        : nested((int)below(3), size);
    return place;
}

// Now and then a block from long ago becomes `current`, is written, and may be freed.
KEEP void churn(long turns) {
    void* blocks[live] = {};
    for (long turn = 1; turn <= turns; turn++) {
        turn_over(blocks);
        void** chosen = &blocks[below(live)];
        if (turn % 500 != 0 || *chosen == NULL) continue;
        *(struct item* volatile*)&current = *chosen;
        *(volatile long*)&current->value = turn;
        for (int i = 0; i < 10; i++) turn_over(blocks);
        *(struct item* volatile*)&current = NULL;
    }
    // A pointer that dangles already when the watch comes to it.
    struct item* stale = nested(2, 1000);
    discard(stale);
    *(struct item* volatile*)&current = stale;
    *(volatile long*)&current->value = -1;
}

// The threads free each other's blocks.
static void* shared_blocks[live];
static volatile int is_over;

static void* swap_blocks(void* own_seed) {
    for (seed = (uint64_t)own_seed; !is_over;)
        discard(__atomic_exchange_n(&shared_blocks[below(live)], by_calloc(56), __ATOMIC_ACQ_REL));
    return NULL;
}

static void* take_shared_block(void) {
    void* block = NULL;
    while (block == NULL) block = __atomic_exchange_n(&shared_blocks[below(live)], NULL, __ATOMIC_ACQ_REL);
    return block;
}

static void rearm(int signal, siginfo_t* details, void* context) {
    check_place(signal, details, context);
    if (!is_over) next_signal_in(300);
}

static void crowd(long rounds) {
    pthread_t threads[2];
    start_storm(rearm);
    next_signal_in(300);
    for (long i = 0; i < 2; i++) pthread_create(&threads[i], NULL, swap_blocks, (void*)(i + 2));
    for (long round = 1; round <= rounds; round++) {
        usleep(1000);
        struct item* item = take_shared_block();
        *(struct item* volatile*)&current = item;
        *(volatile long*)&item->value = round;
        *(struct item* volatile*)&current = NULL;
        discard(item);
    }
    is_over = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}

// A block is expected back from the allocator, long after its release.
static void come_back(long turns) {
    struct item* volatile item = by_malloc(900);
    discard(item);
    expected = item;
    for (long turn = 0; turn < turns; turn++) {
        item = by_malloc(turn % 400 == 399 ? 900 : 100);
        item->value = turn;
        discard(item);
    }
}

// As redis does, it asks how large each block really is, and uses it all. A larger one has been there before.
KEEP void use_slack(long turns) {
    enum { asked = offsetof(struct item, value) - 4 };
    struct item* before = by_malloc(offsetof(struct item, id));
    discard(before);
    for (long turn = 1; turn <= turns; turn++) {
        struct item* item = by_malloc(turn % 100 < 2 ? asked : 100);
        CHECK(malloc_usable_size(item) >= offsetof(struct item, id));
        if (turn % 500 == 0) *(struct item* volatile*)&current = item;
        *(volatile long*)&item->value = turn;
        discard(item);
        if (turn % 500 == 1) *(struct item* volatile*)&current = NULL;
    }
}

// gcc describes this frame by an expression, which a trampoline cannot work out.
KEEP void realigned(long turns) {
    volatile char aligned[64] __attribute__((aligned(64))), sized[turns % 7 + 1];
    aligned[0] = sized[0] = 0;
    use_slack(turns);
    aligned[1] = sized[0];
}

static void in_child(long turns) {
    churn(turns);
    *(struct item* volatile*)&current = NULL;
    struct item* inherited = nested(1, 2000);
    const pid_t child = fork();
    if (child == 0) {
        *(struct item* volatile*)&current = inherited;
        discard(inherited);
        churn(turns);
        _exit(0);
    }
    int status = 1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// For attaching: the blocks from before are freed among many others.
static void from_before(void) {
    void* older[2000];
    void* blocks[live] = {};
    for (int i = 0; i < 2000; i++) older[i] = by_calloc(200);
    current = older[1500];
    getchar();
    puts("ready"), fflush(stdout);
    getchar();
    for (int i = 0; i < 2000; i++) turn_over(blocks);
    for (int i = 0; i < 2000; i++)
        if (i != 1801 && i != 1803) discard(older[i]);
    *(volatile long*)&current->value = 1;
    *(struct item* volatile*)&current = older[1802];
    *(volatile long*)&current->value = 2;
    puts("done"), fflush(stdout);
    getchar();
}

// --at-if and --until

KEEP void visit(struct item* item, int number, unsigned char kind) {
    item->value += number + kind;
}

KEEP struct item* find(struct item* items, long number) {
    struct item* item = &items[number % 8];
    item->id = number;
    return item;
}

KEEP void retire(struct item* item) {
    item->id = -item->id;
}

static void visits(long turns) {
    static struct item items[8];
    for (long turn = 0; turn < turns; turn++) {
        if (turn == turns - 20) expected = &items[3];
        struct item* item = find(items, turn);
        visit(item, (int)turn - 100, (unsigned char)turn);
        if (turn % 3 == 0) retire(item);
        // The kernel tests some conditions, until the patch has come.
        if (turn == 0) usleep(20000);
    }
}

// Each is a line whose first instruction depends on its place, or on the flags. Returns a digest of the
// registers and the flags.
#define PLACE(name, instruction)                                                                            \
    uint64_t name##_call(uint64_t seed);                                                                    \
    __asm__(".text; .type " #name "_call, @function; " #name                                                \
            "_call: .cfi_startproc; mov %rdi, %rax; lea (%rdi,%rdi,2), %rdx; lea 5(%rdi), %r10;"            \
            "lea 7(%rdi), %r11; mov %rdx, -128(%rsp); cmp %dl, %al; jmp " #name                             \
            "; .cfi_endproc;"                                                                               \
            ".size " #name "_call, . - " #name "_call; .globl " #name "; .type " #name ", @function;" #name \
            ": .cfi_startproc;" instruction                                                                 \
            "; xchg %ax, %ax; xchg %ax, %ax; not %rax; 1: seto %cl; adc %rdx, %rax; add %r10, %rax;"        \
            "xor %r11, %rax; add -128(%rsp), %rax; add %cl, %al; ret; .cfi_endproc; .size " #name           \
            ", . - " #name)
PLACE(at_branch, "jl 1f");
PLACE(at_jump, "jmp 1f");
PLACE(at_global, "adc seen(%rip), %rdx");
// At a fixed address, no jump that borrows the next bytes leads anywhere.
PLACE(at_dead_end, "not %r10; mov $0xf0f0f0f0, %edx");
PLACE(at_one_byte, "xchg %eax, %edx; xchg %ax, %ax; xchg %ax, %ax");

static void places(long signals) {
    uint64_t (*const all[])(uint64_t) = {at_branch_call, at_jump_call, at_global_call, at_one_byte_call,
                                         at_dead_end_call};
    enum { count = sizeof all / sizeof *all };
    uint64_t digests[2][256] = {};
    seen[0] = 0x123456789;
    for (size_t i = 0; i < count * 256; i++)
        digests[0][i / count] += all[i % count](i / count * 77) * (i % count + 1);
    usleep(20000);
    start_storm(check_place);
    for (long sent = -1; interruptions < signals;) {
        if (sent != interruptions) sent = interruptions, next_signal_in(20 + sent % 50);
        memset(digests[1], 0, sizeof digests[1]);
        for (size_t i = 0; i < count * 256; i++)
            digests[1][i / count] += all[i % count](i / count * 77) * (i % count + 1);
        CHECK(memcmp(digests[0], digests[1], sizeof digests[0]) == 0);
    }
    for (size_t i = 0; i < count; i++) all[i](1000001);
    *(volatile long*)&seen[1] = 1;
}

// A pointer that the condition follows, and the program does not.
KEEP long measure(struct item* item, int is_valid) {
    return is_valid ? item->id : 0;
}

static void wild_pointer(void) {
    static struct item item;
    signal(SIGSEGV, _exit);
    for (long turn = 0; turn < 3000; turn++) {
        item.id = turn;
        measure(turn == 1000 ? (struct item*)16 : turn == 1001 ? NULL : &item, turn / 2 != 500);
        if (turn == 0) usleep(20000);
    }
    *(volatile long*)&item.value = 1;
    CHECK(signal(SIGSEGV, SIG_DFL) == _exit);
}

// For attaching: a round of calls for each letter.
static void on_request(void) {
    static struct item item;
    while (getchar() != EOF) {
        for (int i = 0; i < 5000; i++) {
            visit(&item, 1, 0);
            if (i % 1000 == 0) usleep(60000);
        }
        printf("%ld\n", item.value), fflush(stdout);
    }
}

int main(int argc, char** argv) {
    const char* scene = argv[1];
    const long number = argc > 2 ? atol(argv[2]) : 0;
    if (strcmp(scene, "churn") == 0) churn(number);
    if (strcmp(scene, "crowd") == 0) crowd(number);
    if (strcmp(scene, "come_back") == 0) come_back(number);
    if (strcmp(scene, "use_slack") == 0) use_slack(number);
    if (strcmp(scene, "realigned") == 0) realigned(number);
    if (strcmp(scene, "in_child") == 0) in_child(number);
    if (strcmp(scene, "from_before") == 0) from_before();
    if (strcmp(scene, "on_request") == 0) on_request();
    if (strcmp(scene, "visits") == 0) visits(number);
    if (strcmp(scene, "places") == 0) places(number);
    if (strcmp(scene, "wild_pointer") == 0) wild_pointer();
}
