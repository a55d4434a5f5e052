// A tiny chat relay with a bug: it crashes in deliver(), where nothing is wrong.
//
// Something has overwritten a session's callback. To see what, watch the callback of every session from
// the moment it is made:
//
//     trapline watch '$return->on_message' --at session_open:return --at-every -- ./demo
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { session_count = 4, status_size = 24 };

struct session {
    void (*on_message)(const struct session* self, const char* text);
    const char* user;
    char* status;
};

static struct session* sessions[session_count];

static void show_message(const struct session* self, const char* text) {
    printf("%s (%s) reads: %s\n", self->user, self->status, text);
}

static void drop_message(const struct session* self, const char* text) {
    printf("%s is muted, and misses: %s\n", self->user, text);
}

// Not inlined, because --at needs a function that returns.
__attribute__((noinline)) struct session* session_open(const char* user) {
    struct session* session = malloc(sizeof *session);
    if (session == NULL) abort();
    *session = (struct session){.on_message = show_message, .user = user, .status = calloc(1, status_size)};
    if (session->status == NULL) abort();
    return session;
}

static void set_status(struct session* session, const char* text) {
    memcpy(session->status, text, strlen(text) + 1);
}

static void deliver(const char* text) {
    for (int i = 0; i < session_count; i++) sessions[i]->on_message(sessions[i], text);
}

static void handle(struct session* from, const char* line) {
    if (strncmp(line, "/status ", 8) == 0) {
        set_status(from, line + 8);
    } else if (strcmp(line, "/mute") == 0) {
        from->on_message = drop_message;
    } else {
        deliver(line);
    }
}

int main(void) {
    static const char* const users[session_count] = {"north", "east", "south", "west"};
    static const struct {
        int from;
        const char* line;
    } traffic[] = {
        {0, "/status at my desk"},
        {1, "/status out for a long lunch, back around three"},
        {3, "/mute"},
        {0, "anyone there?"},
    };

    setvbuf(stdout, NULL, _IONBF, 0);
    for (int i = 0; i < session_count; i++) sessions[i] = session_open(users[i]);
    for (size_t i = 0; i < sizeof traffic / sizeof *traffic; i++) {
        handle(sessions[traffic[i].from], traffic[i].line);
    }
    return 0;
}
