/* Code outside a function jumps into its middle, as a cold part does: to a syscall instruction, to just after one,
 * and to just after a call. Each function is called with 0 and with 1, which takes that way. */
#include "marks.h"

KEEP void callee(void) { INSIDE(1); }
long to_syscall(long), past_syscall(long), past_call(long), past_start(long);

#define FUNCTION(name, code) ".type " name ", @function\n" name ": " code "\n.size " name ", . - " name "\n"
#define SPLIT(name, hot, cold) \
    ".text; .p2align 4\n" FUNCTION(name, hot) ".section .text.unlikely\n" FUNCTION(name ".cold", cold) ".text\n"

/* 110 is getppid, and 39 is getpid. */
__asm__(SPLIT("to_syscall", "test %edi, %edi; jnz to_syscall.cold; mov $110, %eax; 1: syscall; mov $7, %eax; ret",
              "mov $39, %eax; jmp 1b")
        SPLIT("past_syscall", "test %edi, %edi; jnz past_syscall.cold; mov $110, %eax; syscall; xor %eax, %eax;"
                              "1: add $7, %eax; ret",
              "mov $-2, %rax; jmp 1b")
        SPLIT("past_call", "push %rbx; test %edi, %edi; jnz past_call.cold; call callee; xor %eax, %eax;"
                           "1: pop %rbx; add $7, %eax; ret",
              "mov $4, %eax; jmp 1b")
        SPLIT("past_start", "xor %eax, %eax; 1: inc %eax; dec %edi; jz past_start.cold; ret", "jmp 1b"));

KEEP long target(int way) { return to_syscall(way) + past_syscall(way) + past_call(way) + past_start(way); }

int main(void) { TIMES(12) printf("%ld\n", target(i_ % 3 == 0)); }
