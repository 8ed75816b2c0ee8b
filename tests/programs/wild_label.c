/* Passes pointers that cannot be read, with every signal blocked and a handler for SIGSEGV that must stay. */
#include "marks.h"
#include <sys/mman.h>

static void on_fault(int number) { _exit(9); }

KEEP void target(const char *text) { INSIDE(1); }

int main(void) {
    long page = sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + page, page, PROT_NONE);
    strcpy(pages + page - 5, "edge");
    signal(SIGSEGV, on_fault);
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    target(pages + page - 5);
    target(pages + page);
    target((char *)0xdead00000000);
    sigprocmask(SIG_BLOCK, NULL, &all);
    printf("%d %d\n", signal(SIGSEGV, SIG_DFL) == on_fault, sigismember(&all, SIGSEGV));
}
