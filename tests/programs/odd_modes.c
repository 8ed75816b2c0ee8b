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

static volatile sig_atomic_t has_stepped;
static void on_step(int number) { has_stepped = 1; }

int main(int argc, char **argv) {
    int steps = !strcmp(argv[1], "single-step");
    long page = (long)(etext - 1) & -getpagesize();
    signal(SIGTRAP, on_step);
    target();
    if (steps)
        __writeeflags(__readeflags() | TRAP_FLAG);
    else if (mprotect((void *)page, getpagesize(), PROT_EXEC))
        return puts("refused"), 0;
    target();
    target();
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    puts(has_stepped ? "stepped" : "done");
}
