/* A thread is cancelled in a read. musl's handler sends it elsewhere, so it never comes back to that syscall. */
#include "marks.h"

static int ends[2];
static volatile pid_t reader;
KEEP void target(void) { char byte; if (read(ends[0], &byte, 1)) abort(); }

static void *work(void *unused) {
    reader = syscall(SYS_gettid);
    target();
    return 0;
}

static int is_reading(void) {
    char path[64], state = 0;
    long number = -1;
    FILE *file = fopen((sprintf(path, "/proc/self/task/%d/syscall", reader), path), "r");
    if (fscanf(file, "%ld", &number) < 0) abort();
    file = freopen((sprintf(path, "/proc/self/task/%d/stat", reader), path), "r", file);
    if (fscanf(file, "%*d %*s %c", &state) < 0) abort();
    fclose(file);
    return number == SYS_read && state == 'S';
}

int main(void) {
    pthread_t thread;
    if (pipe(ends)) abort();
    pthread_create(&thread, 0, work, 0);
    while (!reader || !is_reading()) sched_yield();
    pthread_cancel(thread), pthread_join(thread, 0);
}
