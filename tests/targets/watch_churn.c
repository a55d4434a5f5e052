// Keeps starting threads, forking and taking signals, and adds one to `laps` each time round. Every signal
// carries a number into a checksum, which is wrong if one is lost, doubled, altered or taken out of turn.
// Answers each byte of input with `laps`, once another lap is complete. At the end of input it checks the
// sum.
#include "target.h"

#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>

volatile long laps;
static volatile uint64_t checksum;
static atomic_bool must_end;

static uint64_t fold(uint64_t sum, long lap, int signal) {
    return sum * 1099511628211 + (uint64_t)(lap * 100 + signal);
}

// SIGTRAP and SIGSEGV are those that a tracer may mistake for its own.
static int signal_of(long lap) {
    const int signals[] = {SIGTRAP, SIGRTMIN + 1, SIGSEGV};
    return signals[lap % 3];
}

static void on_signal(int signal, siginfo_t* info, void* context) {
    (void)context;
    checksum = fold(checksum, (long)info->si_value.sival_ptr, signal);
    laps = laps + 1;
}

static void on_timer(int signal) {
    (void)signal;
}

static void* take_signal(void* lap) {
    pthread_sigqueue(pthread_self(), signal_of((long)lap), (union sigval){.sival_ptr = lap});
    return NULL;
}

static void fork_a_writer(void) {
    const pid_t child = fork();
    if (child == 0) {
        laps = -1;
        _exit(0);
    }
    int status = 0;
    if (waitpid(child, &status, WUNTRACED) == child && status == 0) return;
    printf("a child has the status %#x\n", status);
    exit(1);
}

static void* churn(void* count) {
    long lap = 0;
    for (; !must_end; lap++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, take_signal, (void*)lap) != 0) abort();
        pthread_join(thread, NULL);
        if (lap % 4 == 0) fork_a_writer();
        usleep(50);  // Leaves processor time for other tests.
    }
    *(long*)count = lap;
    return NULL;
}

int main(void) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    setvbuf(stdout, NULL, _IOLBF, 0);
    const struct sigaction counted = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    for (long lap = 0; lap < 3; lap++) sigaction(signal_of(lap), &counted, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);

    long count = 0;
    pthread_t thread;
    pthread_create(&thread, NULL, churn, &count);
    while (getchar() != EOF) {
        for (const long seen = laps; laps < seen + 2;) usleep(100);
        printf("%ld\n", laps);
    }
    must_end = 1;
    pthread_join(thread, NULL);

    uint64_t expected = 0;
    for (long lap = 0; lap < count; lap++) expected = fold(expected, lap, signal_of(lap));
    puts(checksum == expected && laps == count ? "the checksum is right" : "the checksum is wrong");
    return 0;
}
