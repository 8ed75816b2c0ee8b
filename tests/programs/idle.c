/* Threads in long waits. If one of them ends, so does the program. */
#include "asleep.h"
#include <sys/epoll.h>

static volatile pid_t tids[3];
static const long numbers[] = {SYS_epoll_pwait, SYS_clock_nanosleep, SYS_rt_sigtimedwait};
KEEP void target(void) {}

static void *waiter(void *kind) {
    struct epoll_event event;
    struct timespec hour = {3600};
    tids[(long)kind] = gettid();
    if (kind == 0) epoll_pwait(epoll_create1(0), &event, 1, 3600000, 0);
    if (kind == (void *)1) nanosleep(&hour, 0);
    if (kind == (void *)2) sigtimedwait(&(sigset_t){0}, 0, &hour);
    _exit(4);
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc > 1) signal(SIGTRAP, (void (*)(int))target);
    TIMES(3) {
        pthread_create(&thread, 0, waiter, (void *)(long)i_);
        while (!tids[i_]) sched_yield();
        await_sleep(tids[i_], numbers[i_]);
    }
    for (puts("ready"); !fflush(stdout) && getchar() > 0; puts("done")) target();
}
