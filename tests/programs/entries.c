/* First instructions, and instructions at return sites, that depend on where they are. */
#include "marks.h"

KEEP long helper(void) { INSIDE(1); return 5; }
long (*pointer)(void) = helper;
long odd_call(void), odd_indirect(void), odd_branch(long), odd_site(void), odd_syscall(void);

#define FUNCTION(name) ".text\n.globl " #name "\n.type " #name ", %function\n" #name ":\n"
#define QUOTE(text) #text
#define NUMBER(name) QUOTE(name)
#ifdef __x86_64__
__asm__(FUNCTION(odd_call) "call 1f\n inc %rax\n ret\n 1: jmp helper\n"
        FUNCTION(odd_indirect) "call *2f(%rip)\n inc %rax\n ret\n .data\n 2: .quad 1b\n"
        FUNCTION(odd_branch) "test %rdi, %rdi\n jmp odd_flags\n"
        FUNCTION(odd_flags) "jne helper\n mov $9, %eax\n ret\n"
        FUNCTION(odd_site) "push pointer(%rip)\n call odd_call\n call *(%rsp)\n pop %rcx\n ret\n"
        FUNCTION(odd_syscall) "mov $" NUMBER(SYS_getppid) ", %eax\n jmp odd_trap\n"
        FUNCTION(odd_trap) "syscall\n xor %eax, %eax\n ret\n");
#else
__asm__(FUNCTION(odd_call) "b 3f\n 3: stp x29, x30, [sp, -16]!\n bl helper\n add x0, x0, 1\n ldp x29, x30, [sp], 16\n ret\n"
        FUNCTION(odd_indirect) "ldr x1, 2f\n add x0, x1, 0\n b odd_call\n .balign 8\n 2: .quad 7\n"
        FUNCTION(odd_branch) "b odd_flags\n"
        FUNCTION(odd_flags) "cbnz x0, 4f\n mov x0, 9\n ret\n 4: b helper\n"
        FUNCTION(odd_site) "stp x29, x30, [sp, -16]!\n bl odd_call\n bl helper\n ldp x29, x30, [sp], 16\n ret\n"
        FUNCTION(odd_syscall) "mov x8, " NUMBER(SYS_getppid) "\n b odd_trap\n"
        FUNCTION(odd_trap) "svc 0\n mov x0, 0\n ret\n");
#endif

int main(void) {
    long sum = 0;
    TIMES(6) {
        sum += odd_call() + odd_indirect() + odd_branch(i_ % 2) + odd_site() + odd_syscall();
        OUTSIDE(1);
    }
    printf("%ld\n", sum);
}
