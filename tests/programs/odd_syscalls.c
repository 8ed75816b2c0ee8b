/* A number that no syscall has; one that a filter refuses; and on x86-64, getppid by its 32-bit number. */
#include "marks.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

KEEP void target(void) {
    syscall(9999);
    syscall(SYS_getgid);
#ifdef __x86_64__
    long result = 64;
    __asm__ volatile("int $0x80" : "+a"(result) : : "r8", "r9", "r10", "r11");
#else
    INSIDE(1);
#endif
}

int main(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getgid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules});
    TIMES(3) target();
}
