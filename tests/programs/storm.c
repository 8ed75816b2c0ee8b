/* Forks, spawns, threads and signals, all at once. 1,090 calls in all. The argument is the signals' period, in us. */
#include "marks.h"
#include <spawn.h>
#include <sys/time.h>

extern char **environ;
static char *self;
volatile long global = 1;
KEEP long target(long n) { n += global; INSIDE(2); return n; }
static void on_alarm(int signal) {}

static void *caller(void *unused) {
    TIMES(10) { if (target(i_) != i_ + 1) abort(); OUTSIDE(1); }
    return 0;
}

static void *breeder(void *kind) {
    TIMES(kind == 0 ? 50 : kind == (void *)1 ? 49 : 10) {
        pthread_t thread;
        pid_t child = 0;
        int status = 0;
        if (kind == 0) pthread_create(&thread, 0, caller, 0), pthread_join(thread, 0);
        else if (kind == (void *)2) posix_spawn(&child, self, 0, 0, (char *[]){self, "child", 0}, environ);
        else if (!(child = fork())) caller(0), _exit(0);
        if (child && (waitpid(child, &status, 0) != child || status)) abort();
    }
    return 0;
}

int main(int argc, char **argv) {
    pthread_t threads[3];
    if (!strcmp(argv[1], "child")) return (long)caller(0);
    struct timeval period = {0, atol(argv[1])};
    self = argv[0];
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){period, period}, 0);
    TIMES(3) pthread_create(&threads[i_], 0, breeder, (void *)(long)i_);
    TIMES(3) pthread_join(threads[i_], 0);
    puts("calm");
}
