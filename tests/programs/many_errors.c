/* Each of three calls fails in 100 ways. A seccomp filter makes getppid fail with its first argument as the errno.
 * With an argument, each call instead makes 100 different syscalls that do not exist, the nth of them n times. */
#include "marks.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

KEEP void target(int has_kinds) {
    for (int n = 1; n <= 100; n++) TIMES(has_kinds ? n : 1) syscall(has_kinds ? 7000 + n : SYS_getppid, n);
}

int main(int argc, char **argv) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
        BPF_STMT(BPF_ALU | BPF_OR | BPF_K, SECCOMP_RET_ERRNO),
        BPF_STMT(BPF_RET | BPF_A, 0),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (argc == 1 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)) return 2;
    TIMES(3) target(argc > 1);
}
