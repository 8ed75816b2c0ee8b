/* Waits on each of two sockets with a timeout, from one place. An ignored signal comes before the data does. */
#include "marks.h"
#include "asleep.h"
#include <sys/socket.h>

static int pairs[2][2];

static void *feed(void *unused) {
    TIMES(2) {
        await_sleep(getpid(), SYS_recvfrom);
        syscall(SYS_tgkill, getpid(), getpid(), SIGUSR1);
        await_sleep(getpid(), SYS_recvfrom);
        char byte = 'a' + i_;
        (void)!write(pairs[i_][1], &byte, 1);
        (void)!read(pairs[i_][1], &byte, 1);
    }
    return unused;
}

int main(void) {
    char got[2] = "??";
    pthread_t thread;
    signal(SIGUSR1, SIG_IGN);
    TIMES(2) {
        socketpair(AF_UNIX, SOCK_STREAM, 0, pairs[i_]);
        setsockopt(pairs[i_][0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 3600}, sizeof(struct timeval));
    }
    pthread_create(&thread, NULL, feed, NULL);
    TIMES(2) if (recv(pairs[i_][0], &got[i_], 1, 0) < 0 || write(pairs[i_][0], "", 1) < 0) return 1;
    printf("%c %c\n", got[0], got[1]);
}
