/* Long calls of three syscalls alternate with short ones of one. Each recurses twice. */
#include "marks.h"

KEEP void target(int is_long, int depth) {
    for (volatile int n = 0; n < 3000 * is_long; n++) {}
    if (depth) target(is_long, depth - 1);
    INSIDE(is_long || !depth);
    NO_TAIL_CALL();
}

int main(void) {
    puts("ready"), fflush(stdout);
    for (;;) TIMES(2) target(i_ % 2, 2);
}
