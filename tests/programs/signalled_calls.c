/* As many calls as the first argument says. Every call whose number the second divides runs a signal handler. */
#include "marks.h"

static pid_t self;

static void handle(int number) { INSIDE(1); }

KEEP void target(int is_signalled) {
    INSIDE(1);
    if (is_signalled) syscall(SYS_kill, self, SIGUSR1);
}

int main(int argc, char **argv) {
    self = getpid();
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, 0);
    for (int call = 0; call < atoi(argv[1]); call++) {
        target(call % atoi(argv[2]) == 0);
        OUTSIDE(1);
    }
}
