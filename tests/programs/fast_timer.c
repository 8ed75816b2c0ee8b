/* Between two calls, signals come with no pause. The argument names what sends them.
 * A timer is stopped once the process has no tracer; the chain of raises ends by itself. */
#include "marks.h"
#include <fcntl.h>
#include <sys/time.h>
#include <time.h>

static timer_t timer;
static volatile int is_over;
KEEP void target(void) { INSIDE(1); }

static int is_traced(void) {
    char status[1024] = "";
    int file = open("/proc/self/status", O_RDONLY);
    if (read(file, status, sizeof status - 1) < 0) abort();
    close(file);
    return !strstr(status, "TracerPid:\t0");
}

static void on_timer(int number) {
    static int signals;
    if (++signals % 256 || is_traced()) return;
    number == SIGALRM ? setitimer(ITIMER_REAL, &(struct itimerval){0}, 0) : timer_delete(timer);
    is_over = 1;
}

static void raise_again(int number) {
    static int signals;
    if (++signals < 21000) raise(number);
    else is_over = 1;
}

int main(int argc, char **argv) {
    target();
    signal(SIGALRM, on_timer), signal(SIGUSR1, on_timer), signal(SIGUSR2, raise_again);
    if (!strcmp(argv[1], "setitimer")) setitimer(ITIMER_REAL, &(struct itimerval){{0, 1}, {0, 1}}, 0);
    if (!strcmp(argv[1], "timer_create")) {
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1}, &timer);
        timer_settime(timer, 0, &(struct itimerspec){{0, 1000}, {0, 1000}}, 0);
    }
    if (!strcmp(argv[1], "raise")) raise(SIGUSR2);
    while (!is_over) {}
    target();
    puts("done");
}
