/* A call starts a thread, and returns while that is asleep in its one read. */
#include "marks.h"

static int ends[2];
static volatile pid_t reader;

static void *wait_for_byte(void *unused) {
    reader = gettid();
    return (void *)read(ends[0], &(char){0}, 1);
}

static int is_reading(void) {
    char path[60];
    long number = -1;
    sprintf(path, "/proc/self/task/%d/syscall", reader);
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%ld", &number) != 1) number = -1;
    if (file) fclose(file);
    sprintf(path, "/proc/self/task/%d/stat", reader);
    char state[2] = "";
    if ((file = fopen(path, "r")) && fscanf(file, "%*d %*s %1s", state) != 1) abort();
    if (file) fclose(file);
    return number == SYS_read && *state == 'S';
}

KEEP void target(pthread_t *thread) {
    pthread_create(thread, 0, wait_for_byte, 0);
    while (!is_reading()) sched_yield();
}

int main(void) {
    pthread_t thread;
    if (pipe(ends)) abort();
    target(&thread);
    if (write(ends[1], "x", 1) != 1) abort();
    pthread_join(thread, 0);
}
