// A library whose inner function is named by -DINSIDE, so that two of them differ in nothing else.
#include "target.h"

char plugin_zeros[1 << 20];

#ifndef DATA_ALONE
OUTLINED static void INSIDE(void (*callback)(void)) {
    callback();
    BARRIER();
}

void enter(void (*callback)(void)) {
    INSIDE(callback);
    BARRIER();
}
#endif
