/* Makes syscalls that move much at once, while a partner process takes or gives the data a step at a time.
 *   ignored|handled outside|inside: every case, with signals between the steps. A handled one comes half way.
 *   repeated CASE [handles-sigtrap]: one case again and again, with no signals. It answers each line with a verdict.
 * Inside means in the function case__SYSCALL__VARIANT. */
#include "blocking.h"
#include <sys/eventfd.h>
#include <sys/ioctl.h>

enum { SIZE = 1 << 20, STEPS = 8, STEP = SIZE / STEPS, HUGE = 16 << 20, SMALL = 64, HUNG_AFTER_SECONDS = 15 };
enum { DATAGRAM = 8192, DATAGRAMS = SIZE / DATAGRAM, PAUSE = 2000 };
enum partner { TAKES, GIVES, FIRES_EVENTS, ONLY_SIGNALS };

static struct transfer {
    const char *name;
    enum partner partner;
    long whole;
    struct call (*prepare)(void);
    long (*inside)(const struct call *);
} transfers[64];
static int transfer_count;

#define TRANSFER(name, variant, partner, whole, ...) NAMED(name##__##variant, partner, whole, CALL(name, __VA_ARGS__))
#define NAMED(name, partner, whole, prepared)                                                                \
    static struct call prepare_##name(void) { return prepared; }                                             \
    KEEP long case__##name(const struct call *call) { return make(call); }                                   \
    __attribute__((constructor)) static void add_##name(void) {                                              \
        transfers[transfer_count++] = (struct transfer){#name, partner, whole, prepare_##name, case__##name}; \
    }

static unsigned char data[HUGE], space[HUGE], zeros[HUGE];
/* What `space` must hold afterwards, and how many bytes a unit of the result stands for. */
static const unsigned char *expected;
static long unit = 1;
static int pause_microseconds = PAUSE;
/* The descriptor whose closing tells the partner that no more will come. */
static int channel = -1;
static int events[STEPS], copy = -1;
static volatile unsigned *completions;
static struct {
    volatile int has_begun, is_done, is_wrong;
    volatile long taken;
} *shared;

static int to(int descriptor) { return channel = descriptor; }
static int from(int descriptor) { return expected = data, descriptor; }
static int zero_device(void) { return expected = zeros, MUST(open("/dev/zero", O_RDONLY)); }

/* Uneven, and with an empty element. */
enum { VECTORS = 5 };
static struct iovec *vectors(unsigned char *base, long size) {
    static struct iovec pieces[VECTORS];
    long edges[] = {0, 7, size / 3, size / 3, size - 4099, size};
    TIMES(VECTORS) pieces[i_] = (struct iovec){base + edges[i_], edges[i_ + 1] - edges[i_]};
    return pieces;
}

static struct msghdr *message(unsigned char *base) {
    static struct msghdr header;
    header = (struct msghdr){.msg_iov = vectors(base, SIZE), .msg_iovlen = VECTORS};
    return &header;
}

static struct mmsghdr *datagrams(unsigned char *base) {
    static struct mmsghdr headers[DATAGRAMS];
    static struct iovec pieces[DATAGRAMS];
    TIMES(DATAGRAMS) {
        pieces[i_] = (struct iovec){base + i_ * DATAGRAM, DATAGRAM};
        headers[i_].msg_hdr = (struct msghdr){.msg_iov = &pieces[i_], .msg_iovlen = 1};
    }
    unit = DATAGRAM;
    return headers;
}

static int loaded_pipe(void) {
    int ends[2];
    MUST(pipe(ends));
    MUST(fcntl(ends[1], F_SETPIPE_SZ, SIZE));
    MUST(write(ends[1], data, SIZE));
    return ends[0];
}

/* Its timeout is longer than a step, and shorter than all of them. */
static int impatient(int end) {
    pause_microseconds = 20000;
    struct timeval timeout = {0, 4 * pause_microseconds};
    MUST(setsockopt(end, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout));
    return end;
}

static aio_context_t polling_context(void) {
    aio_context_t context = aio_context();
    TIMES(STEPS) {
        events[i_] = eventfd(0, 0);
        struct iocb poll = {.aio_data = i_, .aio_lio_opcode = IOCB_CMD_POLL, .aio_buf = POLLIN};
        poll.aio_fildes = events[i_];
        MUST(syscall(SYS_io_submit, context, 1, (struct iocb *[]){&poll}));
    }
    return context;
}

/* All complete at the last step. */
static int polling_ring(void) {
    struct io_uring_params layout = {0};
    int ring = MUST(syscall(SYS_io_uring_setup, STEPS, &layout)), access = PROT_READ | PROT_WRITE;
    char *queues = (char *)MUST(mmap(0, 4096, access, MAP_SHARED, ring, IORING_OFF_SQ_RING));
    struct io_uring_sqe *entries = (void *)MUST(mmap(0, 4096, access, MAP_SHARED, ring, IORING_OFF_SQES));
    TIMES(STEPS) events[i_] = eventfd(0, 0);
    TIMES(STEPS) {
        entries[i_] = (struct io_uring_sqe){IORING_OP_POLL_ADD, .fd = events[STEPS - 1], .poll_events = POLLIN};
        ((unsigned *)(queues + layout.sq_off.array))[i_] = i_;
    }
    *(unsigned *)(queues + layout.sq_off.tail) = STEPS;
    completions = (unsigned *)(queues + layout.cq_off.tail);
    return ring;
}

TRANSFER(write, pipe, TAKES, SIZE, to(pipe_end(1)), data, SIZE)
TRANSFER(write, tcp, TAKES, SIZE, to(tcp_socket()), data, SIZE)
TRANSFER(write, terminal, TAKES, SIZE, to(raw_terminal(1, 0)), data, SIZE)
TRANSFER(write, timeout, TAKES, SIZE, to(impatient(unix_socket(SOCK_STREAM))), data, SIZE)
TRANSFER(writev, pipe, TAKES, SIZE, to(pipe_end(1)), vectors(data, SIZE), VECTORS)
TRANSFER(pwritev2, socket, TAKES, SIZE, to(unix_socket(SOCK_STREAM)), vectors(data, SIZE), VECTORS, -1)
TRANSFER(sendto, socket, TAKES, SIZE, to(unix_socket(SOCK_STREAM)), data, SIZE)
TRANSFER(sendmsg, socket, TAKES, SIZE, to(unix_socket(SOCK_STREAM)), message(data))
TRANSFER(sendmmsg, packets, TAKES, DATAGRAMS, to(unix_socket(SOCK_SEQPACKET)), datagrams(data), DATAGRAMS)
TRANSFER(sendfile, socket, TAKES, SIZE, to(unix_socket(SOCK_STREAM)), file_with(data, SIZE), 0, SIZE)
TRANSFER(splice, socket, TAKES, SIZE, loaded_pipe(), 0, to(unix_socket(SOCK_STREAM)), 0, 2 * SIZE)
TRANSFER(recvfrom, all, GIVES, SIZE, from(unix_socket(SOCK_STREAM)), space, SIZE, MSG_WAITALL)
TRANSFER(recvmsg, all, GIVES, SIZE, from(unix_socket(SOCK_STREAM)), message(space), MSG_WAITALL)
TRANSFER(recvmmsg, packets, GIVES, DATAGRAMS, from(unix_socket(SOCK_SEQPACKET)), datagrams(space), DATAGRAMS)
TRANSFER(read, terminal, GIVES, SMALL, from(raw_terminal(SMALL, 0)), space, SIZE)
TRANSFER(read, zero, ONLY_SIGNALS, HUGE, zero_device(), space, HUGE)
TRANSFER(pread64, zero, ONLY_SIGNALS, HUGE, zero_device(), space, HUGE)
TRANSFER(readv, zero, ONLY_SIGNALS, HUGE, zero_device(), vectors(space, HUGE), VECTORS)
TRANSFER(preadv, zero, ONLY_SIGNALS, HUGE, zero_device(), vectors(space, HUGE), VECTORS)
TRANSFER(preadv2, zero, ONLY_SIGNALS, HUGE, zero_device(), vectors(space, HUGE), VECTORS, -1)
TRANSFER(getrandom, plain, ONLY_SIGNALS, HUGE, space, HUGE)
TRANSFER(copy_file_range, memory, ONLY_SIGNALS, HUGE, from(file_with(data, HUGE)), 0, copy = file_with("", 0), 0, HUGE)
TRANSFER(io_getevents, polls, FIRES_EVENTS, STEPS, polling_context(), STEPS, STEPS, space)
TRANSFER(io_pgetevents, polls, FIRES_EVENTS, STEPS, polling_context(), STEPS, STEPS, space)
TRANSFER(io_uring_enter, polls, FIRES_EVENTS, STEPS, polling_ring(), STEPS, STEPS, IORING_ENTER_GETEVENTS)

static void await_blocked(pid_t mover) {
    char path[32], line[128] = "";
    snprintf(path, sizeof path, "/proc/%d/stat", mover);
    int file = MUST(open(path, O_RDONLY));
    for (; !shared->is_done; usleep(200))
        if (shared->has_begun && pread(file, line, sizeof line - 1, 0) > 0 && strstr(line, ") S ")) break;
    close(file);
}

static void take(long goal) {
    for (long got = 1; shared->taken < goal && got > 0; shared->taken += got > 0 ? got : 0) {
        got = read(peer, space, DATAGRAM);
        if (got > 0 && memcmp(space, data + shared->taken, got)) shared->is_wrong = 1;
    }
}

static void give(long start, long size) {
    long piece = size < DATAGRAM ? size : DATAGRAM;
    for (long at = start; at < start + size; at += piece) MUST(write(peer, data + at, piece));
}

static void be_partner(const struct transfer *transfer, pid_t mover, int ignored, int handled) {
    long step_size = transfer->whole * unit / STEPS;
    close(channel);
    while (transfer->partner == ONLY_SIGNALS) usleep(1000), kill(mover, handled ? handled : ignored);
    for (int step = 0; step < STEPS && !shared->is_done; step++) {
        await_blocked(mover);
        if (handled && step == STEPS / 2) {
            kill(mover, handled);
            break;
        }
        kill(mover, ignored);
        usleep(pause_microseconds);
        if (transfer->partner == TAKES) take((step + 1) * STEP);
        else if (transfer->partner == GIVES) give(step * step_size, step_size);
        else eventfd_write(events[step], 1);
    }
    while (!shared->is_done) usleep(200);
    if (transfer->partner == TAKES) take(HUGE);
    _exit(0);
}

static int has_right_data(const struct transfer *transfer, long done) {
    if (copy >= 0) MUST(pread(copy, space, done, 0));
    if (transfer->partner == TAKES) return !shared->is_wrong && shared->taken == done * unit;
    if (transfer->partner == FIRES_EVENTS && !completions)
        TIMES(done) if (((struct io_event *)space)[i_].data != i_) return 0;
    return !expected || !memcmp(space, expected, done * unit);
}

static const char *run(const struct transfer *transfer, int is_inside, int ignored, int handled) {
    memset((void *)shared, 0, sizeof *shared);
    memset(space, 0xAA, transfer->partner == ONLY_SIGNALS ? HUGE : SIZE);
    struct call call = transfer->prepare();
    pid_t mover = getpid(), partner = fork();
    if (!partner) alarm(HUNG_AFTER_SECONDS), be_partner(transfer, mover, ignored, handled);
    shared->has_begun = 1;
    long done = is_inside ? transfer->inside(&call) : make(&call);
    if (completions && !*completions) done = 0;
    shared->is_done = 1;
    close(channel);
    if (transfer->partner != TAKES) kill(partner, SIGKILL);
    waitpid(partner, 0, 0);
    int is_right = done <= 0 || has_right_data(transfer, done);
    close_range(3, ~0u, 0);
    return done < 0 ? strerror(-done) : !is_right ? "wrong data" : done == transfer->whole ? "whole" : "short";
}

static void on_signal(int number) {}

/* A signal can miss a transfer that nothing holds up, and a busy machine can use up a timeout. */
static int may_be_chance(const struct transfer *transfer, int handled, const char *verdict) {
    if (!strcmp(verdict, "wrong data")) return 0;
    if (handled) return transfer->partner == ONLY_SIGNALS && strcmp(verdict, "short");
    return pause_microseconds != PAUSE && strcmp(verdict, "whole");
}

static void run_in_child(const struct transfer *transfer, int is_inside, int handled) {
    int status;
    printf("%s ", transfer->name), fflush(stdout);
    if (!fork()) {
        alarm(HUNG_AFTER_SECONDS);
        const char *verdict;
        do verdict = run(transfer, is_inside, SIGURG, handled);
        while (may_be_chance(transfer, handled, verdict));
        puts(verdict), exit(0);
    }
    wait(&status);
    if (WIFSIGNALED(status)) puts(WTERMSIG(status) == SIGALRM ? "hung" : strsignal(WTERMSIG(status)));
    else if (status) puts(WEXITSTATUS(status) == 77 ? "unsupported" : "could not be prepared");
}

/* SIGCHLD is blocked, so that only the tracer can disturb this. */
static void repeat(const struct transfer *transfer) {
    sigset_t child;
    sigemptyset(&child), sigaddset(&child, SIGCHLD), sigprocmask(SIG_BLOCK, &child, 0);
    puts("ready"), fflush(stdout);
    for (char key;;) {
        const char *verdict = run(transfer, 1, 0, 0);
        if (strcmp(verdict, "whole")) puts(verdict), exit(1);
        if (!poll(&(struct pollfd){0, POLLIN}, 1, 0)) continue;
        if (read(0, &key, 1) != 1) exit(0);
        puts(run(transfer, 1, 0, 0)), fflush(stdout);
    }
}

int main(int argc, char **argv) {
    shared = shared_memory(sizeof *shared);
    for (unsigned at = 0; at < HUGE; at++) data[at] = at * 2654435761u >> 24;
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_RESTART}, 0);
    if (argc > 3) signal(SIGTRAP, on_signal);
    int handled = strcmp(argv[1], "handled") ? 0 : SIGUSR1;
    for (struct transfer *each = transfers; each < transfers + transfer_count; each++)
        if (strcmp(argv[1], "repeated")) run_in_child(each, !strcmp(argv[2], "inside"), handled);
        else if (!strcmp(argv[2], each->name)) repeat(each);
}
