/* A thread's last steps, with no stack. By the argument, it unmaps that as musl does, or hands it back as Go does. */
#include "marks.h"
#include <sys/mman.h>

enum { SIZE = 1 << 20 };
void unmap_and_exit(void *stack, long size), store_and_exit(void);

/* Whoever is handed a stack may write to it at once. Here the thread does so itself, just below its sp. */
#define FUNCTION(name, code) ".type " #name ", %function\n" #name ": " code "\n.size " #name ", . - " #name "\n"
#ifdef __x86_64__
__asm__(".text\n"
        FUNCTION(unmap_and_exit, "mov $11, %eax; syscall; xor %edi, %edi; mov $60, %eax; syscall; ud2")
        FUNCTION(store_and_exit, "lea -136(%rsp), %rax; mov %rax, written(%rip); movq $7, (%rax);"
                                 "mov $0, %edi; mov $60, %eax; syscall; mov $0, %eax; ud2"));
#else
__asm__(".text\n"
        FUNCTION(unmap_and_exit, "mov x8, 215; svc 0; mov x8, 93; svc 0; udf 0")
        FUNCTION(store_and_exit, "sub x0, sp, 120; adrp x1, written; str x0, [x1, :lo12:written]; mov x1, 7;"
                                 "str x1, [x0]; mov x0, 0; mov x8, 93; svc 0; udf 0"));
#endif

long *volatile written;
static char *stack;

KEEP int target(void *how) {
    INSIDE(1);
    strcmp(how, "unmap") ? store_and_exit() : unmap_and_exit(stack, SIZE);
    return 0;
}

int main(int argc, char **argv) {
    int as_thread = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD;
    stack = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pid_t thread = clone(target, stack + SIZE, as_thread, argv[1]);
    while (syscall(SYS_tgkill, getpid(), thread, 0) == 0) sched_yield();
    printf("%ld\n", written ? *written : 0);
}
