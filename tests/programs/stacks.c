/* Syscalls under a libc callback, a signal handler, a frame of variable size, and code without CFI. */
#include "marks.h"

KEEP void leaf(void) { INSIDE(1); NO_TAIL_CALL(); }
KEEP int compare(const void *a, const void *b) { leaf(); return 0; }
KEEP void on_signal(int signal) { leaf(); NO_TAIL_CALL(); }
KEEP void sized(int size) { char room[size] __attribute__((aligned(64))); __asm__ volatile("" : : "r"(room)); leaf(); }
void opaque(void);
#ifdef __x86_64__
__asm__(".text\n.type opaque, @function\nopaque: push %rax\n call leaf\n pop %rax\n ret\n.size opaque, . - opaque");
#else
__asm__(".text\n.type opaque, %function\nopaque: stp x29, x30, [sp, -16]!\n bl leaf\n ldp x29, x30, [sp], 16\n ret\n"
        ".size opaque, . - opaque");
#endif

KEEP void target(void) {
    int pair[2] = {0};
    qsort(pair, 2, sizeof *pair, compare);
    raise(SIGUSR1);
    sized(100);
    opaque();
    NO_TAIL_CALL();
}

int main(void) {
    signal(SIGUSR1, on_signal);
    TIMES(3) target();
}
