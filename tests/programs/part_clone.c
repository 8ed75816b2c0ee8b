/* The function enters its own .part clone, which callers that inlined its head also call. */
#include "marks.h"

KEEP static void part(void) __asm__("target.part.0");
KEEP static void part(void) { INSIDE(2); }
KEEP void target(void) { INSIDE(1); part(); NO_TAIL_CALL(); }

int main(void) {
    TIMES(5) target();
    TIMES(3) part();
}
