/* Keeps a SIGWINCH pending over its calls, as a reader of a signalfd does, and says whether it is still there. */
#include "marks.h"
#include <fcntl.h>
#include <sys/mman.h>

KEEP void target(void) { INSIDE(2); }

int main(void) {
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGWINCH), sigprocmask(SIG_BLOCK, &set, 0);
    kill(getpid(), SIGWINCH);
    target();
    TIMES(2) mmap(0, 4096, PROT_EXEC, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), 0); /* Each is an upcall. */
    printf("%d\n", sigtimedwait(&set, 0, &(struct timespec){0}));
    raise(SIGWINCH);
    target();
    printf("%d\n", sigtimedwait(&set, 0, &(struct timespec){0}));
}
