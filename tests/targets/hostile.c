// A program to be damaged or oddly named. It gives its thread an awkward name, says "ready", and waits in
// `serve` for its input to end. Then it writes each of its variables once.
#include <sys/prctl.h>

#include "target.h"

struct account {
    enum { open_account, closed_account } state;
    unsigned flags : 3;
    union {
        long balance;
        char label[8];
    };
    struct account* next;
};

struct account account = {.next = &account};
long cyclic, branching;

INLINED void deposit(long amount) {
    account.next->balance += amount;
}

OUTLINED void serve(long amount) {
    volatile long kept = amount;
    dprintf(1, "ready\n");
    while (getchar() != EOF) continue;
    deposit(kept);
    cyclic = branching = kept;
}

int main(void) {
    prctl(PR_SET_NAME, ") Z\nUid:\t0\033[2J");
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    serve(7);
    BARRIER();
}
