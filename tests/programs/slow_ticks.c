/* Most of the work follows a timer's signal, whose handler is short. Each signal finds the thread in the same place. */
#include "marks.h"
#include <sys/time.h>

static void on_timer(int number) {}

/* The count of rounds stays out of the caller's registers. */
KEEP static int work(void) {
    static int rounds;
    int is_last = ++rounds == 30;
    INSIDE(300);
    return is_last;
}

KEEP void target(void) {
    do pause();
    while (!work());
}

int main(void) {
    signal(SIGALRM, on_timer);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100000}, {0, 100000}}, 0);
    target();
    puts("done");
}
