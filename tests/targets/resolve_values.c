// resolve_values SCENE: changes to `words[0]` that raise no trap in the process, and floods of traps.
#include <sys/mman.h>
#include <sys/wait.h>

#include "target.h"

volatile long words[8192] __attribute__((aligned(65536)));
volatile long* volatile cursor = words;
static volatile int is_over;

static void add(long amount) {
    __atomic_fetch_add(words, amount, __ATOMIC_SEQ_CST);
}

static void map_over(int flags) {
    mmap((void*)words, sizeof words, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static void add_in_child(long amount) {
    if (fork() == 0) {
        add(amount);
        _exit(0);
    }
    wait(NULL);
}

static void receive(long value) {
    int ends[2];
    if (pipe(ends) != 0 || write(ends[1], &value, sizeof value) < 0 ||
        read(ends[0], (void*)words, sizeof value) < 0)
        _exit(1);
}

static void* count(void* unused) {
    while (!is_over) add(1);
    return unused;
}

// Counts until its input ends, and prints the count.
static void flood(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, count, NULL);
    while (getchar() != EOF) continue;
    is_over = 1;
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    printf("%ld\n", words[0]);
}

int main(int argument_count, char** arguments) {
    const char* scene = argument_count > 1 ? arguments[1] : "";
    if (strcmp(scene, "flood") == 0) return flood(), 0;
    if (strcmp(scene, "shared") == 0) map_over(MAP_SHARED);
    words[0] = 6;
    if (strcmp(scene, "shared") == 0 || strcmp(scene, "fork") == 0) add_in_child(3);
    if (strcmp(scene, "vfork") == 0 && vfork() == 0) {
        add(3);
        _exit(0);
    }
    if (strcmp(scene, "remap") == 0) map_over(MAP_PRIVATE);
    if (strcmp(scene, "discard") == 0) madvise((void*)words, sizeof words, MADV_DONTNEED);
    if (strcmp(scene, "wipe") == 0) {
        madvise((void*)words, sizeof words, MADV_WIPEONFORK);
        add_in_child(3);
    }
    if (strcmp(scene, "receive") == 0) {
        receive(9);
        words[0] = 6;
        receive(5);
        words[0] = 5;
    }
    add(3);
    return 0;
}
