/* fork N, exec N: that many children live at once, and each makes a call once all are there.
 * serve: for each line, 20 children exec one after another, and then it does so itself. Each makes a call. */
#include "marks.h"

enum { GATE = 9 };

KEEP void target(void) { INSIDE(1); }

static void be_child(void) {
    char key;
    if (read(GATE, &key, 1) > 0) _exit(1);
    target(), _exit(0);
}

static int crowd(char *program, int count, int execs) {
    int gate[2], status, failures = 0;
    if (pipe(gate) || dup2(gate[0], GATE) < 0) return 1;
    TIMES(count) if (!fork()) {
        close(gate[1]);
        if (execs) execl(program, program, "child", NULL);
        be_child();
    }
    close(gate[1]);
    while (wait(&status) > 0) failures += status != 0;
    close(gate[0]);
    return failures;
}

int main(int argc, char **argv) {
    char key;
    if (!strcmp(argv[1], "child")) be_child();
    if (argc > 2) return printf("%d failed\n", crowd(argv[0], atoi(argv[2]), !strcmp(argv[1], "exec"))) < 0;
    target();
    puts("ready"), fflush(stdout);
    if (read(0, &key, 1) != 1) return 0;
    TIMES(20) if (crowd(argv[0], 1, 1)) return 1;
    return execv(argv[0], argv);
}
