/* Calls with 5,000 different arguments, as fast as it can. */
#include "marks.h"

KEEP void target(int number) { INSIDE(number % 2); }

int main(void) {
    TIMES(20000) target(i_ % 5000);
}
