/* Makes three calls from execute-only code, or while it single-steps itself. x86-64 only. */
#include "marks.h"
#include <sys/mman.h>
#include <x86intrin.h>

enum { TRAP_FLAG = 0x100 };
extern char etext[];

KEEP void target(void) {
    INSIDE(1);
    NO_TAIL_CALL();
}

static void on_step(int number) {}

int main(int argc, char **argv) {
    int steps = !strcmp(argv[1], "single-step");
    long page = (long)(etext - 1) & -getpagesize();
    signal(SIGTRAP, on_step);
    target();
    if (steps)
        __writeeflags(__readeflags() | TRAP_FLAG);
    else
        mprotect((void *)page, getpagesize(), PROT_EXEC);
    target();
    target();
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    puts("done");
}
