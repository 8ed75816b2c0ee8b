/* Calls on stacks other than the plain one: ./prog WAY. Only the ways that start with "switch" hide anything. */
#include "marks.h"
#include <sched.h>
#include <sys/mman.h>

enum { STACK_SIZE = 1 << 18 };

static char neighbours[2][STACK_SIZE] __attribute__((aligned(16)));

/* Runs a function on another stack, with code that no library knows of. */
void run_on(char *top, void (*function)(void));
__asm__(".text\n.type run_on, %function\nrun_on:\n"
#ifdef __x86_64__
        "push %rbp; mov %rsp, %rbp; mov %rdi, %rsp; call *%rsi; mov %rbp, %rsp; pop %rbp; ret\n"
#else
        "stp x29, x30, [sp, -16]!; mov x29, sp; mov sp, x0; blr x1; mov sp, x29; ldp x29, x30, [sp], 16; ret\n"
#endif
        ".size run_on, . - run_on");

static void (*body)(void);
static char *other_top;

KEEP void target(void) { body(); NO_TAIL_CALL(); }

static void mark(void) { INSIDE(1); }
static void stray(void) { OUTSIDE(1); }
static void switch_away(void) { run_on(other_top, stray); }
KEEP void descend(int depth) { volatile char room[1 << 15]; room[0] = depth; depth ? descend(depth - 1) : mark(); room[1] = 0; }
static void go_deep(void) { descend(40); }

static void on_signal(int number) { target(); }
static int in_clone(void *unused) { return target(), 0; }
static void *call(void *unused) { return target(), unused; }

static void *fork_and_call(void *unused) {
    if (!fork()) target(), _exit(0);
    return wait(0), unused;
}

/* The other stack lies just below the thread's own. */
static void *map_and_call(void *unused) {
    other_top = (char *)mmap(0, STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) + STACK_SIZE / 2;
    return call(unused);
}

static void in_thread(void *(*start)(void *)) {
    pthread_t thread;
    pthread_create(&thread, 0, start, 0), pthread_join(thread, 0);
}

int main(int argc, char **argv) {
    const char *way = argv[1];
    body = strstr(way, "deep") ? go_deep : mark, other_top = neighbours[0] + STACK_SIZE;
    if (!strcmp(way, "switch-between-neighbours")) body = switch_away, run_on(neighbours[1] + STACK_SIZE, target);
    if (!strcmp(way, "switch-after-plain-calls")) target(), run_on(other_top, target);
    if (!strcmp(way, "switch-from-a-thread")) body = switch_away, in_thread(map_and_call);
    if (!strcmp(way, "deep")) target();
    if (!strcmp(way, "deep-in-a-thread")) in_thread(call);
    if (!strcmp(way, "forked-by-a-thread")) in_thread(fork_and_call);
    if (!strcmp(way, "cloned")) clone(in_clone, other_top, SIGCHLD, 0), wait(0);
    if (!strcmp(way, "signal-stack")) {
        sigaltstack(&(stack_t){.ss_sp = neighbours[0], .ss_size = STACK_SIZE}, 0);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = on_signal, .sa_flags = SA_ONSTACK}, 0);
        raise(SIGUSR1);
    }
}
