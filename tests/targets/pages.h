// Shared by the programs that check page protection from within.
#pragma once

#include "target.h"

#include <errno.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (dprintf(2, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), _exit(1)))

OUTLINED long get(const long* where) {
    return *where;
}

static pthread_t start(void* (*work)(void*), long argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, (void*)argument) == 0);
    return thread;
}
