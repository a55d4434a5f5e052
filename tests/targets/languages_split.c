// A struct that clang splits into one variable for each member.
#include "names.h"

static struct {
    int port;
    long limit;
} settings;

__attribute__((noinline)) void tune(int value) {
    settings.port = value;
    settings.limit = value + 4;
}

__attribute__((noinline)) long peek(void) {
    return settings.limit + settings.port;
}

int main(int count, char** arguments) {
    tune(count);
    STOP();
    return peek() == arguments[0][0];
}
