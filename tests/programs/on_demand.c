/* For each number read, it makes one call with that many syscalls, and answers. A 0 blocks inside the call.
 * Given an argument, the work is done by a child that exists before any tracer comes. */
#include "marks.h"

KEEP void target(int k) {
    INSIDE(k ? k : 1);
    if (!k) puts("inside"), fflush(stdout), getchar(), getchar();
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    int k;
    if (argc > 1 && fork()) return wait(0) < 0;
    puts("ready"), fflush(stdout);
    const char *volatile done = "done\n";
    while (scanf("%d", &k) == 1) target(k), fwrite(done, 1, strlen(done), stdout), fflush(stdout);
}
