/* Calls that are slow for a known reason. Each argument names one call of `target`, among many quick ones. */
#include "marks.h"
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/time.h>

enum { LONG_US = 400000 };
static volatile int is_done, has_begun;
static int ends[2];
static sigjmp_buf way_out;

static long cpu_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

static long wall_us(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

KEEP void spin(long rounds) { for (volatile long round = 0; round < rounds; round++) {} }
KEEP void compute(void) { for (long end = cpu_us() + LONG_US; cpu_us() < end;) spin(30000000); }
KEEP void wait_for_lock(void) { usleep(LONG_US); NO_TAIL_CALL(); }
KEEP void wait_briefly(void) { usleep(LONG_US / 2); NO_TAIL_CALL(); }

static void start(void *(*work)(void *)) { pthread_create(&(pthread_t){0}, 0, work, 0); }
static void *rival(void *unused) { while (!is_done) {} return 0; }

static void *late_writer(void *unused) {
    while (!has_begun) usleep(1000);
    usleep(LONG_US);
    int file = open("queue", O_WRONLY);
    usleep(LONG_US);
    return (void *)write(file, "job", 3);
}

KEEP void take_job(void) {
    char job[8];
    has_begun = 1;
    if (read(open("queue", O_RDONLY), job, sizeof job) != 3) abort();
}

/* The read goes on waiting for the pipe, while its descriptor comes to stand for a file. */
static void *replace_reader(void *unused) {
    while (!has_begun) usleep(1000);
    usleep(LONG_US);
    dup2(open("/dev/null", O_RDONLY), ends[0]);
    return (void *)write(ends[1], "x", 1);
}

static void on_long_tick(int number) { wait_for_lock(); if (write(ends[1], "x", 1) != 1) abort(); alarm(0); }

static void on_tick(int number) {
    static int ticks;
    if (++ticks == 4 && write(ends[1], "x", 1) != 1) abort();
}

static void on_timeout(int number) { siglongjmp(way_out, 1); }

KEEP void read_with_alarms(void (*handler)(int), long period) {
    char byte;
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, period}, {0, period}}, 0);
    if (!sigsetjmp(way_out, 1) && read(ends[0], &byte, 1) != 1) abort();
    setitimer(ITIMER_REAL, &(struct itimerval){}, 0);
}

static void *end_process(void *unused) { while (!has_begun) usleep(1000); usleep(LONG_US); _exit(0); }

/* Long stretches, each followed by a syscall that any interrupt would break. */
KEEP void compute_then_block(void) {
    static char zeros[4 << 20];
    int poller = epoll_create1(0), zero = open("/dev/zero", O_RDONLY);
    TIMES(150) {
        spin(4000000 + i_ * 7919 % 101 * 60000);
        if (i_ % 2 ? epoll_wait(poller, &(struct epoll_event){}, 1, 1) : read(zero, zeros, sizeof zeros) != sizeof zeros) abort();
    }
}

/* So many stretches that some end in the microseconds in which a sample's interrupt is being sent. */
KEEP void race_with_samples(void) {
    static char zeros[1 << 16];
    int zero = open("/dev/zero", O_RDONLY);
    TIMES(2500) {
        for (long end = wall_us() + 3000 + rand() % 6000; wall_us() < end;) {}
        if (read(zero, zeros, sizeof zeros) != sizeof zeros) abort();
    }
}

KEEP void target(const char *what) {
    INSIDE(2);
    if (!strcmp(what, "sleep")) wait_for_lock();
    if (!strcmp(what, "twice")) wait_briefly(), wait_for_lock();
    if (!strcmp(what, "compute") || !strcmp(what, "share")) compute();
    if (!strcmp(what, "both")) read_with_alarms(on_tick, LONG_US / 4), compute();
    if (!strcmp(what, "file")) take_job();
    if (!strcmp(what, "restart")) read_with_alarms(on_tick, LONG_US / 4);
    if (!strcmp(what, "jump")) read_with_alarms(on_timeout, LONG_US);
    if (!strcmp(what, "exit")) has_begun = 1, pause();
    if (!strcmp(what, "block")) compute_then_block();
    if (!strcmp(what, "race")) race_with_samples();
    if (!strcmp(what, "handler")) read_with_alarms(on_long_tick, 2 * LONG_US);
    if (!strcmp(what, "replace") && (has_begun = 1, read(ends[0], &(char){0}, 1) != 1)) abort();
    NO_TAIL_CALL();
}

static void prepare(const char *what) {
    if (!strcmp(what, "file")) unlink("queue"), mkfifo("queue", 0600), start(late_writer);
    if (!strcmp(what, "replace")) start(replace_reader);
    if (!strcmp(what, "exit")) start(end_process);
    if (!strcmp(what, "share")) {
        cpu_set_t one = {};
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        start(rival);
    }
}

int main(int argc, char **argv) {
    if (pipe(ends)) abort();
    TIMES(101) target("quick");
    for (int index = 1; index < argc; index++) {
        prepare(argv[index]);
        target(argv[index]);
        is_done = 1;
        TIMES(101) target("quick");
    }
}
