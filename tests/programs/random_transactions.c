/* Calls `first`, `second` and `end` in an order that the seed decides, with jumps and signals.
 * Prints what `--until end first second` must find: the calls that have returned and been unwound, and their syscalls. */
#include "marks.h"
#include <setjmp.h>

static struct { int is_open, so_far, returned, unwound, syscalls; } truth[2];
static volatile int ends_running, depth;
static sigjmp_buf *catcher;
static int ends_at_catcher;

static void steps(void);

static void close_calls(int is_unwound)
{
    for (int which = 0; which < 2; which++) {
        if (!truth[which].is_open) continue;
        ++*(is_unwound ? &truth[which].unwound : &truth[which].returned);
        truth[which].syscalls += truth[which].so_far;
        truth[which].is_open = truth[which].so_far = 0;
    }
}

KEEP void first(void) { truth[0].is_open = 1; steps(); NO_TAIL_CALL(); }
KEEP void second(void) { truth[1].is_open = 1; steps(); }
KEEP void end(void) { ends_running++; steps(); if (!--ends_running) close_calls(0); }

static void mark(void)
{
    INSIDE(1);
    for (int which = 0; which < 2; which++) truth[which].so_far += truth[which].is_open;
}

static void attempt(void)
{
    sigjmp_buf place, *outer = catcher;
    int outer_ends = ends_at_catcher, own_depth = depth;
    if (!sigsetjmp(place, 1)) {
        catcher = &place;
        ends_at_catcher = ends_running;
        steps();
    }
    catcher = outer;
    ends_at_catcher = outer_ends;
    depth = own_depth;
}

static void jump(void)
{
    if (!catcher) return;
    if (ends_running && !ends_at_catcher) close_calls(1);
    ends_running = ends_at_catcher;
    siglongjmp(*catcher, 1);
}

static void on_signal(int number) { steps(); }
static void signal_self(void) { raise(SIGUSR1); }

static void steps(void)
{
    static void (*const kinds[])(void) = {mark, mark, mark, mark, first, second, end, end, attempt, jump, signal_self};
    if (++depth < 6) TIMES(rand() % 4) kinds[rand() % (sizeof kinds / sizeof *kinds)]();
    depth--;
}

int main(int count, char **words)
{
    srand(atoi(words[1]));
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_NODEFER}, NULL);
    TIMES(400) steps();
    end();
    for (int which = 0; which < 2; which++) printf("%d %d %d\n", truth[which].returned, truth[which].unwound, truth[which].syscalls);
}
