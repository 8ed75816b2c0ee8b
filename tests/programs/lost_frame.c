/* `opaque` moves sp by an amount that only the running code knows, so without unwind data its caller is lost. */
#include "marks.h"

KEEP void leaf(void) { INSIDE(7); NO_TAIL_CALL(); }

void opaque(long amount);
__asm__(".text\n.globl opaque\n.type opaque, %function\nopaque:\n"
#ifdef __x86_64__
        "push %rbx\nmov %rdi, %rbx\nsub %rbx, %rsp\ncall leaf\nadd %rbx, %rsp\npop %rbx\nret\n"
#else
        "stp x19, x30, [sp, -16]!\nmov x19, x0\nsub sp, sp, x19\nbl leaf\nadd sp, sp, x19\nldp x19, x30, [sp], 16\nret\n"
#endif
        ".size opaque, . - opaque");

KEEP void target(int others) { opaque(64); INSIDE(others); NO_TAIL_CALL(); }

int main(int argc, char **argv) { target(atoi(argv[1])); }
