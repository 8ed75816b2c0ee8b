/* A timer's handler jumps out of each call, at any point of a loop of syscalls. Each adds 1 to an eventfd, so the
 * kernel knows how many ran. That number goes to the file "truth". */
#include "marks.h"
#include <setjmp.h>
#include <sys/eventfd.h>

static sigjmp_buf out;
static timer_t timer;
static int counter;

static void jump_out(int number) { siglongjmp(out, 1); }

KEEP void target(long nanoseconds) {
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = nanoseconds}, 0);
    for (;;) eventfd_write(counter, 1);
}

int main(void) {
    eventfd_t total = 0;
    counter = eventfd(0, EFD_NONBLOCK);
    signal(SIGALRM, jump_out), timer_create(CLOCK_MONOTONIC, 0, &timer);
    for (volatile int call = 0; call < 211; call++) if (!sigsetjmp(out, 1)) target(200000 + 37 * call);
    eventfd_read(counter, &total);
    fprintf(fopen("truth", "w"), "%lu", total);
}
