/* Maps a page of its own code a second time, as V8 does, and calls through the copy. */
#include "marks.h"
#include <fcntl.h>
#include <sys/mman.h>

extern char __executable_start[];

KEEP void inner(void) { INSIDE(1); NO_TAIL_CALL(); }
__attribute__((aligned(64))) KEEP void between(void (*function)(void)) { function(); NO_TAIL_CALL(); }

int main(void) {
    long offset = (char *)between - __executable_start, page = getpagesize();
    char *copy = mmap(NULL, page, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY), offset & -page);
    ((void (*)(void (*)(void)))(copy + offset % page))(inner);
    NO_TAIL_CALL();
}
