// A second source file, with names that clash with the first's and a type that the first only declares.
#include "names.h"

struct hidden {
    long pad;
    int secret;
};
static struct hidden instance = {0, 99};
static long size = 2;
static short twice = 2;
extern struct hidden* opaque;

void print_other(void) {
    opaque = &instance;
    PLACE(opaque->secret);
    PLACE_AS("names_data_other.c::size", &size, sizeof size);
    PLACE_AS("targets/names_data_other.c::twice", &twice, sizeof twice);
}
