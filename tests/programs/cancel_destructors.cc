// Threads end inside a call that has a destructor to run. The cleanup that they pushed outside it is outside it.
// The argument says how they end.
#include "marks.h"
#include <setjmp.h>

extern "C" void with_cleanup(void (*work)(void));
static const char *how;

// Jumps of its own come between the start of the unwinding and its end.
struct Guard {
    KEEP ~Guard() {
        static thread_local jmp_buf buffer;
        if (!setjmp(buffer)) longjmp(buffer, 1);
        try { throw 1; } catch (int) { INSIDE(1); }
    }
};

extern "C" KEEP void target(void) {
    Guard guard;
    INSIDE(2);
    if (!strcmp(how, "exit")) pthread_exit(0);
    if (!strcmp(how, "handler")) raise(SIGUSR1);
    pthread_cancel(pthread_self());
    pthread_testcancel();
}

static void *worker(void *) { with_cleanup(target); return 0; }

int main(int argc, char **argv) {
    how = argv[1];
    signal(SIGUSR1, [](int) { pthread_exit(0); });
    TIMES(5) {
        pthread_t thread;
        pthread_create(&thread, 0, worker, 0);
        pthread_join(thread, 0);
    }
}
