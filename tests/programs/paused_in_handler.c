/* Each thread is interrupted at another instruction of the function, and waits in its handler. Single steps bring it
 * there, as a timer would by chance. At a line the main thread makes a call, and lets the handlers return. */
#include "marks.h"
#include <ucontext.h>

enum { THREADS = 40, TRAP_FLAG = 0x100 };
static pthread_barrier_t all;
static _Thread_local long steps_left;

/* Neighbours with no padding and no long instruction, so that a probe finds no room among them. */
#define NEIGHBOUR(name) KEEP int name(int a, int b) { return a - b; }
#define FOUR(name) NEIGHBOUR(name##1) NEIGHBOUR(name##2) NEIGHBOUR(name##3) NEIGHBOUR(name##4)

#ifdef CROWDED
FOUR(a) FOUR(b) FOUR(c)
#endif
KEEP int add(int a, int b) { return a + b; }
#ifdef CROWDED
FOUR(d) FOUR(e) FOUR(f)
#endif
KEEP int target(int n) { return add(n, 1) + add(n, 2); }

static void step(int number, siginfo_t *info, void *context) {
    if (steps_left--) return;
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
    TIMES(2) pthread_barrier_wait(&all);
}

static void *run(void *steps) {
    steps_left = (long)steps;
    __asm__ volatile("pushf; orq %0, (%%rsp); popf" : : "i"(TRAP_FLAG));
    return (void *)(long)target(20);
}

int main(void) {
    pthread_t threads[THREADS];
    int right = 0;
    pthread_barrier_init(&all, 0, THREADS + 1);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_NODEFER}, 0);
    TIMES(THREADS) pthread_create(&threads[i_], 0, run, (void *)(long)i_);
    pthread_barrier_wait(&all);
    setlinebuf(stdout), puts("ready"), getchar();
    target(0), pthread_barrier_wait(&all);
    TIMES(THREADS) {
        void *sum;
        right += !pthread_join(threads[i_], &sum) && sum == (void *)43;
    }
    printf("%d right\n", right), getchar();
}
