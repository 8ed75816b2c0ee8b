/* Makes a child that no tracer may follow, by the way that its argument names. Parent and child make calls. */
#include "marks.h"
#include <linux/sched.h>
#include <sched.h>

enum { FLAGS = CLONE_UNTRACED | SIGCHLD };

KEEP void target(void) { INSIDE(1); }

static int be_child(void *unused) { target(), _exit(0); }

KEEP static long clone_in_assembly(void) {
#ifdef __x86_64__
    long result = SYS_clone;
    __asm__ volatile("syscall" : "+a"(result) : "D"((long)FLAGS), "S"(0L) : "rcx", "r11", "memory");
#else
    register long result __asm__("x0") = FLAGS, stack __asm__("x1") = 0, number __asm__("x8") = SYS_clone;
    __asm__ volatile("svc 0" : "+r"(result) : "r"(stack), "r"(number) : "memory");
#endif
    return result;
}

static long start_child(const char *way) {
    static char stack[1 << 16] __attribute__((aligned(16)));
    struct clone_args details = {.flags = CLONE_UNTRACED, .exit_signal = SIGCHLD};
    if (!strcmp(way, "syscall")) return syscall(SYS_clone, FLAGS, 0, 0, 0, 0);
    if (!strcmp(way, "clone3")) return syscall(SYS_clone3, &details, sizeof details);
    if (!strcmp(way, "clone")) return clone(be_child, stack + sizeof stack, FLAGS, 0);
    return clone_in_assembly();
}

int main(int argc, char **argv) {
    int status = 0;
    target();
    long child = start_child(argv[1]);
    if (!child) be_child(0);
    if (child < 0) return puts("refused"), 0;
    waitpid(child, &status, 0);
    target();
    printf("the child's status is %d\n", status);
}
