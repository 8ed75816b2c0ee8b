/* Says whether syscall(SYS_futex), outside any call, makes it leave the CPU. Every stop does. */
#include "marks.h"
#include <linux/futex.h>
#include <sys/resource.h>

enum { WAKES = 1000 };

KEEP void target(void) { INSIDE(1); }

int main(void) {
    struct rusage before, after;
    int word = 0;
    target();
    getrusage(RUSAGE_THREAD, &before);
    TIMES(WAKES) syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
    getrusage(RUSAGE_THREAD, &after);
    target();
    puts(after.ru_nvcsw - before.ru_nvcsw < WAKES / 10 ? "it ran freely" : "it was stopped");
}
