/* Syscalls that are prepared first and made later, and the things that they block on. */
#pragma once
#include "marks.h"
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <termios.h>

struct call {
    long number, arguments[6];
};

#define WORDS(a, b, c, d, e, f, ...) {(long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)}
#define CALL(name, ...) ((struct call){SYS_##name, WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0)})
#define MUST(result) must((long)(result), #result)

static inline long must(long result, const char *what) {
    if (result == -1) perror(what), _exit(errno == ENOSYS || errno == EPERM ? 77 : 1);
    return result;
}

/* The result, or minus errno. */
static inline long make(const struct call *call) {
    const long *a = call->arguments;
    long result = syscall(call->number, a[0], a[1], a[2], a[3], a[4], a[5]);
    return result == -1 ? -errno : result;
}

static inline void *shared_memory(size_t size) {
    return (void *)MUST(mmap(0, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

/* The other end of whatever was opened last. */
static int peer = -1;

static inline int unix_socket(int type) {
    int ends[2];
    MUST(socketpair(AF_UNIX, type, 0, ends));
    peer = ends[1];
    return ends[0];
}

static inline int pipe_end(int which) {
    int ends[2];
    MUST(pipe(ends));
    peer = ends[!which];
    return ends[which];
}

static inline int raw_terminal(int fewest_bytes, int tenths) {
    struct termios mode;
    peer = MUST(posix_openpt(O_RDWR | O_NOCTTY));
    MUST(unlockpt(peer));
    int terminal = MUST(open(ptsname(peer), O_RDWR | O_NOCTTY));
    tcgetattr(terminal, &mode);
    cfmakeraw(&mode);
    mode.c_cc[VMIN] = fewest_bytes, mode.c_cc[VTIME] = tenths;
    MUST(tcsetattr(terminal, TCSANOW, &mode));
    return terminal;
}

static struct sockaddr_storage address;
static socklen_t address_size;

/* On loopback, or under a name that the kernel picks. It has room for one connection. */
static inline int listener(int family) {
    struct sockaddr_in any = {family, 0, {htonl(INADDR_LOOPBACK)}};
    int end = MUST(socket(family, SOCK_STREAM, 0));
    MUST(bind(end, (void *)&any, family == AF_UNIX ? sizeof(sa_family_t) : sizeof any));
    MUST(listen(end, 0));
    address_size = sizeof address;
    getsockname(end, (void *)&address, &address_size);
    return end;
}

static inline int tcp_socket(void) {
    int server = listener(AF_INET), end = MUST(socket(AF_INET, SOCK_STREAM, 0)), size = 1 << 16;
    setsockopt(server, SOL_SOCKET, SO_RCVBUF, &size, sizeof size);
    setsockopt(end, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    MUST(connect(end, (void *)&address, address_size));
    peer = MUST(accept(server, 0, 0));
    return end;
}

static inline int file_with(const void *bytes, size_t size) {
    int file = MUST(memfd_create("data", 0));
    MUST(pwrite(file, bytes, size, 0));
    return file;
}

static inline aio_context_t aio_context(void) {
    aio_context_t context = 0;
    MUST(syscall(SYS_io_setup, 16, &context));
    return context;
}
