/* A second process runs in this one's memory. For each line, it makes a call of one syscall, and this one of two. */
#include "marks.h"
#include <sched.h>

static int requests[2], replies[2];

KEEP void target(int k) { INSIDE(k); }

static int be_sharer(void *unused) {
    close(requests[1]);
    for (char key; read(requests[0], &key, 1) == 1 && (target(1), write(replies[1], &key, 1) == 1);) continue;
    return 0;
}

int main(void) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    if (pipe(requests) || pipe(replies)) return 1;
    pid_t sharer = clone(be_sharer, stack + sizeof stack, CLONE_VM | SIGCHLD, 0);
    close(replies[1]);
    puts("ready"), fflush(stdout);
    for (char key; read(0, &key, 1) == 1; fflush(stdout)) {
        if (write(requests[1], &key, 1) != 1 || read(replies[0], &key, 1) != 1) return puts("the sharer has died"), 1;
        target(2);
        printf("%d\n", sharer);
    }
}
