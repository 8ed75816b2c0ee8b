/* Calls the function every millisecond. For each line of input, prints the longest that a round has taken, in ns. */
#include "marks.h"
#include <poll.h>

static long now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000L + t.tv_nsec;
}

KEEP void target(void) { INSIDE(1); }

int main(void) {
    long longest = 0;
    puts("ready");
    fflush(stdout);
    for (long last = now(), time;; last = time) {
        target();
        if (poll(&(struct pollfd){0, POLLIN}, 1, 1) > 0) {
            if (getchar() == EOF) return 0;
            printf("%ld\n", longest);
            fflush(stdout);
        }
        if ((time = now()) - last > longest) longest = time - last;
    }
}
