/* Calls on ucontext fibers: ./prog WAY. Each call of target makes three marked syscalls, with other fibers between. */
#include "marks.h"
#include <ucontext.h>

enum { FIBERS = 3, CALLS = 4, STACK_SIZE = 1 << 16 };

static ucontext_t fibers[FIBERS], scheduler, outside;
static void (*yield)(int);

KEEP void target(int me) { INSIDE(2); yield(me); INSIDE(1); }

static void run_calls(int me) { TIMES(CALLS) { target(me); OUTSIDE(1); } }

static void make_fiber(int number, char *stack) {
    getcontext(&fibers[number]);
    fibers[number].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    fibers[number].uc_link = &scheduler;
    makecontext(&fibers[number], (void (*)(void))run_calls, 1, number);
}

static void *resume(void *fiber) { swapcontext(&scheduler, fiber); OUTSIDE(1); return 0; }

static void *resume_in_new_thread(void *fiber) {
    pthread_t thread;
    pthread_create(&thread, 0, resume, fiber);
    return pthread_join(thread, 0), NULL;
}

/* The stacks lie within the caller's own, as in the manual's example. */
KEEP void schedule(void *(*run)(void *)) {
    char stacks[FIBERS][STACK_SIZE];
    TIMES(FIBERS) make_fiber(i_, stacks[i_]);
    TIMES(FIBERS * (CALLS + 1)) run(&fibers[i_ % FIBERS]);
}

static void swap(int me) { swapcontext(&fibers[me], &scheduler); }

static void get_and_set(int me) {
    volatile int is_resumed = 0;
    getcontext(&fibers[me]);
    if (!is_resumed++) setcontext(&scheduler);
}

static void jump_out(int me) { INSIDE(1); setcontext(&outside); }

static void swap_in_handler(int number) { swap(0); }
static void raise_and_swap(int me) { me ? swap(me) : (void)raise(SIGUSR1); }

int main(int argc, char **argv) {
    static char stack[STACK_SIZE];
    static volatile int jumps;
    const char *way = argv[1];
    signal(SIGUSR1, swap_in_handler);
    yield = !strcmp(way, "get-and-set") ? get_and_set : !strcmp(way, "handler") ? raise_and_swap : swap;
    if (!strcmp(way, "jump")) {
        yield = jump_out;
        getcontext(&outside);
        OUTSIDE(1);
        if (jumps++ < FIBERS * CALLS) target(0);
    } else if (!strcmp(way, "thrown-away")) {
        TIMES(FIBERS * CALLS) make_fiber(0, stack), resume(&fibers[0]);
    } else if (!strcmp(way, "serve")) {
        for (puts("ready"), fflush(stdout); getchar() != EOF; puts("done"), fflush(stdout)) schedule(resume);
    } else {
        schedule(!strcmp(way, "threads") ? resume_in_new_thread : resume);
    }
}
