/* Each of 15 reads of a pipe waits for 50 ms. A signal comes early in it, or just before, and it runs again. */
#include "marks.h"
#include <sys/time.h>

static void handle(int number) { syscall(SYS_getppid, -1); }

int main(void) {
    int ends[2];
    if (pipe(ends)) abort();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_RESTART}, 0);
    TIMES(15) {
        if (!fork()) {
            usleep(60000);
            _exit(write(ends[1], "x", 1));
        }
        usleep(10000);
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20 * (i_ + 1)}}, 0);
        if (read(ends[0], &(char){0}, 1) != 1) abort();
    }
}
