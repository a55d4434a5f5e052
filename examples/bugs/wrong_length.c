// A queue's length is written all the time, and once wrongly. The program gives up a little later.
#include <stdlib.h>

volatile long length;

__attribute__((noinline)) static void push(void) {
    length = length + 1;
}

__attribute__((noinline)) static void pop(void) {
    length = length - 1;
    if (length < 0) abort();
}

__attribute__((noinline)) static void compact(void) {
    length = length / 2;
}

int main(void) {
    for (long round = 1;; round++) {
        push();
        push();
        if (round == 20000) compact();
        pop();
        pop();
    }
}
