/* Two threads jump out of a call to each of 256 places. The second is ever later, so that it meets each step of the tracer's. */
#include "marks.h"
#include <setjmp.h>

enum { THREADS = 2 };
static pthread_barrier_t barrier;
static __thread jmp_buf buffer;
static volatile int landed;

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

KEEP void target(long delay) {
    INSIDE(1);
    pthread_barrier_wait(&barrier);
    for (long end = microseconds() + delay; microseconds() < end;) {}
    _longjmp(buffer, 1);
}

/* The store is long enough to take a jump, so the probe stands at the very place. */
#define ONCE { int has_jumped = _setjmp(buffer); landed = 1; if (!has_jumped) target((long)turn * ++place * 2); OUTSIDE(1); }
#define FOUR(code) code code code code

static void *work(void *turn) {
    volatile long place = 0;
    FOUR(FOUR(FOUR(FOUR(ONCE))))
    return 0;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, 0, THREADS);
    TIMES(THREADS) pthread_create(&threads[i_], 0, work, (void *)(long)i_);
    TIMES(THREADS) pthread_join(threads[i_], 0);
}
