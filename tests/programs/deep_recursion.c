/* Two functions call each other as deep as the argument says, with a syscall at each level. */
#include "marks.h"

void odd(int depth);
KEEP void bottom(void) { INSIDE(1); NO_TAIL_CALL(); }
KEEP void even(int depth) { INSIDE(1); depth ? odd(depth - 1) : bottom(); NO_TAIL_CALL(); }
KEEP void odd(int depth) { INSIDE(1); even(depth - 1); NO_TAIL_CALL(); }
KEEP void target(int depth) { even(depth); NO_TAIL_CALL(); }

int main(int argc, char **argv) { target(atoi(argv[1])); }
