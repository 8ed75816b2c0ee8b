/* A thread gets its name from the one that has started it, makes a call, and ends long before the process. */
#include "marks.h"

static pthread_barrier_t named;

KEEP void target(void) { INSIDE(3); }

static void *work(void *unused) {
    pthread_barrier_wait(&named);
    target();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&named, NULL, 2);
    pthread_create(&thread, NULL, work, NULL);
    pthread_setname_np(thread, "worker");
    pthread_barrier_wait(&named);
    pthread_join(thread, NULL);
}
