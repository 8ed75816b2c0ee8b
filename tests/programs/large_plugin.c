/* Loads a library with more syscall instructions than can be planned while a thread waits, and uses it at once.
 * For each line that it then reads, it makes one more call. */
#include "marks.h"
#include <dlfcn.h>

#ifdef PLUGIN
#ifdef __x86_64__
#define GETPPID "mov $110, %eax; syscall; mov $0, %eax; ret"
#else
#define GETPPID "mov x8, 173; svc 0; mov x0, 0; ret"
#endif
__asm__(".text; .globl last; .type last, %function; .rept 4000; .cfi_startproc; " GETPPID "; .cfi_endproc; .endr;"
        "last: .cfi_startproc; " GETPPID "; .cfi_endproc; .size last, . - last");
#else
static void (*last)(void);
KEEP void target(void) { last(), last(); NO_TAIL_CALL(); }

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (puts("ready"); getchar() != EOF; puts("done")) {
        last = last ?: dlsym(dlopen("./plugin.so", RTLD_NOW), "last");
        target();
    }
}
#endif
