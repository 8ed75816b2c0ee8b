/* One piece of generated code is called twice, and the perf map gives it a new name in between. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __x86_64__
static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#else
static const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#endif

static char *page;

__attribute__((noinline)) int target(void) { return ((int (*)(pid_t (*)(void)))page)(getppid) < 0; }

int main(int argc, char **argv) {
    char path[64];
    page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    __builtin___clear_cache(page, page + sizeof code);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    for (int n = 1; n < argc; n++) {
        fprintf(map, "%lx %zx %s\n", (long)page, sizeof code, argv[n]);
        fflush(map);
        if (target()) return 1;
    }
    return unlink(path);
}
