// Thread-local variables of the program, of libc, and of the library named by the argument, if there is one.
#include <errno.h>
#ifndef STATIC
#include <dlfcn.h>
#endif

#include "names.h"

__thread char mark = 1;
__thread struct {
    long pad;
    _Alignas(64) int depth;
} state;

static void* report(void* unused) {
    PLACE_AS("thread pointer", __builtin_thread_pointer(), 0);
    PLACE(mark);
    PLACE(state.depth);
    PLACE_AS("errno", &errno, sizeof errno);
    return unused;
}

int main(int argc, char** argv) {
    pthread_t thread;
    report(NULL);
    STOP();
    pthread_create(&thread, NULL, report, NULL);
    pthread_join(thread, NULL);
    STOP();
#ifndef STATIC
    // Loaded twice, so that the second time this thread still has the block of the first.
    for (int round = 0; round < 2 && argc > 1; round++) {
        void* library = dlopen(argv[1], RTLD_NOW);
        STOP();
        ((void (*)(void))dlsym(library, "plugin_report"))();
        STOP();
        dlclose(library);
    }
#endif
}
