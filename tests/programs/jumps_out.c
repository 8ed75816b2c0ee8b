/* Signals that come in the call. "timeouts": a handler jumps out of four reads from one place.
 * "nested": a handler's own read is left so, and then the read that it broke runs again.
 * "rain": calls go on until 300 handlers, which each make a syscall, have run. */
#include "marks.h"
#include <fcntl.h>
#include <setjmp.h>

static sigjmp_buf out;
static int ends[2];
static pthread_t caller;
static volatile int handled;
static char byte, *how;

static void jump_out(int number) { handled++, siglongjmp(out, 1); }
static void make_syscall(int number) { handled++; (void)!getuid(); }
static void read_until_jump(void) { if (!sigsetjmp(out, 1) && read(ends[0], &byte, 1)) abort(); }

static void read_and_return(int number) {
    handled++;
    read_until_jump();
    if (write(ends[1], "x", 1) != 1) abort();
}

KEEP void target(void) {
    if (!strcmp(how, "timeouts")) for (volatile int left = 4; left; left--) read_until_jump();
    if (!strcmp(how, "nested") && read(ends[0], &byte, 1) != 1) abort();
    if (!strcmp(how, "rain")) INSIDE(3);
}

static int caller_sleeps(void) {
    char stat[256] = "";
    int file = open("/proc/self/stat", O_RDONLY);
    if (read(file, stat, sizeof stat - 1) < 0) abort();
    close(file);
    return strrchr(stat, ')')[2] == 'S';
}

static void send_and_wait(int number, int awaits_read) {
    int before = handled;
    while (awaits_read && !caller_sleeps()) sched_yield();
    pthread_kill(caller, number);
    while (handled == before) sched_yield();
}

static void *send_all(void *unused) {
    if (!strcmp(how, "timeouts")) TIMES(4) send_and_wait(SIGALRM, 1);
    if (!strcmp(how, "nested")) send_and_wait(SIGUSR1, 1), send_and_wait(SIGALRM, 1);
    if (!strcmp(how, "rain")) TIMES(300) usleep(200), send_and_wait(SIGUSR2, 0);
    return 0;
}

int main(int argc, char **argv) {
    pthread_t sender;
    how = argv[1], caller = pthread_self();
    signal(SIGALRM, jump_out), signal(SIGUSR1, read_and_return), signal(SIGUSR2, make_syscall);
    if (pipe(ends)) abort();
    pthread_create(&sender, 0, send_all, 0);
    do target(); while (!strcmp(how, "rain") && handled < 300);
    pthread_join(sender, 0);
}
