/* Calls a library at each line. A line that is not empty unloads it, and names what is to take its addresses: "traps",
 * "copy" for its code as it then was, or another library. Each answer says whether those bytes are still the same. */
#include "marks.h"
#ifdef LIBRARY
KEEP long in_library(long n) { return syscall(SYS_getppid) > 0 ? n * LIBRARY : 0; }
#else
#include <dlfcn.h>
#include <sys/mman.h>

enum { SIZE = 4096 };
static long (*function)(long);
static char *page, expected[SIZE];

KEEP void target(void) { INSIDE(2); }

static void *load(const char *name) {
    void *library = dlopen(name, RTLD_NOW);
    function = dlsym(library, "in_library");
    return library;
}

static void replace(void *library, const char *how) {
    page = (char *)((long)function & -(long)getpagesize());
    memcpy(expected, page, SIZE);
    if (!strcmp(how, "traps")) memset(expected, 0xcc, SIZE);
    dlclose(library), function = 0;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
    if (strchr(how, '/')) load(how), memcpy(expected, page, SIZE);
    else memcpy(mmap(page, SIZE, PROT_READ | PROT_WRITE, flags, -1, 0), expected, SIZE);
    if (function && (unsigned long)((char *)function - page) >= SIZE) abort();
}

int main(void) {
    void *library = load("./first.so");
    setlinebuf(stdout), puts("ready");
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        *strchr(line, '\n') = 0;
        if (*line) replace(library, line);
        target();
        printf("%ld %s\n", function ? function(1) : 0, page && memcmp(page, expected, SIZE) ? "changed" : "intact");
    }
}
#endif
