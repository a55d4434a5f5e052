// One path takes a reference and does not give it back.
#include <stdio.h>

struct {
    const char* name;
    volatile int refs;
} object = {"settings", 1};

__attribute__((noinline)) static void hold(void) {
    object.refs++;
}

__attribute__((noinline)) static void drop(void) {
    object.refs--;
}

__attribute__((noinline)) static int render(int page) {
    hold();
    drop();
    return page;
}

__attribute__((noinline)) static int export(int page) {
    hold();
    if (page % 25 == 0) return 0;
    drop();
    return page;
}

int main(void) {
    int total = 0;
    for (int page = 1; page <= 100; page++) total += render(page) + export(page);
    printf("%d references are left after %d\n", object.refs, total);
}
