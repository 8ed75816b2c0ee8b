/* Calls a function that makes a syscall, on 40 stacks that end from 16 to 640 bytes above a guard page.
 * With an argument, it blocks every signal first. */
#include "marks.h"
#include <sys/mman.h>

long on_stack(char *top);

#define FUNCTION(name, code) ".p2align 4; .type " #name ", %function\n" #name ": " code "\n.size " #name ", . - " #name "\n"
#ifdef __x86_64__
__asm__(".text\n"
        FUNCTION(leaf, "mov $110, %eax; syscall; add $1000, %rax; ret")
        FUNCTION(on_stack, "push %rbx; mov %rsp, %rbx; mov %rdi, %rsp; call leaf; mov %rbx, %rsp; pop %rbx; ret"));
#else
__asm__(".text\n"
        FUNCTION(leaf, "mov x8, 173; svc 0; add x0, x0, 1000; ret")
        FUNCTION(on_stack, "stp x29, x30, [sp, -16]!; mov x29, sp; mov sp, x0; bl leaf; mov sp, x29;"
                           "ldp x29, x30, [sp], 16; ret"));
#endif

static void on_fault(int number) { _exit(3); }
KEEP void target(void) { INSIDE(1); }

int main(int argc, char **argv) {
    long page = getpagesize(), expected = getppid() + 1000;
    char *guard = mmap(0, 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(guard + page, page, PROT_READ | PROT_WRITE);
    sigset_t mask;
    signal(SIGSEGV, on_fault);
    if (argc > 1) sigfillset(&mask), sigprocmask(SIG_BLOCK, &mask, 0);
    for (int room = 16; room <= 640; room += 16) target(), printf("%d", on_stack(guard + page + room) == expected);
    sigprocmask(SIG_BLOCK, 0, &mask);
    printf(" handled %d, blocked %d\n", signal(SIGSEGV, SIG_DFL) == on_fault, sigismember(&mask, SIGSEGV));
}
