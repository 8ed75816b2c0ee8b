/* At each line: a call from a new thread, from a detached one and from a child, and a spawned program.
 * Each answer says how many SIGWINCHs have come, which nobody sends. */
#include "marks.h"
#include <semaphore.h>
#include <spawn.h>

static volatile sig_atomic_t winches;
static sem_t has_called;

static void count(int number) { winches++; }
KEEP void target(void) { INSIDE(2); }
static void *call(void *unused) { return target(), sem_post(&has_called), unused; }

static void reap(pid_t child) {
    int status;
    if (waitpid(child, &status, 0) != child || status) printf("a child's status is %#x\n", status), exit(1);
}

static void live(char *self) {
    pthread_t threads[2];
    pid_t child;
    TIMES(2) if (pthread_create(&threads[i_], 0, call, 0)) abort();
    pthread_detach(threads[0]), pthread_join(threads[1], 0);
    TIMES(2) if (sem_wait(&has_called)) abort();
    if (!(child = fork())) target(), _exit(winches);
    reap(child);
    if (posix_spawn(&child, self, 0, 0, (char *[]){self, "child", 0}, environ)) abort();
    reap(child);
}

int main(int argc, char **argv) {
    if (argc > 1) return target(), 0;
    signal(SIGWINCH, count), sem_init(&has_called, 0, 0);
    setvbuf(stdout, 0, _IOLBF, 0), puts("ready");
    while (getchar() != EOF) {
        live(argv[0]);
        printf("%d winches\n", winches);
    }
}
