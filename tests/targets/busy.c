// busy: writes to a counter from two places, three to one, and to a table, until its input ends.
#include "target.h"

volatile long counter;
volatile long table[16];
static volatile int done;

OUTLINED static void often(void) {
    ++counter;
}

OUTLINED static void seldom(void) {
    ++counter;
}

static void* await_end(void* unused) {
    while (getchar() != EOF) continue;
    done = 1;
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, await_end, NULL);
    for (long i = 0; !done; ++i) {
        i % 4 == 0 ? seldom() : often();
        table[i % 16] = i;
    }
    return 0;
}
