/* A timer's handler is short, but outlasts the timer's period when its syscalls stop the thread. */
#include "marks.h"
#include <sys/time.h>

static volatile int has_fired;
static void on_timer(int number) { INSIDE(3000); has_fired = 1; }

KEEP void target(void) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20000}, {0, 20000}}, 0);
    while (!has_fired) {}
    setitimer(ITIMER_REAL, &(struct itimerval){0}, 0);
}

int main(void) {
    signal(SIGALRM, on_timer);
    target();
    puts("done");
}
