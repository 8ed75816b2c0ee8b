/* Obeys one letter a line, each with a call: c does no more, t makes it in a short-lived thread,
 * and x in a new thread that takes over once the present one has exited. */
#include "marks.h"

static pthread_t serving;

KEEP void target(void) { INSIDE(1); }

static void *call_once(void *unused) { return target(), unused; }
static void *take_over(void *unused);

static void serve(const char *greeting) {
    serving = pthread_self();
    puts(greeting), fflush(stdout);
    for (char letter; scanf(" %c", &letter) == 1; puts("done"), fflush(stdout)) {
        pthread_t thread;
        if (letter == 'c') target();
        if (letter == 't') pthread_create(&thread, 0, call_once, 0), pthread_join(thread, 0);
        if (letter == 'x') pthread_create(&thread, 0, take_over, 0), pthread_exit(0);
    }
    exit(0);
}

static void *take_over(void *unused) {
    pthread_join(serving, 0);
    target();
    return serve("done"), unused;
}

int main(void) { serve("ready"); }
