/* The main thread exits; the other makes calls before and after the life of a child. */
#include "marks.h"

static pthread_t leader;
KEEP void target(void) { INSIDE(1); }

static void *work(void *unused) {
    pthread_join(leader, 0);
    TIMES(20) {
        target();
        if (!fork()) _exit(0);
        wait(0);
        usleep(10000); /* The kernel takes a closed probe out in its own time. */
    }
    exit(0);
}

int main(void) {
    pthread_t thread;
    leader = pthread_self();
    target();
    pthread_create(&thread, 0, work, 0);
    pthread_exit(0);
}
