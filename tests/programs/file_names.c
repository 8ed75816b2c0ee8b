/* Each function reaches files in a way that could get them a wrong name. argv[1] picks one. */
#include "marks.h"
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>

static int create(const char *path) { return open(path, O_WRONLY | O_CREAT, 0644); }
static void put(int descriptor, int size) { if (write(descriptor, "123456789", size) != size) abort(); }
static void must(int result) { if (result < 0) abort(); }

KEEP void through_link(void) {
    mkdir("deep", 0755), mkdir("deep/er", 0755), (void)!symlink("deep/er", "link");
    put(create("link/../x"), 1);
    access("link/../missing", F_OK);
    access("../elsewhere", F_OK);
}

/* Descriptor 10 is a, b, c, d and e in turn. */
KEEP void reused(void) {
    int pair[2], passed = create("e");
    dup2(create("a"), 10), put(10, 1);
    dup2(create("b"), 10), put(10, 2);
    close(10), fcntl(create("c"), F_DUPFD, 10), put(10, 3);
    syscall(SYS_close_range, 10, 10, 0), close(10), fcntl(create("d"), F_DUPFD, 10), put(10, 4);
    must(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    union { struct cmsghdr header; char room[CMSG_SPACE(4)]; } rights = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_control = &rights, .msg_controllen = sizeof rights};
    memcpy(CMSG_DATA(&rights.header), &passed, 4);
    must(sendmsg(pair[0], &message, 0));
    while (dup(passed) < 10) {}
    close(10), must(recvmsg(pair[1], &message, 0)), put(10, 5);
}

KEEP void moved(void) {
    int file = create("before");
    put(file, 1), must(rename("before", "after")), put(file, 2), unlink("after"), put(file, 4);
    mkdir("folder", 0755);
    TIMES(2) put(create("plain"), 1);
    unlink("plain"), (void)!symlink("folder/real", "plain"), put(create("plain"), 8), unlink("plain");
    must(chdir("folder")), put(create("inner"), 1), access("missing", F_OK);
}

KEEP void transfers(void) {
    int pair[2], ends[2];
    char bytes[9];
    must(socketpair(AF_UNIX, SOCK_STREAM, 0, pair)), put(pair[0], 5);
    recv(pair[1], bytes, 9, MSG_PEEK), recv(pair[1], bytes, 9, 0);
    must(pipe(ends));
    vmsplice(ends[1], &(struct iovec){"1234567", 7}, 1, 0), vmsplice(ends[0], &(struct iovec){bytes, 3}, 1, 0);
}

/* A process with memory of its own replaces this one's descriptor. */
KEEP void shared(void) {
    int file = create("ours");
    put(file, 1);
    if (!syscall(SYS_clone, CLONE_FILES | SIGCHLD, 0, 0, 0, 0)) _exit(dup2(create("theirs"), file) < 0);
    wait(NULL);
    put(file, 2);
}

KEEP void jailed(void) {
    mkdir("jail", 0755);
    must(chroot("jail")), must(chdir("/"));
    put(create("/inside"), 1);
    access("/../etc/passwd", F_OK);
}

KEEP void target(const char *name) {
#define CASE(function) if (!strcmp(name, #function)) function();
    CASE(through_link) CASE(reused) CASE(moved) CASE(transfers) CASE(shared) CASE(jailed)
    NO_TAIL_CALL();
}

int main(int argc, char **argv) { target(argv[1]); }
