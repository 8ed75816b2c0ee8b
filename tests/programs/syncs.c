/* syncs N: makes N fsyncs. With "late" a child makes them once the parent has ended, with "daemon" that child stays,
 * and with "killed" the process ends inside a kill, which never returns. */
#include "marks.h"
#include <signal.h>

KEEP void flush_all(int count) {
    while (count--) fsync(-1);
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    const char *how = argc > 2 ? argv[2] : "";
    if (!strcmp(how, "killed")) kill(getpid(), SIGKILL);
    if (*how) {
        int ends[2];
        if (pipe(ends) || fork()) return 0;
        close(1), close(2), close(ends[1]);
        if (read(ends[0], ends, 1)) return 1;
        usleep(100000);
    }
    flush_all(atoi(argv[1]));
    if (!strcmp(how, "daemon")) pause();
}
