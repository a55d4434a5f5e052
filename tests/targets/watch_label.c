// watch_label: shortens a text, then overwrites what follows its end. `mark` is both inlined and called.
#include "target.h"

_Alignas(8) char label[8] = "label";
volatile long flag;

OUTLINED static void set_label(const char bytes[8]) {
    long word;
    memcpy(&word, bytes, sizeof word);
    memcpy(label, &word, sizeof word);
}

void mark(volatile long* where) {
    *where = 1;
}

void (*volatile call_mark)(volatile long*) = mark;

int main(void) {
    set_label("ab\0el\0\0");
    set_label("ab\0XXXXX");
    mark(&flag);
    call_mark(&flag);
    return 0;
}
