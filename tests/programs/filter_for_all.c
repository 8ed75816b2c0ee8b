/* In each of some children, threads are busy with new descriptors when a filter comes for them all. It kills for what
 * the agent uses to name a descriptor. Prints how many children it has killed. */
#include "marks.h"
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdatomic.h>
#include <sys/prctl.h>

static atomic_int rounds;

static void *use_descriptors(void *unused) {
    for (;; rounds++) close(dup(1));
}

static void await_rounds(int count) {
    for (int goal = rounds + count; rounds < goal;) usleep(100);
}

static void run_child(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fcntl, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_readlinkat, 2, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getsockname, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    pthread_t thread;
    TIMES(6) pthread_create(&thread, NULL, use_descriptors, NULL);
    await_rounds(5000);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &(struct sock_fprog){6, rules})) abort();
    await_rounds(50);
    _exit(0);
}

int main(void) {
    int killed = 0, status;
    TIMES(12) {
        if (!fork()) run_child();
        wait(&status);
        killed += status != 0;
    }
    printf("%d\n", killed);
}
