/* Two return addresses that hold short instructions, and one stretch of padding that both need. x86-64 only. */
#include "marks.h"

KEEP void target(void) {
    INSIDE(2);
    NO_TAIL_CALL();
}

/* The increments keep all other padding beyond the reach of a short jump. */
__asm__(".text\n"
        ".type twice, @function\n"
        "twice: .cfi_startproc\n"
        "  push %rax\n"
        "  .rept 64\n  inc %rax\n  .endr\n"
        "  call target\n  jmp 1f\n"
        "1: call target\n  jmp 2f\n"
        "  .byte 0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0\n"
        "2: .rept 64\n  inc %rax\n  .endr\n"
        "  pop %rax\n  ret\n"
        ".cfi_endproc\n.size twice, . - twice\n");

void twice(void);

int main(void) { TIMES(5) twice(); }
