// A local whose function is left by an exception.
#include <stdexcept>

#include "target.h"

OUTLINED static void put(long* where, long value) {
    *where = value;
}

OUTLINED static void attempt(long value) {
    long mark = 0;
    put(&mark, value);
    if (value % 2 != 0) throw std::runtime_error("odd");
    BARRIER();
}

OUTLINED static void scribble() {
    char junk[4096];
    for (volatile char& each : junk) each = 1;
}

int main() {
    for (long value = 1; value <= 9; ++value) {
        try {
            attempt(value);
        } catch (const std::runtime_error&) {
            scribble();
        }
    }
}
