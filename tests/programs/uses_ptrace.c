/* A debugger: its child asks to be traced, or, given an argument, is attached to. */
#include "marks.h"
#include <sys/ptrace.h>

KEEP void target(void) { INSIDE(1); }

int main(int argc, char **argv) {
    int status;
    target();
    pid_t child = fork();
    if (!child) {
        while (argc > 1) pause();
        if (ptrace(PTRACE_TRACEME, 0, 0, 0)) _exit(1);
        raise(SIGSTOP);
    }
    if (argc > 1) printf("attach %ld\n", ptrace(PTRACE_ATTACH, child, 0, 0));
    waitpid(child, &status, 0);
    printf("stopped %d\n", WIFSTOPPED(status));
    kill(child, SIGKILL);
    target();
}
