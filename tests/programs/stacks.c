/* Syscalls under a libc callback, a signal handler, a frame of variable size, and code without CFI. */
#include "marks.h"

KEEP void leaf(void) { INSIDE(1); NO_TAIL_CALL(); }
KEEP int compare(const void *a, const void *b) { leaf(); return 0; }
KEEP void on_signal(int signal) { leaf(); NO_TAIL_CALL(); }
KEEP void sized(int size) { char room[size] __attribute__((aligned(64))); __asm__ volatile("" : : "r"(room)); leaf(); }

/* It moves sp by an amount that only the running code knows, so no rule can be inferred for it. */
void opaque(long amount);
__asm__(".text\n.type opaque, %function\nopaque:\n"
#ifdef __x86_64__
        "push %rbx\n mov %rdi, %rbx\n sub %rbx, %rsp\n call leaf\n add %rbx, %rsp\n pop %rbx\n"
#else
        "stp x19, x30, [sp, -16]!\n mov x19, x0\n sub sp, sp, x19\n bl leaf\n add sp, sp, x19\n ldp x19, x30, [sp], 16\n"
#endif
        "ret\n.size opaque, . - opaque");

KEEP void target(void) {
    int pair[2] = {0};
    qsort(pair, 2, sizeof *pair, compare);
    raise(SIGUSR1);
    sized(100);
    opaque(64);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    signal(SIGUSR1, on_signal);
    TIMES(3) target();
    if (argc > 1) INSIDE(atoi(argv[1]));
}
