/* Slow syscalls from more places than the agent has room for rules. The second round of them must not be stopped. */
#include "marks.h"
#include <sys/resource.h>

#define FOUR(code) code code code code
enum { PLACES = 5 * 1024 };

KEEP void target(void) { FOUR(FOUR(FOUR(FOUR(FOUR(usleep(200);))))) FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(usleep(200);)))))) NO_TAIL_CALL(); }

static long switches(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

int main(void) {
    target();
    long before = switches();
    target();
    puts(switches() - before < PLACES + 100 ? "it ran freely" : "it was stopped");
}
