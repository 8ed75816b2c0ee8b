/* crowd IDLE BUSY CALLS [turns]: BUSY threads each make CALLS calls of 7 syscalls, beside IDLE sleeping threads.
 * With `turns`, they do so again for each byte of its input, and it prints CPU time.
 * With CALLS of 0 it calls nothing, and prints its longest pause for each line that it reads. */
#include "marks.h"
#include <poll.h>

static int calls;
KEEP void target(void) { INSIDE(7); }
static void *sleeper(void *unused) { for (;;) pause(); }
static void *caller(void *unused) { TIMES(calls) target(); return 0; }

static pthread_barrier_t turn;
static void *turn_taker(void *unused) {
    for (;;) pthread_barrier_wait(&turn), caller(0), pthread_barrier_wait(&turn);
}

static void take_turns(int busy) {
    pthread_t thread;
    pthread_barrier_init(&turn, 0, busy + 1);
    TIMES(busy) pthread_create(&thread, 0, turn_taker, 0);
    do {
        long before = clock();
        TIMES(2) pthread_barrier_wait(&turn);
        printf("ns_per_round %ld\n", (clock() - before) * (1000000000L / CLOCKS_PER_SEC) / calls / busy);
    } while (!fflush(stdout) && getchar() != EOF);
    exit(0);
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* Time for which the scheduler kept it waiting is no pause, so it is taken off. */
static long waited(void) {
    long running, waiting = 0;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (file && fscanf(file, "%ld %ld", &running, &waiting) && fclose(file)) abort();
    return waiting;
}

static void watch_pauses(void) {
    char line[8];
    for (long longest = 0, last = now() - waited();;) {
        if (!longest) printf("ready\n"), fflush(stdout);
        long before = waited(), time = now();
        if (waited() != before) continue;
        if (time - before - last > longest) longest = time - before - last;
        last = time - before;
        if (poll(&(struct pollfd){0, POLLIN}, 1, 0) && fgets(line, sizeof line, stdin))
            printf("%ld\n", longest), fflush(stdout), longest = 1;
    }
}

int main(int argc, char **argv) {
    int busy = atoi(argv[2]);
    pthread_t threads[busy + 1];
    TIMES(atoi(argv[1])) pthread_create(threads, 0, sleeper, 0);
    if (!(calls = atoi(argv[3]))) watch_pauses();
    if (argc > 4) take_turns(busy);
    long start = now();
    TIMES(busy) pthread_create(&threads[i_], 0, caller, 0);
    TIMES(busy) pthread_join(threads[i_], 0);
    printf("ns_per_round %ld\n", (now() - start) / calls / busy);
}
