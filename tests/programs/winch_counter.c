/* At each line it loads a library and makes a call, either of which needs the tracer, and counts its SIGWINCHs. */
#include "marks.h"
#include <dlfcn.h>

static volatile sig_atomic_t winches;

static void count(int number) { winches++; }
KEEP void target(void) { INSIDE(2); }

int main(void) {
    signal(SIGWINCH, count);
    setlinebuf(stdout), puts("ready");
    while (getchar() != EOF) target(), dlclose(dlopen("libm.so.6", RTLD_NOW)), printf("%d winches\n", winches);
}
