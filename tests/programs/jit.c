/* The function is called from code made at run time, which checks that it was never changed. */
#include "marks.h"
#include <sys/mman.h>

KEEP void target(void) { INSIDE(2); }
KEEP void spin(void) { for (volatile int n = 0; n < 20000000; n++) {} }

#ifdef __x86_64__
static const unsigned char code[] = {0x50, 0xff, 0xd7, 0x58, 0xc3};
#else
static const unsigned code[] = {0xa9bf7bfd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

int main(int argc, char **argv) {
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), path[64];
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    if (argc > 1) {
        snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
        FILE *map = fopen(path, "w");
        fprintf(map, "%lx %zx jitted caller\n", (long)page, sizeof code);
        fclose(map);
    }
    TIMES(5) ((void (*)(void (*)(void)))page)(argc > 1 ? spin : target);
    return memcmp(page, code, sizeof code) != 0;
}
