/* deep CALLS: for each byte of its input, prints the nanoseconds of a syscall that is 20 frames under main.
 * Four paths take turns, so it is not enough to remember the last stack. bpftrace needs the frame pointers. */
#pragma GCC optimize("no-omit-frame-pointer")
#include "marks.h"

#define LEVEL(name, next) KEEP void name(void) { next(); NO_TAIL_CALL(); }
#define SIX_LEVELS(name, next) \
    LEVEL(name##6, next) LEVEL(name##5, name##6) LEVEL(name##4, name##5) \
    LEVEL(name##3, name##4) LEVEL(name##2, name##3) LEVEL(name, name##2)

SIX_LEVELS(inner, getppid)
SIX_LEVELS(middle, inner)
SIX_LEVELS(north, middle)
SIX_LEVELS(east, middle)
SIX_LEVELS(south, middle)
SIX_LEVELS(west, middle)

KEEP void target(int round) {
    static void (*const paths[])(void) = {north, east, south, west};
    paths[round % 4]();
    NO_TAIL_CALL();
}

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

int main(int argc, char **argv) {
    int calls = atoi(argv[1]);
    do {
        long start = now();
        TIMES(calls) target(i_);
        printf("ns_per_round %ld\n", (now() - start) / calls);
    } while (!fflush(stdout) && getchar() != EOF);
}
