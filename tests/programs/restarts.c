/* A handler interrupts a read. With `restart` the kernel runs it again; otherwise the program does. */
#include "asleep.h"
#include <errno.h>

static int ends[2];
static pid_t reader;
static pthread_t main_thread;
static volatile int handled;
static void on_signal(int signal) { INSIDE(1); handled++; }

KEEP int target(void) {
    char byte;
    int failures = 0;
    while (syscall(SYS_read, ends[0], &byte, 1) < 0) failures += errno == EINTR;
    return failures;
}

static void *disturb(void *unused) {
    int before = handled;
    await_sleep(reader, SYS_read);
    pthread_kill(main_thread, SIGUSR1);
    while (handled == before) sched_yield();
    return (void *)write(ends[1], "x", 1);
}

int main(int argc, char **argv) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = argc > 1 ? SA_RESTART : 0}, 0);
    reader = getpid(), main_thread = pthread_self();
    if (pipe(ends)) return 1;
    TIMES(3) {
        pthread_t thread;
        pthread_create(&thread, 0, disturb, 0);
        printf("%d\n", target());
        pthread_join(thread, 0);
    }
}
