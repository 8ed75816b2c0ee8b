/* Each function faults at or just after a place that takes a probe. The handler prints where, by the context and by the
 * siginfo, and mends the cause. With a second argument there is no handler. Addresses are fixed: build without PIE. */
#include "marks.h"
#include <sys/mman.h>
#include <ucontext.h>

enum { SIZE = 1 << 16 };
long guarded[SIZE / sizeof(long)] __attribute__((aligned(SIZE)));
long at_start(long *), second(long *), after_call(long *), after_syscall(long *), illegal(long *);

#define FUNCTION(name, code) ".p2align 4; .type " #name ", %function\n" #name ": " code "\n.size " #name ", . - " #name "\n"
#ifdef __x86_64__
#define PC(context) (context)->uc_mcontext.gregs[REG_RIP]
#define ILLEGAL_LENGTH 2
__asm__(".text\n"
        FUNCTION(at_start, "mov guarded(%rip), %rax; ret")
        FUNCTION(second, "push %rbx; mov (%rdi), %rax; pop %rbx; ret")
        FUNCTION(callee, "mov $1000, %eax; ret")
        FUNCTION(after_call, "call callee; add (%rdi), %rax; inc %rax; ret")
        FUNCTION(after_syscall, "mov $110, %eax; syscall; mov 800(%rdi), %rax; ret")
        FUNCTION(illegal, "ud2; mov $5, %eax; ret"));
#else
#define PC(context) (context)->uc_mcontext.pc
#define ILLEGAL_LENGTH 4
__asm__(".text\n"
        FUNCTION(at_start, "ldr x0, [x0]; ret")
        FUNCTION(second, "mov x1, x0; ldr x0, [x1]; ret")
        FUNCTION(callee, "mov x1, 1000; ret")
        FUNCTION(after_call, "stp x29, x30, [sp, -16]!; bl callee; ldr x0, [x0]; add x0, x0, x1; ldp x29, x30, [sp], 16; ret")
        FUNCTION(after_syscall, "mov x1, x0; mov x8, 173; svc 0; ldr x0, [x1, 800]; ret")
        FUNCTION(illegal, "udf 0; mov x0, 5; ret"));
#endif

static void mend(int number, siginfo_t *info, void *context) {
    printf("signal %d at %llx for %p\n", number, PC((ucontext_t *)context), info->si_addr);
    if (number == SIGILL) PC((ucontext_t *)context) += ILLEGAL_LENGTH;
    mprotect(guarded, SIZE, PROT_READ);
}

int main(int argc, char **argv) {
    long (*const functions[])(long *) = {at_start, second, after_call, after_syscall, illegal};
    const char *names[] = {"at_start", "second", "after_call", "after_syscall", "illegal"};
    struct sigaction action = {.sa_sigaction = mend, .sa_flags = SA_SIGINFO};
    int which = 0;
    while (strcmp(names[which], argv[1])) which++;
    if (argc == 2) sigaction(SIGSEGV, &action, 0), sigaction(SIGILL, &action, 0);
    guarded[0] = 11, guarded[100] = 13;
    TIMES(3) mprotect(guarded, SIZE, PROT_NONE), printf("%ld\n", functions[which](guarded));
}
