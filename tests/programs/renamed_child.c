/* Waits for a child that calls no exec, and takes a name of its own. Both go on until their input ends. */
#include "marks.h"
#include <sys/prctl.h>

int main(void) {
    char line[64];
    if (fork()) return wait(0) < 0;
    puts("ready");
    fflush(stdout);
    while (fgets(line, sizeof line, stdin)) {
        prctl(PR_SET_NAME, "renamed");
        puts("done");
        fflush(stdout);
    }
}
