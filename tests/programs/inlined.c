/* One call is real, and two are inlined. */
#include "marks.h"

static inline __attribute__((always_inline)) void target(void) { INSIDE(1); }
void (*volatile pointer)(void) = target;

int main(void) {
    target();
    OUTSIDE(1);
    target();
    pointer();
}
