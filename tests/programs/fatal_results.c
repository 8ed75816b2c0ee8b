/* The call's last syscall fails, and raises a signal that ends the process before it can see the result. */
#include "marks.h"
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

KEEP void target(int descriptor) {
    INSIDE(1);
    if (write(descriptor, "lost", 4)) abort();
}

int main(int argc, char **argv) {
    int ends[2];
    signal(SIGPIPE, SIG_DFL), signal(SIGXFSZ, SIG_DFL), setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!strcmp(argv[1], "socket")) socketpair(AF_UNIX, SOCK_STREAM, 0, ends), shutdown(ends[0], SHUT_WR);
    else ends[0] = creat("big", 0600), lseek(ends[0], 1 << 30, SEEK_SET);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1 << 30, 1 << 30});
    target(ends[0]);
}
