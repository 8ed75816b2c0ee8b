/* Each time its handler has run, it sets a timer to fire sooner than a tracer could have served a stop.
 * Meanwhile it makes syscalls that the agent must announce. */
#include "marks.h"
#include <sys/mman.h>
#include <sys/time.h>

static void on_alarm(int number) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 60}, NULL); }

KEEP void target(void) { INSIDE(1); NO_TAIL_CALL(); }

int main(void) {
    signal(SIGALRM, on_alarm), raise(SIGALRM);
    TIMES(20) mlockall(0);
    signal(SIGALRM, SIG_IGN);
    target();
}
