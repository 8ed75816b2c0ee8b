/* Makes syscalls far down the stack, leaving the old frames above it untouched. */
#pragma once
#include "marks.h"

KEEP static void deep_and_sparse(void) {
    char untouched[32768];
    __asm__ volatile("" : : "r"(untouched));
    OUTSIDE(2);
    NO_TAIL_CALL();
}
