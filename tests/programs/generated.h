/* What the programs of counting/test_generated.py are made of. */
#include "marks.h"
#include <setjmp.h>
#include <sys/mman.h>

enum { STACK_SIZE = 1 << 18, OWN_STACK = SIGUSR1, ALTERNATE_STACK = SIGUSR2 };

/* A function runs the body, and then makes a tail call to the next function, if there is one. */
struct plan {
    void (*body)(void);
    void (*next)(const struct plan *);
    const struct plan *next_plan;
};

#define FUNCTION(name)                                 \
    KEEP void name(const struct plan *plan) {          \
        plan->body();                                  \
        if (plan->next) plan->next(plan->next_plan);   \
    }

static __thread sigjmp_buf buffers[16];
static __thread const struct plan *volatile handlers_plan;
static __thread pid_t own_tid;
static pid_t own_pid;

FUNCTION(untraced)

/* It ends in a tail call, so a traced function can return straight into the signal's trampoline. */
static void handle(int number) { untraced(handlers_plan); }

#define RAISE(number, plan) (handlers_plan = (plan), syscall(SYS_tgkill, own_pid, own_tid, (number)))

static void begin_thread(char *alternate_stack) {
    own_tid = gettid();
    if (sigaltstack(&(stack_t){.ss_sp = alternate_stack, .ss_size = STACK_SIZE}, 0)) abort();
}

struct start {
    void (*body)(void);
    char *alternate_stack;
};

static void *start_thread(void *argument) {
    struct start *start = argument;
    begin_thread(start->alternate_stack);
    start->body();
    return 0;
}

/* Two threads run the body at once: one with its alternate stack below its own, one with it above. */
static void in_two_threads(void (*body)(void)) {
    char *memory = mmap(0, 4 * STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct start starts[] = {{body, memory}, {body, memory + 3 * STACK_SIZE}};
    pthread_t threads[2];
    TIMES(2) {
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, memory + (1 + i_) * STACK_SIZE, STACK_SIZE);
        if (pthread_create(&threads[i_], &attributes, start_thread, &starts[i_])) abort();
    }
    TIMES(2) pthread_join(threads[i_], 0);
    munmap(memory, 4 * STACK_SIZE);
}

/* The main thread runs the body twice: with its alternate stack far below, and then within its own, above the body. */
static void in_main_thread(void (*body)(void)) {
    static char below[STACK_SIZE];
    char above[STACK_SIZE];
    begin_thread(below), body();
    begin_thread(above), body();
    begin_thread(below);
}

__attribute__((constructor)) static void set_up(void) {
    own_pid = getpid();
    sigaction(OWN_STACK, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_NODEFER}, 0);
    sigaction(ALTERNATE_STACK, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_NODEFER | SA_ONSTACK}, 0);
}
