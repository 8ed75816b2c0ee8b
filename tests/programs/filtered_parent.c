/* Installs a seccomp filter that kills for memfd_create and tgkill. Then it, and a child, call from new places. */
#include "marks.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#define FORBID(number) \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)

KEEP void target(int count) { INSIDE(count); }

int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        FORBID(SYS_memfd_create),
        FORBID(SYS_tgkill),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    target(1);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){sizeof rules / sizeof *rules, rules})) return 2;
    if (argc > 1) {
        puts("ready");
        fflush(stdout);
        getchar();
    }
    target(2);
    int status = 1;
    if (!fork()) {
        target(3);
        _exit(0);
    }
    wait(&status);
    return status != 0;
}
