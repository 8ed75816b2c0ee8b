/* Uses CPU inside the function, outside it, in the vDSO and in the kernel, for a fixed CPU time each. */
#include "marks.h"
#include <fcntl.h>

static long milliseconds = 100;
#define BURN(work) for (clock_t end = clock() + 1000 * milliseconds; clock() < end;) TIMES(2000) work

KEEP void inner_work(void) { BURN(for (volatile int n = 0; n < 100; n++) {}); }
KEEP void outer_work(void) { BURN(for (volatile int n = 0; n < 100; n++) {}); }
/* The vDSO serves a coarse clock itself, whatever the machine's clock source. */
KEEP void clock_work(void) { BURN(clock_gettime(CLOCK_MONOTONIC_COARSE, &(struct timespec){0})); }
KEEP void kernel_work(void) { BURN(close(open("/", O_RDONLY))); }
KEEP void target(void) { inner_work(); NO_TAIL_CALL(); }

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "deleted")) unlink(argv[0]);
    if (argc > 1) return milliseconds = 5, inner_work(), 0;
    target(), outer_work(), clock_work(), kernel_work();
}
