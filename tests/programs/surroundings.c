/* Prints everything that a command inherits. */
#include "marks.h"
#include <fcntl.h>
#include <sys/resource.h>

extern char **environ;
KEEP void target(void) { INSIDE(1); }

int main(int argc, char **argv) {
    char line[256];
    struct rlimit files;
    TIMES(argc) printf("argument %s\n", argv[i_]);
    for (char **entry = environ; *entry; entry++) puts(*entry);
    TIMES(64) if (fcntl(i_, F_GETFD) >= 0) printf("descriptor %d terminal %d\n", i_, isatty(i_));
    getrlimit(RLIMIT_NOFILE, &files);
    printf("files %ld foreground %d\n", (long)files.rlim_cur, tcgetpgrp(0) == getpgrp());
    target();
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "SigBlk", 6) || !strncmp(line, "SigIgn", 6) || !strncmp(line, "Cpus_allowed:", 13))
            fputs(line, stdout);
    if (!isatty(0) && fgets(line, sizeof line, stdin)) printf("input %s", line);
}
