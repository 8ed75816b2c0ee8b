/* A timer's signals land all over the probes. Each handler must find the program's own code, stack and registers. */
#include "marks.h"
#include <sys/time.h>
#include <ucontext.h>
#include <dlfcn.h>

static volatile long handled, strangers;
static char *stack_top;

static void on_alarm(int number, siginfo_t *info, void *data) {
    mcontext_t *machine = &((ucontext_t *)data)->uc_mcontext;
#ifdef __x86_64__
    char *pc = (char *)machine->gregs[REG_RIP], *sp = (char *)machine->gregs[REG_RSP];
#else
    char *pc = (char *)machine->pc, *sp = (char *)machine->sp;
#endif
    Dl_info module;
    strangers += !dladdr(pc, &module) || sp > stack_top || sp < stack_top - 65536 || info->si_code != SI_KERNEL;
    handled++;
}

KEEP long target(long a, long b, long c, long d, long e, long f) {
    INSIDE(2);
    return a + 3 * b + 5 * c + 7 * d + 11 * e + 13 * f;
}

int main(void) {
    Dl_info module;
    dladdr(main, &module);
    stack_top = __builtin_frame_address(0);
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO}, NULL);
    long calls = 0, wrong = 0;
    for (long seen = -1; handled < 600; calls++) {
        if (seen != handled) {
            seen = handled;
            setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 40 + seen % 37}, NULL);
        }
        wrong += target(calls, 1, 2, 3, 4, 5) != calls + 143;
    }
    sigset_t mask;
    sigprocmask(SIG_BLOCK, NULL, &mask);
    printf("wrong %ld, strangers %ld, blocked %d\n", wrong, strangers, sigismember(&mask, SIGALRM));
    fprintf(fopen("calls", "w"), "%ld", calls);
}
