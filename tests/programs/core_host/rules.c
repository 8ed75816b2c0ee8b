/* The core's call rules as a library. Each function tells it of an event, as the agent or a uprobe would. */
#include <string.h>

#include "sites.h"

static struct thread thread;
static struct stack *const stack = &thread.stack;

void start(void)
{
    thread = (struct thread){.pid = 1, .tid = 1};
    shared = (struct shared){};
    memset(pool, 0, sizeof pool);
}

void close_core(void) { shared.is_closed = 1; }
/* This host has no room for sums, so each call that is added to them counts as lost. */
int calls_counted(void) { return shared.lost_calls; }

int depth(void) { return stack->depth; }
bool has_switched(void) { return stack->has_switched; }

/* Each depth has a function of its own, since an entry nested in a call of the same one would get no frame. */
void on_entry(s64 sp)
{
    struct frame frame = {.position = sp, .return_address = CALLER, .ticket = 1};
    while (end_if_replaced(&thread, stack, &frame)) {}
    frame.function = stack->depth;
    open_frame(&thread, stack, &frame);
}

void on_return(s64 sp) { leave(&thread, &(struct place){stack, sp}, &caller, NULL); }
void on_signal(s64 sp) { enter_handler(stack, sp); }
void on_sigreturn(void) { stack->handler_count -= stack->handler_count > 0; }

void on_syscall(s64 sp)
{
    while (end_if_abandoned(&thread, sp)) {}
}

void on_jump(s64 from, s64 to)
{
    stack->jump_start = stack->depth ? from : 0;
    land(&thread, &(struct place){stack, to}, &caller);
}
