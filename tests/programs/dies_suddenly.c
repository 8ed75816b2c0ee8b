/* Makes 101 calls, runs itself again, makes 101 more, and dies of SIGKILL. */
#include "marks.h"

KEEP void target(void) { INSIDE(3); }

int main(int argc, char **argv) {
    TIMES(101) target();
    if (argc == 1) execl(argv[0], argv[0], "again", NULL);
    raise(SIGKILL);
}
