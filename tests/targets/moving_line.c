// Lines that an optimiser copies.
#include "target.h"

long cells[4];

OUTLINED static void put(long* where, long value) {
    *where = value;
}

INLINED void fill(long* cell, long* spare) {
    BARRIER();
    put(cell, 1 + (cell - cells));  // @fill
}

OUTLINED static void unrolled(long* first) {
    long* cell = first;
#pragma GCC unroll 2
    for (int i = 0; i < 2; ++i) {
        put(cell, 1 + i);  // @unrolled
        ++cell;
    }
    BARRIER();
}

OUTLINED static void with_spare(long* spare) {
    fill(&cells[2], spare);
    put(spare, 0);
}

OUTLINED static void without_spare(long** lost) {
    long* spare = *lost;
    *lost = NULL;
    fill(&cells[3], spare);
}

int main(void) {
    long* lost = &cells[0];
    unrolled(cells);
    with_spare(&cells[2]);
    without_spare(&lost);
    return 0;
}
