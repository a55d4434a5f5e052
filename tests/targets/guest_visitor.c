// Does what its arguments say, in order, to a word that has the same address in every process.
//
//   store N   cpu N   fork (a child does the next step, and ends)   wait (for a line)   exec PROGRAM
//   ARGUMENT...
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

__attribute__((noipa)) void STORE(volatile long* word, long value) {
    *word = value;
}

__attribute__((noipa)) pid_t make_child(void) {
    const pid_t child = fork();
    if (child > 0) waitpid(child, NULL, 0);
    return child;
}

int main(int count, char** step) {
    long* word =
        mmap((void*)0x70000000, 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    while (*++step) {
        if (!strcmp(*step, "store")) {
            STORE(word, atol(*++step));
        } else if (!strcmp(*step, "cpu")) {
            cpu_set_t one = {};
            const int cpu = atoi(*++step);
            CPU_SET(cpu, &one);
            if (sched_setaffinity(0, sizeof one, &one) != 0) return 1;
        } else if (!strcmp(*step, "fork")) {
            if (make_child() == 0)
                step[3] = NULL;
            else
                step += 2;
        } else if (!strcmp(*step, "wait")) {
            if (write(1, "ready\n", 6) != 6 || getchar() != '\n') return 1;
        } else if (!strcmp(*step, "exec")) {
            return execv(step[1], step + 1);
        } else {
            return 1;
        }
    }
    return 0;
}
