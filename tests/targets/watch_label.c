// watch_label: shortens a text, then overwrites what follows its end.
#include "target.h"

_Alignas(8) char label[8] = "label";

OUTLINED static void set_label(const char bytes[8]) {
    long word;
    memcpy(&word, bytes, sizeof word);
    memcpy(label, &word, sizeof word);
}

int main(void) {
    set_label("ab\0el\0\0");
    set_label("ab\0XXXXX");
    return 0;
}
