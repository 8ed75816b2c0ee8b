/* Threads share one CPU, so all but one stand preempted in short functions. Each checks its sums, and gets queued
 * signals whose siginfo it checks. Every line is answered, once each thread has gone on, with the count of faults. */
#include "marks.h"
#include <sched.h>

enum { THREADS = 3 };
static _Atomic long faults, rounds[THREADS];
static _Thread_local volatile long handled;
static int has_signals;

KEEP int add(int a, int b) { return a + b; }
KEEP int target(int n) { return add(n, 1) + add(n, 2); }

static void check(int number, siginfo_t *info, void *context) {
    faults += info->si_code != SI_TIMER || info->si_value.sival_ptr != &handled;
    handled = 1;
}

static void *spin(void *which) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMIN + 2, ._sigev_un._tid = gettid()};
    timer_t timer;
    event.sigev_value.sival_ptr = (void *)&handled;
    if (timer_create(CLOCK_MONOTONIC, &event, &timer)) abort();
    for (;; rounds[(long)which]++) {
        handled = 0;
        if (has_signals) timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = 100000}, 0);
        do {
            TIMES(100) if (target(i_) != 2 * i_ + 3) faults++;
        } while (has_signals && !handled);
    }
}

int main(int argc, char **argv) {
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one), sched_setaffinity(0, sizeof one, &one);
    has_signals = argc > 1;
    sigaction(SIGRTMIN + 2, &(struct sigaction){.sa_sigaction = check, .sa_flags = SA_SIGINFO}, 0);
    TIMES(THREADS) pthread_create(&(pthread_t){0}, 0, spin, (void *)(long)i_);
    setlinebuf(stdout), puts("ready");
    while (getchar() != EOF) {
        TIMES(THREADS) for (long goal = rounds[i_] + 2; rounds[i_] < goal;) sched_yield();
        printf("%ld faults\n", faults);
    }
}
