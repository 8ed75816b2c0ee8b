/* It calls two functions until it is ended: `often` makes many syscalls, and `slow` takes the time. */
#include "marks.h"

KEEP void often(void) {
    INSIDE(3);
    NO_TAIL_CALL();
}

KEEP void slow(void) {
    usleep(50000);
    NO_TAIL_CALL();
}

int main(void) {
    puts("ready"), fflush(stdout);
    for (;;) often(), often(), slow();
}
