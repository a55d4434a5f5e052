// What the programs that test --patch share.
#pragma once

#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
#define BARRIER() __asm__ volatile("" ::: "memory")
#define CHECK(holds) ((holds) ? (void)0 : fail(#holds, __LINE__))

static void fail(const char* what, int line) {
    dprintf(1, "line %d: not %s\n", line, what);
    _exit(1);
}

static volatile long interruptions;

static void check_place(int signal, siginfo_t* details, void* context) {
    (void)signal, (void)details;
    Dl_info module;
    CHECK(dladdr((void*)((ucontext_t*)context)->uc_mcontext.gregs[REG_RIP], &module) != 0);
    interruptions++;
}

static void start_storm(void (*handler)(int, siginfo_t*, void*)) {
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART},
              NULL);
}

static void next_signal_in(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, microseconds}}, NULL);
}
