/* Moves a page of its code to anonymous memory, as programs do to have it on huge pages. */
#include "marks.h"
#include <sys/mman.h>

enum { PAGE = 65536 };
KEEP __attribute__((aligned(PAGE))) void target(void) { INSIDE(1); }
KEEP __attribute__((aligned(PAGE))) void end_of_page(void) {}

int main(void) {
    void *copy = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, target, PAGE);
    __builtin___clear_cache(copy, copy + PAGE);
    mprotect(copy, PAGE, PROT_READ | PROT_EXEC);
    if (mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, target) == MAP_FAILED) abort();
    printf("ready\n"), fflush(stdout);
    getchar();
    TIMES(7) target();
}
