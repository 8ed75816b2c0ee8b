/* In each of five calls, twenty signal handlers run within one another. */
#include "marks.h"

static int depth;
static void on_signal(int number) { if (++depth < 20) raise(SIGUSR1); }

KEEP void target(void) { depth = 0, raise(SIGUSR1); NO_TAIL_CALL(); }

int main(void) {
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_NODEFER}, NULL);
    TIMES(5) target();
}
