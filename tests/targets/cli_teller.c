// Obeys one letter at a time from its input, and answers each with the total. Its first line is the total's
// address and its own pid.
#include "target.h"

#include <signal.h>

volatile long total;
static volatile sig_atomic_t interrupted;

OUTLINED void add(long amount) {
    total = total + amount;  // @add
}

OUTLINED void flood(void) {
    for (int i = 0; i < 3000; i++) add(1);
    BARRIER();
}

static void on_interrupt(int signal) {
    interrupted = signal;
}

static void outlive_an_interrupt(void) {
    signal(SIGINT, on_interrupt);
    puts("waiting");
    while (!interrupted) usleep(1000);
    add(100);
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%p %d\n", (void*)&total, getpid());
    for (int letter; (letter = getchar()) != EOF;) {
        if (letter == 'w') add(1);
        if (letter == 'f') flood();
        if (letter == 'i') outlive_an_interrupt();
        if (letter == 'z') signal(SIGTSTP, SIG_IGN);
        if (letter == 'c') __builtin_trap();
        if (letter == 'q') return 7;
        if (letter != '\n') printf("total %ld\n", total);
    }
    return 0;
}
