/* Handles SIGTRAP, and is killed by any syscall that it does not make itself, such as restart_syscall.
 * It waits for a line in poll or, given an argument, in short sleeps. Then it makes a call, and raises SIGTRAP. */
#include "marks.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sys/prctl.h>

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)

KEEP void target(void) { INSIDE(2); }

static void say(const char *line) {
    if (write(1, line, strlen(line)) < 0) _exit(1);
}

static void on_trap(int number) { say("trapped\n"); }

int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
#ifdef SYS_poll
        ALLOW(poll),
#else
        ALLOW(ppoll),
#endif
        ALLOW(read), ALLOW(write), ALLOW(clock_nanosleep), ALLOW(getppid), ALLOW(kill), ALLOW(rt_sigreturn),
        ALLOW(exit_group),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    pid_t self = getpid();
    signal(SIGTRAP, on_trap);
    fcntl(0, F_SETFL, O_NONBLOCK);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules})) return 1;
    say("ready\n");
    for (char key;;) {
        if ((argc > 1 ? usleep(20000) : poll(&(struct pollfd){0, POLLIN}, 1, 3600 * 1000)) < 0) say("interrupted\n");
        if (read(0, &key, 1) == 1) target(), kill(self, SIGTRAP);
    }
}
