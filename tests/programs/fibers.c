/* A call yields to another stack in the middle. */
#include "marks.h"
#include <ucontext.h>

static ucontext_t scheduler, fiber;
static char stack[1 << 16];
static int done;

KEEP void target(void) { INSIDE(1); swapcontext(&fiber, &scheduler); INSIDE(1); }
static void body(void) { TIMES(5) target(); done = 1; }

int main(void) {
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    fiber.uc_link = &scheduler;
    makecontext(&fiber, body, 0);
    int switches = 0;
    for (; !done; switches++) swapcontext(&scheduler, &fiber), ({ OUTSIDE(1); });
    printf("%d\n", switches);
}
