// The configuration is on the heap, and is replaced on a reload. One label is too long for its field.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct config {
    char label[8];
    int limit;
};

struct config* config;

__attribute__((noinline)) static void reload(int limit) {
    struct config* fresh = calloc(1, sizeof *fresh);
    if (fresh == NULL) abort();
    fresh->limit = limit;
    struct config* stale = config;
    config = fresh;
    free(stale);
}

__attribute__((noinline)) static void set_label(const char* label) {
    memcpy(config->label, label, strlen(label));
}

int main(int argc, char** argv) {
    reload(100);
    set_label("test");
    reload(200);
    set_label(argc > 1 ? argv[1] : "production");
    printf("the limit is %d\n", config->limit);
}
