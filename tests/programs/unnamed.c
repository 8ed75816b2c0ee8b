/* To be stripped: 5 calls of target, which reaches its syscalls from several places in one helper. */
#include "marks.h"

KEEP __attribute__((cold)) static void complain(void) { OUTSIDE(1); }

KEEP static void helper(void) {
    getppid();
    getppid();
    NO_TAIL_CALL();
}

KEEP static void target(int round) {
    helper();
    if (round == 3) complain(), complain();
    helper();
    NO_TAIL_CALL();
}

int main(void) {
    TIMES(5) { static int round; target(round++); }
    puts("done");
}
