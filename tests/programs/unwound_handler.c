/* Prints how many frames a handler's backtrace has. With no unwind data for it, the code that a handler returns to is
 * known only by its bytes. The first handler is a function of its own; the second jumps to a syscall's bare wrapper. */
#include "marks.h"
#include <unwind.h>

static _Unwind_Reason_Code count(struct _Unwind_Context *context, void *frames) { ++*(int *)frames; return _URC_NO_REASON; }

KEEP void handler(int number) {
    int frames = 0;
    _Unwind_Backtrace(count, &frames);
    printf("%d\n", frames);
    INSIDE(1);
}

#ifdef __x86_64__
void bare_getppid(int), restorer(void);
__asm__(".text\n"
        ".type bare_getppid, @function\n"
        "bare_getppid: mov $110, %eax; syscall; ret\n"
        ".size bare_getppid, . - bare_getppid\n"
        ".type neighbour, @function\n"
        "neighbour: ret\n"
        ".size neighbour, 1\n"
        ".type restorer, @function\n"
        "restorer: mov $15, %rax; syscall\n"
        ".size restorer, . - restorer\n");

/* As musl does it. glibc's restorer has unwind data. */
static void handle(int number, void (*function)(int)) {
    enum { HAS_RESTORER = 0x04000000 };
    long action[] = {(long)function, HAS_RESTORER, (long)restorer, 0};
    syscall(SYS_rt_sigaction, number, action, NULL, 8);
}
#else
static void bare_getppid(int number) { INSIDE(1); }
#define handle signal
#endif

KEEP void target(void) { TIMES(3) raise(SIGUSR2), raise(SIGUSR1); }

int main(void) {
    handle(SIGUSR1, handler), handle(SIGUSR2, bare_getppid);
    target();
}
