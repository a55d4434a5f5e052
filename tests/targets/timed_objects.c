// timed_objects LIVE TURNS
//
// Opens LIVE objects. Then, TURNS times, closes the oldest and opens a new one, and prints what one turn
// took. Last it writes once to every object, open or closed.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

struct object {
    volatile long key;
    char payload[56];
};

__attribute__((noipa)) void object_open(struct object* object) {}
__attribute__((noipa)) void object_close(struct object* object) {}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char** argv) {
    if (argc < 3) return 2;
    const long live = atol(argv[1]), turns = atol(argv[2]);
    struct object* objects = calloc(live + turns, sizeof *objects);
    for (long i = 0; i < live; ++i) object_open(&objects[i]);
    const double began = now_ns();
    for (long i = 0; i < turns; ++i) {
        object_close(&objects[i]);
        object_open(&objects[live + i]);
    }
    printf("each_ns=%f\n", (now_ns() - began) / turns);
    for (long i = 0; i < live + turns; ++i) objects[i].key = 1;
}
