/* No thread ever sleeps, so an attach must catch one with a trap at target. Once that is there, one thread begins a
 * slow fork, and the other runs into the trap. Prints how the child's own call of target went. */
#include "marks.h"
#include <poll.h>
#include <sys/mman.h>

enum { BALLAST = 256 << 20 };
static volatile int is_forking;

KEEP void target(void) { INSIDE(1); }

static void *call_during_fork(void *unused) {
    while (!is_forking) {}
    for (;;) target();
    return unused;
}

int main(void) {
    char *ballast = mmap(0, BALLAST, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(ballast, BALLAST, MADV_NOHUGEPAGE), memset(ballast, 1, BALLAST);
    pthread_create(&(pthread_t){0}, 0, call_during_fork, 0);
    volatile int *code = (volatile int *)target;
    int original = *code, status;
    setlinebuf(stdout), puts("ready");
    while (*code == original && !poll(&(struct pollfd){0, POLLIN}, 1, 0)) {}
    is_forking = 1;
    if (!fork()) target(), _exit(0);
    wait(&status), getchar();
    puts(status ? strsignal(WTERMSIG(status)) : "done");
    while (getchar() != EOF) {}
}
