/* Waits that the kernel does not restart, under a rain of ignored signals. Each must time out, once. */
#include "marks.h"
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/time.h>

static int poller, pair[2];

KEEP int target(int kind) {
    struct epoll_event event;
    sigset_t none = {0};
    if (kind == 0) return epoll_pwait(poller, &event, 1, 50, 0);
    if (kind == 1) return sigtimedwait(&none, 0, &(struct timespec){0, 50000000});
    return recv(pair[0], &event, 1, 0);
}
KEEP void other(void) {}

int main(void) {
    poller = epoll_create1(0);
    socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
    setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 50000}, sizeof(struct timeval));
    other();
    signal(SIGUSR1, SIG_IGN);
    pid_t parent = getpid(), rain = fork();
    while (!rain && !kill(parent, SIGUSR1)) usleep(5000);
    TIMES(3) {
        errno = 0;
        int result = target(i_);
        printf("%d %s\n", result, strerror(errno));
    }
    kill(rain, SIGKILL);
    wait(0);
}
