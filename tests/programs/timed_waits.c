/* Runs each wait in a process of its own, under ignored signals that keep coming until the wait has ended.
 * Given an argument, it waits inside the function case__TABLE__SYSCALL__VARIANT. It prints how each one ended. */
#include "blocking.h"
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <mqueue.h>
#include <sys/epoll.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>

#ifndef SYS_futex_wait
#define SYS_futex_wait 455
#endif

enum { MILLISECONDS = 40, HUNG_AFTER_SECONDS = 15, AT_ONCE = 4, MOST_CASES = 128, SIGSET_SIZE = 8 };

static struct wait {
    const char *name;
    struct call (*prepare)(void);
    long (*inside)(const struct call *);
} waits[MOST_CASES];
static int wait_count;

#define WAIT(table, name, variant, ...) WAIT_NAMED(table##__##name##__##variant, CALL(name, __VA_ARGS__))
#define WAIT_NAMED(name, prepared)                                                                  \
    static struct call prepare_##name(void) { return prepared; }                                    \
    KEEP long case__##name(const struct call *call) { return make(call); }                          \
    __attribute__((constructor)) static void add_##name(void) {                                     \
        waits[wait_count++] = (struct wait){#name, prepare_##name, case__##name};                   \
    }

static char bytes[4096];
static struct iovec vector = {bytes, sizeof bytes};
static struct mmsghdr message = {{.msg_iov = &vector, .msg_iovlen = 1}};
static struct timespec span = {0, MILLISECONDS * 1000000};
static struct timeval span_in_microseconds = {0, MILLISECONDS * 1000};
/* The kernel cannot write back what is left of these. */
static const struct timespec fixed_span = {0, MILLISECONDS * 1000000};
const struct timeval fixed_microseconds = {0, MILLISECONDS * 1000};
static struct io_uring_getevents_arg uring_span;
static struct sembuf down = {0, -1, 0};
static unsigned long no_signals;
static int word, semaphores, queue;
/* Ends a wait that has no timeout. */
static void (*release)(void);

static struct timespec *soon(clockid_t clock) {
    static struct timespec end;
    clock_gettime(clock, &end);
    end.tv_nsec += span.tv_nsec, end.tv_sec += end.tv_nsec / 1000000000, end.tv_nsec %= 1000000000;
    return &end;
}

static int timed(int end, int option) {
    MUST(setsockopt(end, SOL_SOCKET, option, &span_in_microseconds, sizeof span_in_microseconds));
    return end;
}

static int silent(void) { return timed(unix_socket(SOCK_STREAM), SO_RCVTIMEO); }

static int full(void) {
    int end = unix_socket(SOCK_STREAM);
    while (send(end, bytes, sizeof bytes, MSG_DONTWAIT) > 0) continue;
    return timed(end, SO_SNDTIMEO);
}

static int loaded_pipe(void) {
    int end = pipe_end(0);
    MUST(write(peer, bytes, sizeof bytes));
    return end;
}

static struct call connect_to_busy_server(int family) {
    struct pollfd server = {listener(family), POLLIN};
    MUST(connect(socket(family, SOCK_STREAM, 0), (void *)&address, address_size));
    poll(&server, 1, -1);
    return CALL(connect, timed(socket(family, SOCK_STREAM, 0), SO_SNDTIMEO), &address, address_size);
}

static struct call open_fast_to_busy_server(void) {
    int end = connect_to_busy_server(AF_INET).arguments[0];
    return CALL(sendto, end, bytes, 1, MSG_FASTOPEN, &address, address_size);
}

static int ring(void) {
    uring_span.ts = (long)&span;
    return MUST(syscall(SYS_io_uring_setup, 4, &(struct io_uring_params){0}));
}

static int message_queue(int length) {
    char name[32];
    snprintf(name, sizeof name, "/timed-waits-%d", getpid());
    int opened = MUST(mq_open(name, O_RDWR | O_CREAT, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 8}));
    mq_unlink(name);
    TIMES(length) mq_send(opened, bytes, 1, 0);
    return opened;
}

static int filter(struct sock_filter *rules, int count, int flags) {
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return MUST(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){count, rules}));
}

static void allow_only(long number) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    filter(rules, 6, 0);
}

static void raise_semaphore(void) { semop(semaphores, &(struct sembuf){1, 1, 0}, 1); }
static void send_message(void) { msgsnd(queue, (long[]){1, 0}, 1, 0); }
static void notify(void) { getpgid(0); }

static int notifications(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpgid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    release = notify;
    return filter(rules, 4, SECCOMP_FILTER_FLAG_NEW_LISTENER);
}

static struct sembuf second_down = {1, -1, 0};
static struct futex_waitv *futexes(void) {
    static struct futex_waitv one = {.flags = FUTEX_32};
    one.uaddr = (long)&word;
    return &one;
}

#ifdef SYS_select /* Newer CPUs have only their successors. */
WAIT(FAILING, epoll_wait, empty, epoll_create1(0), bytes, 1, MILLISECONDS)
WAIT(FAILING, select, read_only, 0, 0, 0, 0, &fixed_microseconds)
WAIT(CONTINUED, poll, empty, 0, 0, MILLISECONDS)
WAIT(UNLISTED, poll, empty, 0, 0, MILLISECONDS)
WAIT(UNLISTED, select, writable, 0, 0, 0, 0, &span_in_microseconds)
#endif
WAIT(FAILING, epoll_pwait, empty, epoll_create1(0), bytes, 1, MILLISECONDS)
WAIT(FAILING, epoll_pwait, with_mask, epoll_create1(0), bytes, 1, MILLISECONDS, &no_signals, SIGSET_SIZE)
WAIT(FAILING, epoll_pwait2, empty, epoll_create1(0), bytes, 1, &span)
WAIT(FAILING, rt_sigtimedwait, none, &no_signals, 0, &span, SIGSET_SIZE)
WAIT(FAILING, semop, released, (release = raise_semaphore, semaphores), &second_down, 1)
WAIT(FAILING, semtimedop, zero, semaphores, &down, 1, &span)
WAIT(FAILING, io_getevents, idle, aio_context(), 1, 1, bytes, &span)
WAIT(FAILING, io_uring_enter, idle, ring(), 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &uring_span,
     sizeof uring_span)
WAIT(FAILING, ioctl, released, notifications(), SECCOMP_IOCTL_NOTIF_RECV, bytes)
WAIT(FAILING, ppoll, read_only, 0, 0, &fixed_span)
WAIT(FAILING, pselect6, read_only, 0, 0, 0, 0, &fixed_span)
WAIT_NAMED(FAILING__connect__tcp, connect_to_busy_server(AF_INET))
WAIT_NAMED(FAILING__connect__local, connect_to_busy_server(AF_UNIX))
WAIT(FAILING, splice, from_socket, silent(), 0, pipe_end(1), 0, 1)
WAIT(FAILING, splice, to_socket, loaded_pipe(), 0, full(), 0, 1)
WAIT(FAILING, sendfile, from_socket, pipe_end(1), silent(), 0, 1)
WAIT(FAILING, sendfile, to_socket, full(), file_with(bytes, 1), 0, 1)
WAIT(FAILING, read, socket, silent(), bytes, 1)
WAIT(FAILING, read, tcp, timed(tcp_socket(), SO_RCVTIMEO), bytes, 1)
WAIT(FAILING, readv, socket, silent(), &vector, 1)
WAIT(FAILING, preadv2, socket, silent(), &vector, 1, -1)
WAIT(FAILING, recvfrom, socket, silent(), bytes, 1)
WAIT(FAILING, recvfrom, datagram, timed(unix_socket(SOCK_DGRAM), SO_RCVTIMEO), bytes, 1)
WAIT(FAILING, recvmsg, socket, silent(), &message)
WAIT(FAILING, recvmmsg, socket, silent(), &message, 1)
WAIT(FAILING, accept, tcp, timed(listener(AF_INET), SO_RCVTIMEO))
WAIT(FAILING, accept4, local, timed(listener(AF_UNIX), SO_RCVTIMEO))
WAIT(FAILING, write, socket, full(), bytes, 1)
WAIT(FAILING, writev, socket, full(), &vector, 1)
WAIT(FAILING, pwritev2, socket, full(), &vector, 1, -1)
WAIT(FAILING, sendto, socket, full(), bytes, 1)
WAIT_NAMED(FAILING__sendto__fast_open, open_fast_to_busy_server())
WAIT(FAILING, sendmsg, socket, full(), &message)
WAIT(FAILING, sendmmsg, socket, full(), &message, 1)

WAIT(POSTPONED, io_pgetevents, idle, aio_context(), 1, 1, bytes, &span)
WAIT(POSTPONED, read, terminal, raw_terminal(0, 1), bytes, 1)
WAIT(POSTPONED, readv, terminal, raw_terminal(0, 1), &vector, 1)
WAIT(POSTPONED, preadv2, terminal, raw_terminal(0, 1), &vector, 1, -1)
WAIT(POSTPONED, splice, terminal, raw_terminal(0, 1), 0, pipe_end(1), 0, 1)
WAIT(POSTPONED, sendfile, terminal, pipe_end(1), raw_terminal(0, 1), 0, 1)

/* These run under an allow list. */
WAIT(CONTINUED, nanosleep, plain, &span)
WAIT(CONTINUED, nanosleep, with_rest, &span, &span)
WAIT(CONTINUED, clock_nanosleep, relative, CLOCK_MONOTONIC, 0, &span)
WAIT(CONTINUED, clock_nanosleep, absolute, CLOCK_MONOTONIC, TIMER_ABSTIME, soon(CLOCK_MONOTONIC))
WAIT(CONTINUED, futex, relative, &word, FUTEX_WAIT_PRIVATE, 0, &span)
WAIT(CONTINUED, futex, absolute, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, soon(CLOCK_MONOTONIC), 0, ~0u)
WAIT(CONTINUED, futex_wait, absolute, &word, 0, ~0u, FUTEX_32, soon(CLOCK_MONOTONIC), CLOCK_MONOTONIC)

/* The kernel is trusted to get these right by itself. */
WAIT(UNLISTED, nanosleep, plain, &span)
WAIT(UNLISTED, clock_nanosleep, absolute, CLOCK_REALTIME, TIMER_ABSTIME, soon(CLOCK_REALTIME))
WAIT(UNLISTED, futex, relative, &word, FUTEX_WAIT_PRIVATE, 0, &span)
WAIT(UNLISTED, futex, absolute, &word, FUTEX_WAIT_BITSET_PRIVATE, 0, soon(CLOCK_MONOTONIC), 0, ~0u)
WAIT(UNLISTED, futex, lock_pi, (word = getppid(), &word), FUTEX_LOCK_PI, 0, soon(CLOCK_REALTIME))
WAIT(UNLISTED, futex, requeue_pi, &word, FUTEX_WAIT_REQUEUE_PI, 0, soon(CLOCK_MONOTONIC), &queue)
WAIT(UNLISTED, futex_waitv, absolute, futexes(), 1, 0, soon(CLOCK_MONOTONIC), CLOCK_MONOTONIC)
WAIT(UNLISTED, ppoll, writable, 0, 0, &span, &no_signals, SIGSET_SIZE)
WAIT(UNLISTED, pselect6, writable, 0, 0, 0, 0, &span)
WAIT(UNLISTED, mq_timedreceive, empty, message_queue(0), bytes, 8, 0, soon(CLOCK_REALTIME))
WAIT(UNLISTED, mq_timedsend, full, message_queue(1), bytes, 1, 0, soon(CLOCK_REALTIME))
WAIT(UNLISTED, msgrcv, released, (release = send_message, queue), bytes, 8)

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void *pester(void *unused) {
    for (int sent = 0;; sent++) {
        usleep(2000);
        syscall(SYS_tgkill, getpid(), getpid(), sent % 2 ? SIGURG : SIGUSR1);
        if (release && sent == MILLISECONDS / 2) release();
    }
    return 0;
}

static struct ending {
    pid_t pid;
    int status, was_early;
    long result;
} *endings;

static void run(const struct wait *wait, struct ending *ending, int is_inside) {
    pthread_t thread;
    long start = milliseconds();
    struct call call = wait->prepare();
    alarm(HUNG_AFTER_SECONDS);
    pthread_create(&thread, 0, pester, 0);
    if (strstr(wait->name, "CONTINUED")) allow_only(call.number);
    ending->result = is_inside ? wait->inside(&call) : make(&call);
    ending->was_early = milliseconds() - start < MILLISECONDS / 2;
    _exit(0);
}

static void reap_one(void) {
    int status, pid = wait(&status);
    TIMES(wait_count) if (endings[i_].pid == pid) endings[i_].status = status;
}

int main(int argc, char **argv) {
    endings = shared_memory(MOST_CASES * sizeof *endings);
    semaphores = MUST(semget(IPC_PRIVATE, 2, 0600)), queue = MUST(msgget(IPC_PRIVATE, 0600));
    signal(SIGUSR1, SIG_IGN);
    for (int index = 0; index < wait_count + AT_ONCE; index++) {
        if (index >= AT_ONCE) reap_one();
        if (index >= wait_count) continue;
        pid_t pid = fork();
        if (!pid) run(&waits[index], &endings[index], argc > 1);
        endings[index].pid = pid;
    }
    semctl(semaphores, 0, IPC_RMID), msgctl(queue, IPC_RMID, 0);
    for (struct ending *each = endings; each < endings + wait_count; each++) {
        printf("%s ", waits[each - endings].name);
        if (WIFSIGNALED(each->status)) puts(each->status == SIGALRM ? "hung" : strsignal(WTERMSIG(each->status)));
        else if (WEXITSTATUS(each->status) == 77 || each->result == -ENOSYS) puts("unsupported");
        else if (each->status) puts("could not be prepared");
        else printf("%s %ld\n", each->was_early ? "at once gave" : "waited for", each->result);
    }
}
