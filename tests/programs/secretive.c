/* Prints its effective user. Given an argument, it first hides its memory and forks. */
#include "marks.h"
#include <sys/prctl.h>

KEEP void target(void) { INSIDE(1); }

int main(int argc, char **argv) {
    int status = 0;
    target();
    if (argc > 1 && !prctl(PR_SET_DUMPABLE, 0) && !fork()) target(), _exit(0);
    if (argc > 1) wait(&status);
    printf("user %d status %d\n", geteuid(), status);
}
