/* Threads are cancelled inside a call. The cleanup that they pushed outside it is outside it. */
#include "deep.h"

KEEP void target(void) { INSIDE(2); pthread_testcancel(); NO_TAIL_CALL(); }
static void clean(void *unused) { deep_and_sparse(); }

static void *worker(void *unused) {
    pthread_cancel(pthread_self());
    pthread_cleanup_push(clean, 0);
    target();
    pthread_cleanup_pop(0);
    return 0;
}

int main(void) {
    TIMES(5) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, 0, worker, 0);
        pthread_join(thread, &result);
        printf("%d\n", result == PTHREAD_CANCELED);
    }
}
