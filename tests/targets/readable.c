// Memory to be read from outside. Prints the address of six pages: two readable, one protected, two
// unmapped and one readable; byte N of them is N % 251. Then obeys lines: "exec", and "leave", which ends
// the main thread alone. Each line is answered.
#include <sys/mman.h>

#include "target.h"

static void* serve(void* unused) {
    char line[32];
    while (fgets(line, sizeof line, stdin)) {
        if (!strcmp(line, "exec\n")) execlp("sh", "sh", "-c", "echo ok; read line", NULL);
        dprintf(1, "ok\n");
        if (!strcmp(line, "leave\n")) {
            pthread_t thread;
            pthread_create(&thread, NULL, serve, unused);
            pthread_exit(NULL);
        }
    }
    exit(0);
}

int main(int argc, char** argv) {
    const size_t page = getpagesize();
    const size_t size = argc > 1 ? strtoull(argv[1], NULL, 0) : 6 * page;
    // Far from where the kernel puts mappings, so that the hole stays one.
    unsigned char* area = mmap((void*)0x2000000000, size, PROT_READ | PROT_WRITE,
                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (argc > 1) {
        area[size - 1] = 77;
    } else {
        for (size_t i = 0; i < size; i++) area[i] = i % 251;
        mprotect(area + 2 * page, page, PROT_NONE);
        munmap(area + 3 * page, 2 * page);
    }
    dprintf(1, "%lu\n", (unsigned long)area);
    serve(NULL);
}
