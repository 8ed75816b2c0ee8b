/* siglongjmp out of a fault handler. The alternate stack is `high`, `low` or `none`. */
#include "deep.h"
#include <setjmp.h>

static sigjmp_buf retry;
static char low[1 << 16];
int *volatile nowhere;

KEEP void in_handler(void) { INSIDE(1); siglongjmp(retry, 1); }
static void on_fault(int signal) { in_handler(); }
KEEP void target(void) { INSIDE(2); *nowhere = 1; }

KEEP void attempt(void) {
    if (!sigsetjmp(retry, 1)) target();
    deep_and_sparse();
    NO_TAIL_CALL();
}

int main(int argc, char **argv) {
    char high[1 << 16];
    if (*argv[1] != 'n') sigaltstack(&(stack_t){.ss_sp = *argv[1] == 'h' ? high : low, .ss_size = sizeof low}, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_ONSTACK}, 0);
    TIMES(7) attempt();
    puts("survived");
}
