// cli_stuck vfork|write: after a line of input, stays where no tracer can leave it, until the next line.
#include "target.h"

volatile long total;
static char message[1 << 20];

static void await_line(void) {
    char byte;
    if (read(0, &byte, 1) != 1) _exit(1);
}

static void say(const char* line) {
    if (write(1, line, strlen(line)) < 0) _exit(1);
}

int main(int argc, char** argv) {
    int ends[2];
    if (argc != 2 || pipe(ends)) return 2;
    say("ready\n");
    await_line();
    ++total;
    const int writes = strcmp(argv[1], "write") == 0;
    if ((writes ? fork() : vfork()) == 0) {
        close(ends[1]);
        if (writes && read(ends[0], message, 1) != 1) _exit(1);
        say("stuck\n");
        await_line();
        while (writes && read(ends[0], message, sizeof message) > 0) continue;
        _exit(0);
    }
    if (writes && write(ends[1], message, sizeof message) != sizeof message) return 1;
    ++total;
    say("whole\n");
    return 0;
}
