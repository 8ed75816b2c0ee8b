/* Stands in for libc's syscall(), in code that no symbol or unwind data covers, so that it gets no probe. x86-64 only. */
__asm__(".text\n"
        ".type sizeless, @function\nsizeless: ret\n"
        "nameless: mov %rdi, %rax\n  mov %rsi, %rdi\n  mov %rdx, %rsi\n  mov %rcx, %rdx\n  syscall\n  ret\n");

#include <errno.h>

long nameless(long, long, long, long);
static long (*volatile hidden)(long, long, long, long) = nameless;

long syscall(long number, long first, long second, long third) {
    long result = hidden(number, first, second, third);
    return result < 0 ? errno = -result, -1 : result;
}
