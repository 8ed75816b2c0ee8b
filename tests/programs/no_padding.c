/* Static, and its code ends at the end of a page, which leaves no padding for a displaced instruction. */
#include <sys/syscall.h>

static long call(long number, long argument) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(argument) : "rcx", "r11");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = argument;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8));
    return x0;
#endif
}

__attribute__((noipa)) void target(void) { call(SYS_getppid, 0); }

void _start(void) {
    for (int n = 0; n < 5; n++) target();
    call(SYS_exit_group, 0);
}

__asm__(".section .fini, \"ax\"\n.balign 4096\n.fill 4096");
