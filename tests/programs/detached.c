/* Ten detached threads, one after another. Every second one ends inside the call. */
#include "marks.h"

static volatile pid_t last;

KEEP void target(long ends_thread) {
    INSIDE(1);
    if (ends_thread) pthread_exit(0);
}

static void *work(void *ends_thread) {
    last = syscall(SYS_gettid);
    target((long)ends_thread);
    return 0;
}

int main(void) {
    pthread_attr_t detached;
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    TIMES(10) {
        pthread_t thread;
        last = 0;
        pthread_create(&thread, &detached, work, (void *)(long)(i_ % 2));
        while (!last || syscall(SYS_tgkill, getpid(), last, 0) == 0) sched_yield();
    }
}
