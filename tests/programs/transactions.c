/* Transactions from `begin` to `commit`, in the shape that the argument names. Each has three getppid calls. */
#include "marks.h"
#include <setjmp.h>
#include <ucontext.h>

static sigjmp_buf place;
static void (*within_begin)(void), (*within_commit)(void);

KEEP int begin(int number)
{
    INSIDE(1);
    if (within_begin) within_begin();
    return 10 + number;
}

KEEP int commit(int number)
{
    INSIDE(1);
    if (within_commit) within_commit();
    return number;
}

KEEP void rollback(void) { INSIDE(1); NO_TAIL_CALL(); }
KEEP void work(void) { INSIDE(1); NO_TAIL_CALL(); }
KEEP void transaction(int number) { begin(number % 2); work(); commit(7); OUTSIDE(1); }

static void *ten(void *unused)
{
    commit(0);
    TIMES(10) transaction(i_);
    return NULL;
}

static void threads(void)
{
    pthread_t each[3];
    TIMES(3) pthread_create(&each[i_], NULL, ten, NULL);
    TIMES(3) pthread_join(each[i_], NULL);
}

static void plain(void) { ten(NULL); }

/* The end is a function that is already running. */
KEEP void serve(void) { OUTSIDE(1); begin(0); work(); work(); NO_TAIL_CALL(); }
static void enclosed(void) { TIMES(10) { serve(); OUTSIDE(1); } }

static void commit_early(void) { work(); commit(0); OUTSIDE(1); }
static void early(void) { within_begin = commit_early; TIMES(10) { begin(0); OUTSIDE(1); } }

static void begin_once_more(void) { within_begin = NULL; begin(0); within_begin = begin_once_more; }
static void recursive(void) { within_begin = begin_once_more; TIMES(10) { begin(0); commit(0); OUTSIDE(1); } }

static void commit_once_more(void) { within_commit = NULL; rollback(); commit(0); within_commit = commit_once_more; }
static void nested_end(void) { within_commit = commit_once_more; TIMES(10) { begin(0); commit(0); OUTSIDE(1); } }

KEEP int autocommit(int number) { INSIDE(2); return commit(number); }
static void tail_call(void) { TIMES(10) { autocommit(5); OUTSIDE(1); } }

static void rolled_back(void) { TIMES(10) { begin(0); work(); i_ % 2 ? commit(0) : rollback(); } }

static void jump(void) { siglongjmp(place, 1); }
static void jump_from_begin(void)
{
    within_begin = jump;
    for (volatile int round = 0; round < 10; round++) {
        if (!sigsetjmp(place, 0)) begin(0);
        work();
        commit(0);
        OUTSIDE(1);
    }
}

static void jump_from_commit(void)
{
    within_commit = jump;
    for (volatile int round = 0; round < 10; round++) {
        if (!sigsetjmp(place, 0)) transaction(0);
        OUTSIDE(1);
    }
}

static void handle(void *handler)
{
    static char memory[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = sizeof memory}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
}

static void signal_self(void) { raise(SIGUSR1); }
static void work_and_jump(void) { work(); jump(); }
static void handler_between(void) { handle(work); TIMES(10) { begin(0); signal_self(); commit(0); OUTSIDE(1); } }
static void handler_ends(void) { handle(commit); TIMES(10) { begin(0); work(); signal_self(); OUTSIDE(1); } }
static void begin_by(void *handler) { handle(handler); TIMES(10) { signal_self(); work(); commit(0); OUTSIDE(1); } }
static void call_begin(void) { OUTSIDE(1); begin(0); NO_TAIL_CALL(); }
static void handler_begins(void) { begin_by(begin); }
static void handler_calls_begin(void) { begin_by(call_begin); }

static void handler_jumps(void)
{
    handle(work_and_jump);
    for (volatile int round = 0; round < 10; round++) {
        begin(0);
        if (!sigsetjmp(place, 1)) signal_self();
        commit(0);
        OUTSIDE(1);
    }
}

static void outside(void) { OUTSIDE(1); }
KEEP void serve_after_signal(void) { signal_self(); begin(0); work(); work(); NO_TAIL_CALL(); }
static void handler_in_end(void) { handle(outside); TIMES(10) { serve_after_signal(); OUTSIDE(1); } }

static ucontext_t scheduler, fibers[2];
static int running, is_given_up;
static void yield(void) { swapcontext(&fibers[running], &scheduler); }

static void fiber(void)
{
    begin(0);
    yield();
    work();
    yield();
    is_given_up ? work() : commit(0);
}

static void in_fibers(void)
{
    static char stacks[2][1 << 16];
    TIMES(5) {
        for (running = 0; running < 2; running++) {
            getcontext(&fibers[running]);
            fibers[running].uc_stack = (stack_t){.ss_sp = stacks[running], .ss_size = sizeof stacks[0]};
            fibers[running].uc_link = &scheduler;
            makecontext(&fibers[running], fiber, 0);
        }
        for (int turn = 0; turn < 6; turn++) {
            running = turn % 2;
            swapcontext(&scheduler, &fibers[running]);
            OUTSIDE(1);
        }
    }
}

static void fibers_give_up(void) { is_given_up = 1; in_fibers(); }

static void *give_up(void *unused) { begin(0); work(); work(); return NULL; }
static void threads_give_up(void)
{
    TIMES(10) {
        pthread_t thread;
        pthread_create(&thread, NULL, give_up, NULL);
        pthread_join(thread, NULL);
        OUTSIDE(1);
    }
}

/* Each child starts within a call of the end, and goes on to ten of its own. */
KEEP int serve_or_fork(int forks)
{
    int is_parent = forks && fork();
    if (!is_parent) { begin(0); work(); work(); }
    return is_parent;
}

static void forked(void)
{
    if (serve_or_fork(1)) wait(NULL);
    else TIMES(10) { OUTSIDE(1); serve_or_fork(0); }
}

KEEP void think(void)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (volatile int spin = 0; spin < 30000000; spin++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000 + (now.tv_nsec - start.tv_nsec) / 1000000 < 300);
}

KEEP void doze(void) { usleep(20000); NO_TAIL_CALL(); }
static void slow(void) { begin(0); doze(); think(); commit(0); }

/* A server that waits for each request within the end, as it does when c2sys attaches. */
KEEP int serve_line(void)
{
    static int is_ready;
    char line[32];
    puts(is_ready++ ? "done" : "ready");
    if (!fgets(line, sizeof line, stdin)) return 0;
    begin(0);
    work();
    if (line[0] == 'h') puts("halfway"), fgets(line, sizeof line, stdin);
    work();
    return 1;
}

KEEP int serve_by_tail_call(void) { return serve_line(); }

static void server(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (serve_by_tail_call()) OUTSIDE(1);
}

static sigset_t go_ahead;

static void *work_once(void *unused)
{
    sigwait(&go_ahead, &(int){0});
    transaction(0);
    puts("worked");
    return NULL;
}

static void server_and_worker(void)
{
    sigaddset(&go_ahead, SIGUSR2);
    sigprocmask(SIG_BLOCK, &go_ahead, NULL);
    pthread_create(&(pthread_t){0}, NULL, work_once, NULL);
    server();
}

int main(int count, char **words)
{
#define SHAPE(name) if (!strcmp(words[1], #name)) name();
    SHAPE(plain) SHAPE(threads) SHAPE(enclosed) SHAPE(early) SHAPE(recursive) SHAPE(nested_end) SHAPE(tail_call)
    SHAPE(rolled_back) SHAPE(jump_from_begin) SHAPE(jump_from_commit) SHAPE(handler_between) SHAPE(handler_ends)
    SHAPE(handler_begins) SHAPE(handler_jumps) SHAPE(handler_in_end) SHAPE(in_fibers) SHAPE(fibers_give_up)
    SHAPE(threads_give_up) SHAPE(handler_calls_begin) SHAPE(forked) SHAPE(slow) SHAPE(server) SHAPE(server_and_worker)
}
