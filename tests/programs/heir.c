/* A thread gets the stack, and so the thread pointer, of one that has been joined but is still on its way out. */
#include "marks.h"
#include <fcntl.h>
#include <sys/mman.h>

static pid_t first;

KEEP void target(pid_t awaited) {
    INSIDE(1);
    while (awaited && syscall(SYS_tgkill, getpid(), awaited, 0) == 0) sched_yield();
    INSIDE(1);
}

/* The kernel wakes the joiner before it closes the thread's own files, and a large one takes long to free. */
static void *leave_slowly(void *unused) {
    first = gettid();
    target(0);
    if (unshare(CLONE_FILES) || fallocate(memfd_create("ballast", 0), 0, 0, 200 << 20)) abort();
    return 0;
}

static void *inherit(void *unused) {
    target(first);
    return 0;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, 0, leave_slowly, 0), pthread_join(thread, 0);
    pthread_create(&thread, 0, inherit, 0), pthread_join(thread, 0);
}
