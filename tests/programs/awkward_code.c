/* Code that a patcher must not spoil: data that looks like a syscall, a branch straight to a real one, flags and the
 * red zone in use across it, and a syscall in code that no symbol or unwind data covers. x86-64 only. */
#include "marks.h"

__asm__(".text\n"
        ".type count_down, @function\n"
        "count_down: .cfi_startproc\n"
        "  movq $40, -120(%rsp)\n  mov $3, %r8d\n  mov $110, %eax\n"
        "again: syscall\n"
        "  mov $110, %eax\n  stc\n  dec %r8d\n  jnz again\n"
        "  mov -120(%rsp), %rax\n  adc $1, %rax\n  ret\n"
        ".cfi_endproc\n.size count_down, . - count_down\n"
        "look_alike: .byte 0xb8, 102, 0, 0, 0, 0x0f, 0x05, 0x48, 0x3d, 0, 0xf0, 0xff, 0xff, 0xc3\n"
        "nameless: mov $110, %eax\n  syscall\n  ret\n"
        /* As in OpenSSL's tables, data decodes to branches that lead to "syscalls". */
        "table: .byte 0xeb, 0, 0xcd, 0x80, 0xc9, 0xeb, 0, 0x0f, 0x05, 0xc3\n"
        ".type sizeless, @function\nsizeless: ret\n  .byte 0xb8, 102, 0, 0, 0, 0x0f, 0x05, 0xc3\n");

extern const volatile unsigned char look_alike[14], table[10];
long count_down(void), nameless(void);
long (*volatile hidden)(void) = nameless;

KEEP void target(void) {
    if (count_down() != 42) abort();
    hidden();
    NO_TAIL_CALL();
}

int main(void) {
    TIMES(7) target();
    TIMES(14) printf("%02x", look_alike[i_]);
    TIMES(10) printf("%02x", table[i_]);
}
