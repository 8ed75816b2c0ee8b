/* Before it is traced, it overwrites the start of a function with a jump to another, as live patching does. */
#include "marks.h"
#include <sys/mman.h>

KEEP void target(void) { INSIDE(1); NO_TAIL_CALL(); }
KEEP void replacement(void) { INSIDE(3); NO_TAIL_CALL(); }

int main(void) {
    char *code = (char *)target, *page = (char *)((long)code & -4096);
    int distance = (char *)replacement - code - 5;
    mprotect(page, 8192, PROT_READ | PROT_WRITE | PROT_EXEC);
    *code = 0xe9, memcpy(code + 1, &distance, 4);
    mprotect(page, 8192, PROT_READ | PROT_EXEC);
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (puts("ready"); getchar() != EOF; puts("done")) target();
}
