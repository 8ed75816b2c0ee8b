/* Prints how often the thread was stopped during 500 calls of 3 syscalls, and during syscalls outside. */
#include "marks.h"
#include <sys/resource.h>

KEEP void target(void) { INSIDE(3); }
KEEP void other(void) { OUTSIDE(1); }

static long stops(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

KEEP long run(void (*function)(void), int times) {
    long before = stops();
    TIMES(times) function();
    return stops() - before;
}

int main(void) {
    long inside = run(target, 500), outside = run(other, 20000);
    printf("%ld %ld\n", inside, outside);
}
