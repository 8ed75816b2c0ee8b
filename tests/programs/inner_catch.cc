// An exception and a longjmp that stay inside the call do not end it.
#include "marks.h"
#include <setjmp.h>

static jmp_buf back;
KEEP void thrower() { throw 1; }
KEEP void jumper() { _longjmp(back, 1); }

KEEP void target() {
    try { thrower(); } catch (int) { INSIDE(1); }
    if (!_setjmp(back)) jumper();
    INSIDE(1);
}

int main() {
    try { thrower(); } catch (int) {}
    TIMES(5) { target(); OUTSIDE(1); }
}
