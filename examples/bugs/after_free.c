// A timer still points to a request that has been freed, and marks it done.
#include <stdio.h>
#include <stdlib.h>

struct request {
    long id;
    const char* path;
    long done;
};

static struct request* timed;

__attribute__((noinline)) struct request* request_new(long id) {
    struct request* request = malloc(sizeof *request);
    if (request == NULL) abort();
    *request = (struct request){.id = id, .path = "/"};
    return request;
}

__attribute__((noinline)) void request_free(struct request* request) {
    printf("request %ld is over\n", request->id);
    free(request);
}

__attribute__((noinline)) static void on_timeout(void) {
    timed->done = -1;
}

int main(void) {
    for (long id = 1; id <= 3; id++) {
        struct request* request = request_new(id);
        if (id == 2) timed = request;
        request->done = 1;
        request_free(request);
        if (id == 2) on_timeout();
    }
}
