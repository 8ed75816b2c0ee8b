/* Each function has others do its marked syscalls. */
#include "marks.h"
#include <semaphore.h>
#include <spawn.h>

static char *program;
static sem_t has_begun, may_go_on;
static pthread_t survivor;

static void *mark(void *unused) { INSIDE(1); return unused; }

static void in_thread(void *(*start)(void *)) {
    pthread_t thread;
    pthread_create(&thread, 0, start, 0), pthread_join(thread, 0);
}

static void *spawn_self(void *unused) {
    pid_t child;
    posix_spawn(&child, program, 0, 0, (char *[]){program, "child", 0}, environ);
    return waitpid(child, 0, 0), unused;
}

static void *live_on(void *unused) {
    INSIDE(1);
    sem_post(&has_begun), sem_wait(&may_go_on);
    OUTSIDE(1);
    return unused;
}

KEEP void by_thread(void) { in_thread(mark); }
KEEP void by_child(void) { fork() ? (void)wait(0) : (mark(0), _exit(0)); }
KEEP void by_a_threads_programs_thread(void) { in_thread(spawn_self); }
KEEP void by_survivor(void) { pthread_create(&survivor, 0, live_on, 0), sem_wait(&has_begun); }
KEEP void alone(void) { mark(0); }

int main(int argc, char **argv) {
    program = argv[0];
    if (argc > 1) return in_thread(mark), 0;
    sem_init(&has_begun, 0, 0), sem_init(&may_go_on, 0, 0);
    TIMES(3) {
        by_thread(), by_child(), by_a_threads_programs_thread(), by_survivor();
        sem_post(&may_go_on), pthread_join(survivor, 0);
        alone();
    }
}
