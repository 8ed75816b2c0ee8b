/* Functions and callers of ordinary shapes, small enough to leave a compiler no slack. Each shape_ function is called. */
#include "marks.h"

#undef KEEP
#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

static volatile int seen;

KEEP void shape_empty(void) { NO_TAIL_CALL(); }
KEEP int shape_same(int n) { NO_TAIL_CALL(); return n; }
KEEP int shape_load(volatile int *from) { return *from; }
KEEP int shape_tail(int n) { return shape_same(n); }
KEEP int shape_pointer(int (*function)(int)) { return function(seen); }
KEEP int shape_recursive(int n) { return n < 2 ? n : shape_recursive(n - 1) + shape_recursive(n - 2); }
KEEP void shape_loop(volatile int *left) { while (--*left > 0) {} }
KEEP void shape_calls_in_a_row(void) { shape_empty(), shape_empty(), shape_empty(), seen++; }
KEEP int shape_branches(int n) { return shape_same(n) && shape_same(n - 1) ? shape_same(2) : shape_load(&seen); }
KEEP double shape_real(double x) { return x * seen; }
KEEP int shape_syscall(void) { return getppid() > 0; }

KEEP int shape_switch(int n) {
    switch (n) {
        case 0: shape_empty(); break;
        case 1: return shape_same(n) + 1;
        case 2: shape_calls_in_a_row(); /* Falls through. */
        case 3: shape_syscall(); break;
        case 4: return shape_tail(n);
        case 5: shape_loop(&seen); break;
        case 6: return -shape_branches(n);
    }
    return 0;
}

int main(void) {
    TIMES(8) printf("%d %d\n", shape_switch(i_), shape_branches(i_));
    printf("%d %d %f\n", shape_pointer(shape_same), shape_recursive(7), shape_real(2));
}
