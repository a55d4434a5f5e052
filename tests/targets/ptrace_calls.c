// Makes each system call that an ignored signal can disturb in a traced thread, and prints its result.
//
// While the main thread is in the call, another sends it SIGCHLD, and then does what lets the call complete.
// With an argument, it only waits in epoll_wait for its input.
#include "target.h"
// After the header that defines _GNU_SOURCE.
#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { size = 1 << 18, half = size / 2 };

long counter;
static unsigned char sent[size], received[size];
static int ends[2];
static volatile int has_returned;

static int main_is_asleep(void) {
    char text[256] = "";
    const int file = open("/proc/self/stat", O_RDONLY);
    const int is_asleep = read(file, text, sizeof text - 1) > 0 && strstr(text, ") S ");
    close(file);
    return is_asleep;
}

static void send_ignored_signal(void) {
    tgkill(getpid(), getpid(), SIGCHLD);
}

static void disturb(void) {
    for (int i = 0; i < 3; ++i) {
        while (!has_returned && !main_is_asleep()) usleep(100);
        if (i < 2) send_ignored_signal();
    }
}

static void* only_disturb(void* unused) {
    disturb();
    return unused;
}

static void* keep_disturbing(void* unused) {
    for (int i = 0; i < 20 && !has_returned; ++i) send_ignored_signal(), usleep(200);
    return unused;
}

static void* drain(void* unused) {
    disturb();
    for (long done = 0, count; (count = read(ends[1], received + done, size - done)) > 0;) done += count;
    return unused;
}

/// Three parts, of which the first has been sent.
static void* feed(void* unused) {
    for (int part = 1; part < 3; ++part) {
        disturb();
        send(ends[1], sent + 100 * part, 100, MSG_NOSIGNAL);
    }
    return unused;
}

static pthread_t begin(int type, void* (*peer)(void*)) {
    socketpair(AF_UNIX, type, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){1 << 13}, sizeof(int));
    memset(received, 0, size);
    if (peer == feed) send(ends[1], sent, 100, 0);
    if (peer == only_disturb) {
        const struct timeval limit = {0, 20000};
        setsockopt(ends[0], SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
        setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
        while (send(ends[0], sent, 4096, MSG_DONTWAIT) > 0) continue;
    }
    has_returned = 0;
    pthread_t thread;
    pthread_create(&thread, NULL, peer, NULL);
    return thread;
}

static void end(pthread_t thread, const char* call, long result) {
    printf(result < 0 ? "%s: %ld %m" : "%s: %ld", call, result);
    has_returned = 1;
    shutdown(ends[0], SHUT_WR);
    pthread_join(thread, NULL);
    long right = 0;
    while (right < size && received[right] == sent[right]) ++right;
    printf(", %ld right\n", right);
    close(ends[0]);
    close(ends[1]);
}

#define TRY(type, peer, call)                       \
    do {                                            \
        const pthread_t thread = begin(type, peer); \
        end(thread, #call, call);                   \
    } while (0)

int main(int argc, char** argv) {
    (void)argv;
    if (argc > 1) {
        const int poller = epoll_create1(0);
        struct epoll_event event = {EPOLLIN};
        epoll_ctl(poller, EPOLL_CTL_ADD, 0, &event);
        puts("ready");
        fflush(stdout);
        return epoll_wait(poller, &event, 1, -1) != 1;
    }
    for (long i = 0; i < size; ++i) sent[i] = (unsigned char)(1 + i % 251);
    const int file = memfd_create("sent", 0);
    int full[2], empty[2];
    if (write(file, sent, size) != size || pipe(full) || pipe(empty)) return 1;
    fcntl(full[1], F_SETPIPE_SZ, size);
    if (write(full[1], sent, size) != size) return 1;

    struct iovec out[] = {{sent, half}, {sent + half, half}};
    struct iovec in[] = {{received, 100}, {received + 100, 100}, {received + 200, 100}};
    struct mmsghdr outgoing[2] = {0}, incoming[3] = {0};
    for (int i = 0; i < 2; ++i) outgoing[i].msg_hdr = (struct msghdr){.msg_iov = &out[i], .msg_iovlen = 1};
    for (int i = 0; i < 3; ++i) incoming[i].msg_hdr = (struct msghdr){.msg_iov = &in[i], .msg_iovlen = 1};
    struct msghdr scattered = {.msg_iov = in, .msg_iovlen = 3};

    TRY(SOCK_STREAM, only_disturb, sendfile(ends[0], file, &(off_t){0}, 100));
    TRY(SOCK_STREAM, only_disturb, sendmmsg(ends[0], outgoing, 1, 0));
    TRY(SOCK_STREAM, only_disturb, splice(ends[0], NULL, empty[1], NULL, 1, 0));
    TRY(SOCK_STREAM, only_disturb, preadv2(ends[0], in, 1, -1, 0));
    TRY(SOCK_STREAM, only_disturb, pwritev2(ends[0], out, 1, -1, 0));
    TRY(SOCK_STREAM, only_disturb, recv(ends[0], received, 1, 0));

    TRY(SOCK_STREAM, drain, write(ends[0], sent, size));
    TRY(SOCK_STREAM, drain, send(ends[0], sent, size, MSG_EOR));
    TRY(SOCK_STREAM, drain, pwritev2(ends[0], out, 2, -1, 0));
    TRY(SOCK_STREAM, drain, sendfile(ends[0], file, &(off_t){0}, 2 * size));
    TRY(SOCK_STREAM, drain, splice(full[0], NULL, ends[0], NULL, 2 * size, 0));
    TRY(SOCK_STREAM, drain, sendmmsg(ends[0], outgoing, 2, 0));
    printf("lengths: %u %u\n", outgoing[0].msg_len, outgoing[1].msg_len);

    TRY(SOCK_STREAM, feed, recv(ends[0], received, 300, MSG_WAITALL));
    TRY(SOCK_STREAM, feed, recvmsg(ends[0], &scattered, MSG_WAITALL));
    TRY(SOCK_DGRAM, feed, recvmmsg(ends[0], incoming, 3, 0, NULL));
    TRY(SOCK_DGRAM, feed, recv(ends[0], received, 300, MSG_WAITALL));

    static char large[4 << 20];
    const int zero = open("/dev/zero", O_RDONLY);
    TRY(SOCK_STREAM, keep_disturbing, getrandom(large, sizeof large, 0));
    TRY(SOCK_STREAM, keep_disturbing, read(zero, large, sizeof large));
    return 0;
}
