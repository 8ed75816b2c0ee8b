/* The program handles, ignores or blocks SIGTRAP, by the letters of its argument, and prints what it finds.
 * h: handle; i: ignore; b: block it; a: block everything; p: have one pending; w: wait for a line first. */
#include "marks.h"

static volatile int handled;
KEEP void target(void) { INSIDE(1); }
static void on_trap(int signal) { handled++; target(); }

static void *worker(void *letters) {
    sigset_t mask, pending;
    struct sigaction action;
    /* Not in main: without clone3, starting a thread hits a probe with SIGTRAP blocked, and the process is let go. */
    if (strchr(letters, 'h')) signal(SIGTRAP, on_trap);
    if (strchr(letters, 'w')) puts("ready"), fflush(stdout), getchar();
    TIMES(5) {
        target();
        pthread_sigmask(SIG_BLOCK, 0, &mask);
        sigpending(&pending);
        sigaction(SIGTRAP, 0, &action);
        printf("blocked %d pending %d ignored %d handled %d\n", sigismember(&mask, SIGTRAP),
               sigismember(&pending, SIGTRAP), action.sa_handler == SIG_IGN, action.sa_handler == on_trap);
        if (strchr(letters, 'p')) raise(SIGTRAP);
    }
    sigemptyset(&mask);
    pthread_sigmask(SIG_SETMASK, &mask, 0);
    if (strpbrk(letters, "hi")) raise(SIGTRAP), raise(SIGTRAP);
    printf("%d\n", handled);
    return 0;
}

int main(int argc, char **argv) {
    sigset_t mask;
    pthread_t thread;
    if (strchr(argv[1], 'i')) signal(SIGTRAP, SIG_IGN);
    strchr(argv[1], 'a') ? sigfillset(&mask) : sigemptyset(&mask);
    if (strchr(argv[1], 'b')) sigaddset(&mask, SIGTRAP);
    sigprocmask(SIG_BLOCK, &mask, 0);
    pthread_create(&thread, 0, worker, argv[1]);
    pthread_join(thread, 0);
}
