/* Does what each line names, makes a call, and answers whether it had all the memory that it asked for. */
#include "marks.h"
#include <sys/mman.h>
#include <sys/resource.h>

enum { MEGABYTE = 1 << 20 };

KEEP void target(void) { INSIDE(2); }

/* In steps, each of which the kernel's guess at overcommitment allows. The break passes the reach of a jump. */
static int grow_heap(void) {
    TIMES(48) if (sbrk(64 * MEGABYTE) == (void *)-1) return 0;
    return 1;
}

/* It leaves to spare little more than the program already has. */
static int use_limit(int kind, long megabytes, long spare) {
    if (setrlimit(kind, &(struct rlimit){megabytes * MEGABYTE, megabytes * MEGABYTE})) abort();
    target();
    long size = (megabytes - spare) * MEGABYTE;
    return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
}

static int has_enough(const char *what) {
    if (!strcmp(what, "heap\n")) return grow_heap();
    if (!strcmp(what, "lock\n")) return !mlockall(MCL_CURRENT | MCL_FUTURE);
    if (!strcmp(what, "address space\n")) return use_limit(RLIMIT_AS, 32, 4);
    if (!strcmp(what, "data\n")) return use_limit(RLIMIT_DATA, 8, 1);
    return 1;
}

int main(void) {
    setlinebuf(stdout), puts("ready");
    for (char line[32]; fgets(line, sizeof line, stdin);) {
        int is_content = has_enough(line);
        target();
        puts(is_content ? "enough" : "short");
    }
}
