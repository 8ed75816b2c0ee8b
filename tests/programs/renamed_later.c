/* At a line, makes two calls that each run a signal handler. Between them, another thread renames this one. */
#include "marks.h"

static pthread_t first;

static void handle(int number) {}

KEEP void target(void) {
    raise(SIGUSR1);
    NO_TAIL_CALL();
}

static void *rename_first(void *unused) {
    pthread_setname_np(first, "renamed");
    return unused;
}

int main(void) {
    pthread_t other;
    first = pthread_self();
    signal(SIGUSR1, handle);
    setlinebuf(stdout);
    puts("ready");
    while (getchar() != EOF) {
        target();
        pthread_create(&other, 0, rename_first, 0);
        pthread_join(other, 0);
        target();
        puts("done");
    }
}
