/* Sets its SIGTRAP handler late, and takes the signal while a thread that blocks it keeps calling. */
#include "marks.h"

static volatile int handled, calls, must_stop;
static void on_trap(int number) { handled++; }
KEEP void target(void) { INSIDE(1); }

static void *caller(void *unused) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
    for (; !must_stop; calls++) target();
    return 0;
}

int main(void) {
    pthread_t thread;
    TIMES(1100) signal(SIGPIPE, SIG_IGN);
    signal(SIGTRAP, on_trap);
    pthread_create(&thread, 0, caller, 0);
    while (calls < 3) sched_yield();
    TIMES(200) raise(SIGTRAP);
    must_stop = 1;
    pthread_join(thread, 0);
    printf("%d\n", handled);
}
