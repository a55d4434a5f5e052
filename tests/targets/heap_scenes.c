// heap_scenes SCENE: uses the heap rightly and wrongly. `keep` is given each object that a test may watch,
// and only `stray` writes to freed memory.
#include "target.h"
// After the header that defines _GNU_SOURCE.
#include <sys/mman.h>
#include <sys/wait.h>

struct item {
    long head[4];
    volatile long value;
};

struct item* volatile current;

OUTLINED struct item* keep(void* memory) {
    return current = memory;
}

OUTLINED void use(struct item* item, long value) {
    item->value = value;
}

OUTLINED void stray(struct item* item) {
    item->value = -1;
}

OUTLINED void drop(void* memory) {
    free(memory);
    BARRIER();
}

// A pool that links its free items through their `value`. It takes its memory from `malloc`.
struct pool {
    struct item* free;
} pool;

OUTLINED static struct item* pop(struct pool* from) {
    struct item* item = from->free;
    from->free = (struct item*)item->value;
    item->value = 0;
    return item;
}

OUTLINED static void push(struct pool* to, struct item* item) {
    item->value = (long)to->free;
    to->free = item;
}

OUTLINED void* pool_get(struct pool* from) {
    struct item* chunk = from->free ? NULL : malloc(4 * sizeof *chunk);
    for (int i = 0; chunk && i < 4; ++i) push(from, &chunk[i]);
    return pop(from);
}

OUTLINED void pool_put(struct pool* to, void* item) {
    push(to, item);
}

static void await_line(void) {
    char byte;
    if (write(1, "ready\n", 6) != 6 || read(0, &byte, 1) != 1) exit(1);
}

static void* churn(void* unused) {
    for (int i = 0; i < 50; ++i) {
        struct item* item = keep(malloc(sizeof *item));
        use(item, i);
        drop(item);
    }
    return unused;
}

int main(int argc, char** argv) {
    const char* scene = argc == 2 ? argv[1] : "";
    struct item* item = keep(strcmp(scene, "pool") == 0 ? pool_get(&pool) : malloc(sizeof *item));
    if (strcmp(scene, "attach") == 0) await_line();
    use(item, 1);
    if (strcmp(scene, "pool") == 0) {
        pool_put(&pool, item);
        use(pool_get(&pool), 2);
        pool_put(&pool, item);
        stray(item);
    } else if (strcmp(scene, "realloc") == 0) {
        keep(malloc(sizeof *item));
        if (!keep(realloc(item, 1 << 16))) return 1;
        stray(item);
    } else if (strcmp(scene, "fork") == 0) {
        if (fork() == 0) drop(item), stray(item), _exit(0);
        wait(NULL);
        use(item, 2);
    } else if (strcmp(scene, "threads") == 0) {
        pthread_t threads[3];
        for (int i = 0; i < 3; ++i) pthread_create(&threads[i], NULL, churn, NULL);
        for (int i = 0; i < 3; ++i) pthread_join(threads[i], NULL);
    } else if (strcmp(scene, "unmapped") == 0) {
        struct item* large = keep(malloc(1 << 20));
        drop(large);
        void* page = (void*)((uintptr_t)large / getpagesize() * getpagesize());
        if (mmap(page, 1, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != page)
            return 1;
        use(large, 2);
    } else if (strcmp(scene, "wild") == 0) {
        stray((struct item*)(uintptr_t)0x4141414141414100);
    } else if (strcmp(scene, "wild_call") == 0) {
        ((void (*)(void))keep((void*)(uintptr_t)0x4242424242424242))();
    } else {
        drop(item);
        stray(item);
        if (keep(malloc(sizeof *item)) != item) return 1;
        use(item, 2);
        drop(item);
    }
    if (strcmp(scene, "attach") == 0) await_line();
    return 0;
}
