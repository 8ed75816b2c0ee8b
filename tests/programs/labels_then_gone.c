/* Two threads make 3,001 calls each, every one with a label of its own. Then the process goes at once, as it is told. */
#include "marks.h"

KEEP void target(long label) { INSIDE(1 + label % 2); }

static void *call(void *first) {
    TIMES(3001) target((long)first + 2 * i_);
    return 0;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, 0, call, (void *)1), call(0), pthread_join(thread, 0);
    if (!strcmp(argv[1], "exec")) execlp("true", "true", NULL);
    if (!strcmp(argv[1], "kill")) raise(SIGKILL);
    _exit(0);
}
