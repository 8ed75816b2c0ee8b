/* The loader writes an address into this function's code, so memory and file differ.
 * With -DLIBRARY it is only the function, and with -DHOST only its caller, which loads ./library.so. */
#include "marks.h"
#include <dlfcn.h>

#ifndef HOST
__attribute__((used)) static long total;

KEEP long target(void) {
    long *place;
#ifdef __x86_64__
    __asm__ volatile("movabs $total, %0" : "=r"(place));
#else
    __asm__ volatile("ldr %0, 1f\n b 2f\n .balign 8\n 1: .quad total\n 2:" : "=r"(place));
#endif
    return syscall(SYS_getppid, *(volatile long *)place += 3);
}
#endif

#ifndef LIBRARY
int main(void) {
#ifdef HOST
    long (*target)(void) = dlsym(dlopen("./library.so", RTLD_NOW), "target");
#endif
    TIMES(5) printf("%d\n", target() > 0);
}
#endif
