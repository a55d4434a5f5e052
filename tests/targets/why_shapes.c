// why_shapes SHAPE [ARGUMENT]: goes wrong in that way. The line to blame ends in the shape's name.
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noipa)) static
#define KEEP(value) __asm__ volatile("" : : "r"(value) : "memory")

struct account {
    char name[16];
    long* balance;
    int visits[4];
    int logins;
};

static long cash = 7;
static const char* argument;

APART size_t opaque(size_t number) {
    return number;
}
APART long balance_of(const struct account* account) {
    return *account->balance;
}

APART struct account* open_account(void) {
    struct account* account = calloc(1, sizeof *account);
    account->balance = &cash;
    return account;
}

APART void close_account(struct account* account) {
    free(account);
    KEEP(0);
}

// Writes that break a rule

APART void into_header(void) {
    char *first = malloc(3000), *second = malloc(3000);
    KEEP(malloc(16));
    for (size_t i = 0; i < opaque(3010); ++i) first[i] = 'x';  // @into_header
    KEEP(first);
    KEEP(second);
    free(second);
}

APART void into_neighbour(void) {
    char* text = malloc(40);
    struct account* account = open_account();
    memset(text, 'x', opaque(80));  // @into_neighbour
    KEEP(text);
    balance_of(account);
}

APART void before_block(void) {
    long* numbers = malloc(64);
    numbers[opaque(-1)] = 1;  // @before_block
    KEEP(numbers);
    free(numbers);
}

APART void into_member(void) {
    struct account* account = open_account();
    for (size_t i = 0; i < opaque(19); ++i) ((volatile char*)account->name)[i] = 'n';  // @into_member
    balance_of(account);
}

APART void log_in(struct account* account) {
    ++account->logins;
}
APART void visit(struct account* account, size_t day) {
    account->visits[day] = 70000;  // @into_counter
}

APART void into_counter(void) {
    struct account* account = open_account();
    visit(account, 4);
    for (int i = 0; i < 50; ++i) log_in(account);
    assert(account->logins <= 50);
}

APART void into_stack(void) {
    char line[16];
    memset(line, 'x', opaque(72));  // @into_stack
    KEEP(line);
}

APART void off_the_end(void) {
    for (volatile char* next = malloc(8);; ++next) *next = 1;  // @off_the_end
}

APART void after_free(void) {
    long* stale = malloc(sizeof(struct account));
    close_account((struct account*)stale);
    struct account* account = malloc(sizeof *account);
    account->balance = &cash;
    KEEP(account);
    stale[2] = 1;  // @after_free
    KEEP(stale);
    balance_of(account);
}

struct scope {
    long depth;
    struct local {
        const char* name;
        long length, slot;
    } locals[5];
    int count;
};

APART void declare(struct scope* scope) {
    struct local* local = &scope->locals[scope->count];
    local->name = "x";  // @into_count
    local->length = 1;
    ++scope->count;
}

APART void into_count(void) {
    struct scope scope = {0};
    for (int i = 0; i < 7; ++i) declare(&scope);
}

APART void append(char* text, int* length, int count) {
    while (count-- > 0) text[(*length)++] = '_';  // @into_callers
}

APART void name_and_balance(struct account* account) {
    static struct account* kept;
    static int length;
    char text[16];
    kept = account;
    append(text, &length, 96);
    balance_of(kept);
}

APART void into_callers(void) {
    struct account account = {.balance = &cash};
    name_and_balance(&account);
}

APART void by_sprintf(void) {
    struct account* account = open_account();
    sprintf(account->name, "%s-%d", (const char*)opaque((size_t) "fourteen-chars"), 12345678);  // @by_sprintf
    balance_of(account);
}

APART void by_one(void) {
    char *first = malloc(1272), *second = malloc(1272), text[1273] = "";
    KEEP(malloc(16));
    strcpy(first, memset(text, 'q', opaque(1272)));  // @by_one
    KEEP(first);
    KEEP(second);
    free(second);
}

APART void fortified(void) {
    char line[8];
    __builtin___memset_chk(line, 1, opaque(9), sizeof line);  // @fortified
    KEEP(line);
}

APART __attribute__((stack_protect)) void into_canary(void) {
    char line[24];
    memset(line, 'x', opaque(28));  // @into_canary
    KEEP(line);
}

APART void after_move(void) {
    char *buffer = malloc(2000), *next = buffer;
    struct account* account = malloc(2000);
    account->balance = &cash;
    KEEP(realloc((void*)opaque((size_t)buffer), 9000));
    memset(next + 2000, 'x', opaque(40));  // @after_move
    balance_of(account);
}

// Frees that come too early

APART void cleared_block(void) {
    struct account* account = calloc(1, 4000);
    account->balance = &cash;
    close_account(account);  // @cleared_block
    KEEP(memset(malloc(4000), 1, 4000));
    balance_of(account);
}

/// The stale read gives a pointer that is mapped, so the crash comes one read later.
APART void one_read_later(void) {
    struct account** holder = malloc(3000);
    KEEP(malloc(16));
    holder[2] = open_account();
    close_account((struct account*)holder);  // @one_read_later
    KEEP(malloc(5000));
    KEEP(**(long**)(holder[2]->name + 8));
}

APART void unmapped(void) {
    struct account* account = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(account, 8192);  // @unmapped
    balance_of(account);
}

APART void reused(void) {
    struct account* account = open_account();
    close_account(account);  // @reused
    KEEP(memset(malloc(sizeof *account), 1, sizeof *account));
    balance_of(account);
}

APART void moved(void) {
    long** list = malloc(64);
    KEEP(open_account());
    list[0] = &cash;
    KEEP(realloc((void*)opaque((size_t)list), 5000));  // @moved
    KEEP(*list[0]);
}

APART void twice(void) {
    struct account* account = open_account();
    close_account(account);  // @twice
    close_account(account);
}

static char slabs[4][sizeof(struct account)] __attribute__((aligned(16)));
static void* spare;
static int slabs_used;

APART void* pool_take(void) {
    void* slab = spare ? spare : slabs[slabs_used++];
    spare = NULL;
    return slab;
}

APART void pool_give(void* slab) {
    spare = memset(slab, 0, sizeof slabs[0]);
}

APART void pooled(void) {
    struct account* account = pool_take();
    account->balance = &cash;
    pool_give(account);  // @pooled
    balance_of(account);
}

// Writes that break no rule, though they may look as if they did

APART void forget(struct account* account) {
    account->balance = NULL;  // @cleared
}

APART void cleared(void) {
    struct account *account = open_account(), copy;
    forget(account);
    account = realloc(account, 70000);
    for (size_t i = 0; i < opaque(sizeof copy); ++i) ((volatile char*)&copy)[i] = ((char*)account)[i];
    balance_of(&copy);
}

APART void wiped(void) {
    struct account* account = open_account();
    memset(account, 0, opaque(sizeof *account));  // @wiped
    balance_of(account);
}

APART void recycled(void) {
    close_account(malloc(sizeof(struct account)));
    struct account* account = malloc(sizeof *account);
    account->balance = (long*)opaque(8);  // @recycled
    balance_of(account);
}

APART void rebased(void) {
    struct account *old = open_account(), *fresh = open_account();
    struct account* same = (struct account*)((char*)old + opaque((char*)fresh - (char*)old));
    close_account(old);
    same->balance = NULL;  // @rebased
    balance_of(fresh);
}

APART void relative(void) {
    long* link = malloc(24);
    struct account* account = open_account();
    link[0] = (char*)&account->balance - (char*)&link[1];
    KEEP(link);
    *(long**)((char*)&link[1] + link[0]) = NULL;  // @relative
    balance_of(account);
}

APART void grown(void) {
    struct account* accounts = malloc(2000);
    if (opaque((size_t)realloc((void*)opaque((size_t)accounts), 9000)) != (size_t)accounts) return;
    accounts[100].balance = NULL;  // @grown
    balance_of(&accounts[100]);
}

APART void usable(void) {
    char* block = malloc(200000);
    struct account* last = (struct account*)(block + opaque(200100));
    if (malloc_usable_size(block) < 200100 + sizeof *last) return;
    last->balance = NULL;  // @usable
    balance_of(last);
}

struct limits {
    int each[4];
    int total;
};

APART void set_option(struct limits* limits, const size_t* offset) {
    *(int*)((char*)limits + *offset) = 99;  // @by_offset
}

APART void by_offset(void) {
    static struct limits limits;
    static const size_t offset = offsetof(struct limits, total);
    set_option(&limits, &offset);
    assert(limits.total == 0);
}

struct cursor {
    char* text;
    size_t slot;
    int total;
};

APART void skip_blanks(struct cursor* cursor) {
    while (*cursor->text == ' ') ++cursor->text;  // @advanced
}

APART void advanced(void) {
    struct cursor cursor = {strdup("   word")};
    skip_blanks(&cursor);
    free(cursor.text);
}

APART void charge(struct cursor* cursor) {
    cursor->total += 5;  // @overcharged
}

APART void overcharged(void) {
    struct cursor* cursor = malloc(sizeof *cursor);
    cursor->total = 100;
    charge(cursor);
    if (cursor->total != 100) __builtin_trap();
}

APART void give(struct cursor* cursor) {
    ++cursor->total;
}

APART void take(struct cursor* cursor) {
    --cursor->total;
}

APART void halve(struct cursor* cursor) {
    cursor->total /= 2;  // @rare_update
}

APART void rare_update(void) {
    struct cursor* cursor = calloc(1, sizeof *cursor);
    for (int round = 0; round < 30; ++round) {
        give(cursor);
        give(cursor);
        if (round == 20) halve(cursor);
        take(cursor);
        take(cursor);
    }
    assert(cursor->total == 0);
}

APART void choose(struct cursor* cursor) {
    cursor->slot = opaque(6);  // @wrong_slot
}

APART void wrong_slot(void) {
    struct cursor cursor;
    long** table = calloc(4, sizeof *table);
    choose(&cursor);
    KEEP(*table[cursor.slot]);
}

APART void past_the_file(void) {
    static volatile size_t offset;
    const char* file = mmap(NULL, 8192, PROT_READ, MAP_PRIVATE, memfd_create("empty", 0), 0);
    offset = opaque(4096);  // @past_the_file
    KEEP(file[offset]);
}

APART struct account* lend(void) {
    struct account account = {.balance = &cash};
    return (struct account*)opaque((size_t)&account);  // @escaped
}

APART void scribble(void) {
    char bytes[200];
    KEEP(memset(bytes, 7, opaque(sizeof bytes)));
}

APART void escaped(void) {
    struct account* account = lend();
    scribble();
    KEEP(*account->balance);
}

APART void confused(void) {
    static volatile union {
        long* pointer;
        int number;
    } cell;
    cell.pointer = &cash;
    cell.number = 5;  // @confused
    KEEP(*cell.pointer);
}

APART void never_set(void) {
    char* text = malloc(sizeof(struct account));
    strcpy(text, (const char*)opaque((size_t) "what the last owner of the block left"));
    close_account((struct account*)text);
    balance_of(malloc(sizeof(struct account)));  // @never_set
}

APART void divided(void) {
    static volatile int divisor;
    divisor = (int)opaque(3) - 3;  // @divided
    KEEP((int)opaque(12) / divisor);
}

APART void bad_call(void) {
    static void (*volatile handler)(void);
    handler = (void (*)(void))opaque(0x1230);  // @bad_call
    handler();
    KEEP(0);
}

// What a rerun must repeat

APART void spoil_one(unsigned choice) {
    static long* volatile table[64];
    for (int i = 0; i < 64; ++i) table[i] = &cash;
    table[choice % 64] = NULL;  // @spoil_one
    for (int i = 0; i < 64; ++i) KEEP(*table[i]);
}

APART void by_chance(void) {
    unsigned chosen = 0, more = 0;
    if (getrandom(&chosen, sizeof chosen, 0) < 0 || read(open("/dev/urandom", O_RDONLY), &more, 4) < 0)
        return;
    spoil_one(chosen + more);
}

APART void by_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    spoil_one(now.tv_nsec / 1000 + getpid());
}

APART void by_input(void) {
    struct account* account = open_account();
    puts("reading");
    fflush(stdout);
    if (read(0, &account->balance, sizeof account->balance) > 0) balance_of(account);  // @by_input
}

APART void by_layout(void) {
    // Without randomisation the heap begins in the same place in each run.
    if ((uintptr_t)malloc(1) >> 12 != strtoul(argument, NULL, 0) >> 12) cleared();
}

APART void first_block(void) {
    printf("%p", malloc(1));
}

APART void by_file(void) {
    if (open(argument, O_CREAT | O_EXCL, 0600) >= 0) cleared();
}

APART void* forget_in_thread(void* account) {
    return forget(account), NULL;
}

APART void in_thread(void) {
    struct account* account = open_account();
    pthread_t thread;
    pthread_create(&thread, NULL, forget_in_thread, account);
    pthread_join(thread, NULL);
    balance_of(account);
}

APART void in_child(void) {
    struct account* account = open_account();
    forget(account);
    if (fork() == 0) _exit(balance_of(account));
    wait(NULL);
}

APART void on_fault(int signal) {
    _exit(signal);
}

APART void handled(void) {
    signal(SIGSEGV, on_fault);
    cleared();
}

APART void hot(void) {
    struct account *good = open_account(), *bad = open_account();
    const long rounds = atol(argument) != 0 ? atol(argument) : 4000000;
    for (long round = 0; round < rounds; ++round) {
        if (round == rounds / 3) forget(bad);
        if (round % 1048576 == 0 && write(1, ".", 1) < 0) return;
        balance_of(good);
    }
    balance_of(bad);
}

APART void slow(void) {
    usleep(200000);
    cleared();
}

APART void* count_up(void* counter) {
    for (;;) ++*(volatile long*)counter;
}

APART void racing(void) {
    static volatile long counter;
    static long* volatile pointer;
    pthread_t thread;
    pthread_create(&thread, NULL, count_up, (void*)&counter);
    while (counter == 0) usleep(100);
    pointer = (long*)(counter << 1 | 1L << 62);
    KEEP(*pointer);
}

APART void bill(int amount) {
    printf("%d\n", amount);
}

APART void wrong_bill(void) {
    struct account* account = open_account();
    for (size_t day = 2; day < opaque(5); ++day) {
        visit(account, day);
        bill(account->logins);
    }
}

#define SHAPE(name) \
    if (strcmp(argv[1], #name) == 0) name();

int main(int argc, char** argv) {
    argument = argv[argc - 1];
    // clang-format off
    SHAPE(into_header) SHAPE(into_neighbour) SHAPE(before_block) SHAPE(into_member) SHAPE(into_counter)
    SHAPE(into_stack) SHAPE(off_the_end) SHAPE(after_free) SHAPE(reused) SHAPE(moved) SHAPE(twice) SHAPE(pooled)
    SHAPE(cleared) SHAPE(wiped) SHAPE(recycled) SHAPE(rebased) SHAPE(confused) SHAPE(never_set) SHAPE(divided)
    SHAPE(bad_call) SHAPE(by_chance) SHAPE(by_clock) SHAPE(by_input) SHAPE(by_layout) SHAPE(first_block)
    SHAPE(by_file) SHAPE(in_thread) SHAPE(in_child) SHAPE(handled) SHAPE(hot) SHAPE(slow) SHAPE(wrong_bill)
    SHAPE(into_count) SHAPE(into_callers) SHAPE(by_sprintf) SHAPE(by_one) SHAPE(fortified)
    SHAPE(into_canary) SHAPE(after_move) SHAPE(cleared_block) SHAPE(one_read_later) SHAPE(unmapped)
    SHAPE(relative) SHAPE(grown) SHAPE(usable) SHAPE(by_offset) SHAPE(advanced)
    SHAPE(overcharged) SHAPE(wrong_slot) SHAPE(past_the_file) SHAPE(escaped) SHAPE(racing)
    SHAPE(rare_update)
    return 0;
    // clang-format on
}
