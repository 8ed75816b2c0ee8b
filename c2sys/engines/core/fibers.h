/* A thread's frames leave with its fiber, and are parked under the sp with which that was saved. See rules.py. */
#pragma once
#include "frames.h"

enum { SWITCH_FRAME = 256 };

/* Returns the key of a parked fiber. Those share a table with goroutines, whose addresses are even. */
INLINE u64 fiber_key(s64 sp) { return sp | 1; }

SEPARATE int end_frames(struct thread *thread, struct stack *stack, u32 kept, u32 outcome)
{
    u64 now = host_now();
    for (int frames = 0; stack && frames < MOST_FRAMES && stack->depth > kept; frames++)
        end_frame(thread, stack, outcome, now);
    return 0;
}

/* Move frames to another stack. Calls that have an owner outlive the thread that ran them last. */
SEPARATE int move_frames(struct stack *to, struct stack *from, u64 owner)
{
    if (!to || !from) return 0;
    for (u32 index = 0; index < MOST_FRAMES && index < from->depth; index++) {
        to->frames[index] = from->frames[index];
        to->frames[index].level = 0;
        struct call *call = call_of(&from->frames[index]);
        if (!call) continue;
        call->owner.goroutine = owner;
        call->is_cpu_unknown = true;
    }
    to->depth = to->saved_depth = from->depth;
    to->saved_sp = from->saved_sp;
    to->has_switched = from->has_switched;
    from->depth = from->saved_depth = 0;
    reset_stack(from);
    return 0;
}

/* End what is still parked under a key that has a new owner. It has been thrown away, and its memory used again. */
INLINE void drop_parked(struct thread *thread, u64 key)
{
    struct stack *old = host_goroutine(thread, key);
    if (old) {
        end_frames(thread, old, 0, EXITED);
        host_drop_goroutine(thread, key);
    }
}

INLINE void save_fiber(struct thread *thread, s64 sp)
{
    drop_parked(thread, fiber_key(sp));
    thread->stack.saved_sp = sp;
    thread->stack.saved_depth = thread->stack.depth;
}

INLINE bool is_lost_by_switch(struct stack *stack, s64 sp, s64 target)
{
    if (!stack->saved_depth) return false;
    bool is_just_saved = (u64)(stack->saved_sp - sp + SWITCH_FRAME) < 2 * SWITCH_FRAME && stack->saved_depth == stack->depth;
    bool is_earlier = !is_just_saved && target != stack->saved_sp && sp < target && target < stack->frames[0].position;
    return is_earlier || stack->handler_count;
}

INLINE void park_fiber(struct thread *thread)
{
    u64 key = fiber_key(thread->stack.saved_sp);
    host_add_goroutine(thread, key);
    struct stack *parked = host_goroutine(thread, key);
    if (parked) {
        move_frames(parked, &thread->stack, key);
    } else {
        __sync_fetch_and_add(&shared.lost_calls, thread->stack.depth);
        end_frames(thread, &thread->stack, 0, EXITED);
    }
}

/* Switch from the fiber that is saved with the sp `saved` to the one that goes on with `target`. Either may be 0. */
SEPARATE int switch_fiber(struct thread *thread, s64 sp, s64 saved, s64 target)
{
    if (!thread || !thread->tid) return 0;
    struct stack *stack = &thread->stack;
    if (saved) save_fiber(thread, saved);
    if (!target) return 0;
    if (is_lost_by_switch(stack, sp, target)) note_switch(stack, &stack->frames[0]);
    if (stack->depth > stack->saved_depth) end_frames(thread, stack, stack->saved_depth, UNWOUND);
    if (stack->depth) park_fiber(thread);
    struct stack *parked = host_goroutine(thread, fiber_key(target));
    if (parked) {
        move_frames(stack, parked, 0);
        host_drop_goroutine(thread, fiber_key(target));
    }
    return 0;
}

INLINE s64 ucontext_sp(u64 mask) { return mask ? stack_word(mask + CONTEXT_SP_FROM_MASK) : 0; }

/* Returns whether the thread has gone on to another fiber. runtimes/fibers.py says what the arguments are. */
INLINE bool at_fiber_switch(struct thread *thread, struct site *site, struct registers *registers)
{
    s64 sp = registers->values[SP] + site->entry_growth, saved = sp - site->detail.fiber_switch.frame_size;
    s64 target = registers->values[ARGUMENT_0];
    if (site->watch == UCONTEXT) {
        target = ucontext_sp(registers->values[ARGUMENT_1]);
        saved = site->detail.fiber_switch.saves ? ucontext_sp(registers->values[ARGUMENT_2]) : 0;
    }
    switch_fiber(thread, sp, saved, target);
    return target;
}
