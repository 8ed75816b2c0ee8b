/* In a sandbox, where the agent's pool cannot grow, 60 threads each wait in 12 nested calls that have run a signal
 * handler. Meanwhile the main thread makes 301 more of each call, all with a signal. */
#include "marks.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <semaphore.h>
#include <sys/prctl.h>

enum { THREADS = 60 };
static sem_t waiting, may_end;

static void handle(int number) {}

KEEP void level_0(int waits) {
    raise(SIGUSR1);
    if (waits) {
        sem_post(&waiting);
        sem_wait(&may_end);
    }
    NO_TAIL_CALL();
}

#define LEVEL(own, inner) KEEP void level_##own(int waits) { level_##inner(waits); NO_TAIL_CALL(); }
LEVEL(1, 0) LEVEL(2, 1) LEVEL(3, 2) LEVEL(4, 3) LEVEL(5, 4) LEVEL(6, 5)
LEVEL(7, 6) LEVEL(8, 7) LEVEL(9, 8) LEVEL(10, 9) LEVEL(11, 10)

static void *wait_in_calls(void *unused) {
    level_11(1);
    return unused;
}

int main(void) {
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &(struct sock_fprog){1, &allow})) abort();
    signal(SIGUSR1, handle);
    sem_init(&waiting, 0, 0);
    sem_init(&may_end, 0, 0);
    pthread_t threads[THREADS];
    TIMES(THREADS) pthread_create(&threads[i_], 0, wait_in_calls, 0);
    TIMES(THREADS) sem_wait(&waiting);
    TIMES(301) level_11(0);
    TIMES(THREADS) sem_post(&may_end);
    TIMES(THREADS) pthread_join(threads[i_], 0);
}
