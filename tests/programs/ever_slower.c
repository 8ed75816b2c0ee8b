/* In each of three threads of two processes, calls tend to get slower, so nearly all are among the slowest so far.
 * With no argument, one thread makes as many such calls as each line asks for. */
#include "marks.h"

KEEP void target(long rounds) { INSIDE(1); for (volatile long round = 0; round < rounds; round++) {} }
KEEP void other(long rounds) { target(rounds); NO_TAIL_CALL(); }

static void *work(void *calls) {
    TIMES((long)calls) other(10 * i_);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 1) {
        long calls;
        for (puts("ready"); !fflush(stdout) && scanf("%ld", &calls) == 1; puts("done")) work((void *)calls);
        return 0;
    }
    pthread_t threads[3];
    pid_t child = fork();
    TIMES(3) pthread_create(&threads[i_], 0, work, (void *)atol(argv[1]));
    TIMES(3) pthread_join(threads[i_], 0);
    if (child) waitpid(child, 0, 0);
}
