/* Fits under a tight limit on memory only if nothing else has taken the room. */
#include "marks.h"
#include <sys/mman.h>

KEEP void target(void) { INSIDE(1); }

int main(void) {
    target();
#ifdef LOCKS
    printf("locked: %d\n", mlockall(MCL_CURRENT) == 0);
#endif
    printf("allocated: %d\n", mmap(0, 2 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}
