/* What the events of the Python hook do to a thread's frames. lookup/watches.py says what each means. */
#pragma once
#include "fibers.h"

/* Returns how many frames lie outside the slot that is at this position. 0 stands for all slots. */
INLINE u32 depth_outside(struct stack *stack, s64 position)
{
    u32 depth = position ? stack->depth : 0;
    while (depth && frame_at(stack, depth - 1)->position == position && frame_at(stack, depth - 1)->role != CARRIER) depth--;
    return depth;
}

/* Move the frames from this depth in onto another stack. Calls that have an owner outlive the thread that ran them. */
static void hand_over_frames(struct stack *to, struct stack *from, u32 depth, u64 owner)
{
    for (u32 index = depth; index < from->depth && index < MOST_FRAMES; index++) {
        struct call *call = call_of(&from->frames[index]);
        if (call) {
            call->owner.goroutine = owner;
            call->is_cpu_unknown = true;
            /* What it will wait for may have been under way during a stop, so that time cannot be left out after all. */
            if (owner) call->start = call->ticket;
        } else if (from->frames[index].role == PLAIN) {
            continue;
        }
        if (to && to->depth < MOST_FRAMES) {
            to->frames[to->depth] = from->frames[index];
            to->frames[to->depth].level = to->handler_count;
            BARRIER();
            to->depth++;
        } else {
            if (call) RELEASE(call->ticket);
            __sync_fetch_and_add(&shared.lost_calls, 1);
        }
    }
    from->depth = depth;
    drop_empty_carriers(from);
    if (from->saved_depth > from->depth) from->saved_depth = from->depth;
    if (!from->depth) reset_stack(from);
}

static void park_frames(struct thread *thread, u32 depth, u64 key)
{
    if (depth >= thread->stack.depth) return;
    drop_parked(thread, key);
    host_add_goroutine(thread, key);
    hand_over_frames(host_goroutine(thread, key), &thread->stack, depth, key);
}

/* A coroutine goes on wherever it is resumed. A greenlet goes on just where it was, with no other's frames left. */
static void unpark_frames(struct thread *thread, s64 position, u64 key)
{
    struct stack *stack = &thread->stack, *parked = host_goroutine(thread, key);
    if (!parked) return;
    for (u32 index = 0; position && index < parked->depth; index++) frame_at(parked, index)->position = position;
    if (!position && stack->depth) note_switch(stack, &stack->frames[0]);
    hand_over_frames(stack, parked, 0, 0);
    host_drop_goroutine(thread, key);
}

LOCAL void at_python_event(struct thread *thread, struct site *site, struct registers *registers)
{
    s64 position = registers->values[ARGUMENT_0];
    u64 key = fiber_key(registers->values[ARGUMENT_1]);
    if (!thread->tid) return;
    bool is_over = site->watch == SUSPEND && registers->values[ARGUMENT_2];
    if (is_over && count_carriers(&thread->stack) == thread->stack.depth) end_frames(thread, &thread->stack, 0, EXITED);
    if (site->watch == RAISE) end_frames(thread, &thread->stack, depth_outside(&thread->stack, position), UNWOUND);
    else if (site->watch == SUSPEND) park_frames(thread, depth_outside(&thread->stack, position), key);
    else unpark_frames(thread, position, key);
}
