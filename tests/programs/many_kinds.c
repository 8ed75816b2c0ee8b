/* One call with 200 different syscall numbers. */
#include "marks.h"

KEEP void target(void) { TIMES(200) syscall(5000 + i_); }
int main(void) { target(); }
