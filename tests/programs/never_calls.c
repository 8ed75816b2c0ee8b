/* After a line of input, runs its own code for ever. */
#include "marks.h"

static volatile int turns;

KEEP void spin(void) { for (;;) turns++; }

int main(void) {
    puts("ready");
    fflush(stdout);
    if (getchar() != EOF) spin();
}
