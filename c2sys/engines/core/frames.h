/* Opening and ending frames. rules.py is the reference, and docs/call-rules.md says why. */
#pragma once
#include "until.h"

enum { ANOTHER_STACK = 1 << 30, NEARBY = 1 << 16, MOST_STACK_CHECKS = 32, CLAIM_TRIES = 256 };

INLINE u32 returning_of(struct thread *thread, u64 address)
{
    struct site *site = host_site(thread, address);
    return site ? site->returning : NOT_ASKED;
}

INLINE void enter_handler(struct stack *stack, s64 sp)
{
    u32 count = stack->handler_count;
    PIN(count);
    if (!stack->depth || count >= MOST_HANDLERS) return;
    stack->handlers[count] = sp;
    stack->handler_count = count + 1;
}

/* Note a place that may be on another stack. The stack of any thread but the first ends at its thread pointer. */
INLINE void widen_span(struct thread *thread, s64 sp, u32 function)
{
    struct stack_span *span = &thread->span;
    if (function == NO_FUNCTION) return;
    if ((span->low - NEARBY <= sp && sp <= span->high + NEARBY) || span->checks >= MOST_STACK_CHECKS) return;
    if (!span->low || sp < span->low) span->low = sp;
    if (sp > span->high) span->high = sp;
    if (!thread->tid || (thread->tid != thread->pid && host_thread_pointer() - sp < NEARBY)) return;
    span->new_sp = sp;
    span->function = function;
    span->checks++;
}

/* Clear the state of a stack whose outermost frame has gone. */
INLINE void reset_stack(struct stack *stack)
{
    stack->has_switched = stack->handler_count = 0;
    stack->jump_start = stack->forced_start = 0;
}

SEPARATE int end_frame(struct thread *thread, struct stack *stack, u32 outcome, u64 now)
{
    if (!thread || !stack || !stack->depth) return 0;
    struct frame *frame = frame_at(stack, --stack->depth);
    if (role_of(frame) == CLOSING) end_carried_calls(thread, stack, outcome, now);
    drop_empty_carriers(stack);
    if (stack->saved_depth > stack->depth) stack->saved_depth = stack->depth;
    if (!stack->depth) {
        reset_stack(stack);
        thread->interrupted_count = 0;
    }
    end_call(thread, frame, role_of(frame) == CARRIER ? EXITED : outcome, now);
    return 0;
}

/* Tell the tracer that this frame has gone, or its stack has been left, in a way that no probe saw. */
INLINE void note_switch(struct stack *stack, struct frame *frame)
{
    u32 function = function_for(stack, frame);
    if (function != NO_FUNCTION) shared.switched_function = function + 1;
}

/* Returns the depth that remains once a return to this address and position is done. */
SEPARATE int depth_after_return(struct stack *stack, s64 position, u64 address)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++)
        if (stack->frames[index].position == position && stack->frames[index].return_address == address)
            return index;
    return MOST_FRAMES;
}

INLINE bool is_comparable(struct stack *stack, struct frame *frame)
{
    return frame->level == stack->handler_count && !stack->has_switched && role_of(frame) != CARRIER;
}

/* End the top frame, which has gone by means that no probe saw. Returns 1. */
INLINE int end_unseen(struct thread *thread, struct stack *stack, struct frame *frame, u32 returning)
{
    bool is_expected = returning == UNSEEN || returning >= SIGRETURN;
    if (!is_expected && (call_of(frame) || role_of(frame) != PLAIN)) note_switch(stack, frame);
    end_frame(thread, stack, is_expected ? RETURNED : UNWOUND, host_now());
    return 1;
}

/* At an entry: end the top frame if it lies no higher than the new one, unless that is its tail call. */
SEPARATE int end_if_replaced(struct thread *thread, struct stack *stack, struct frame *new)
{
    if (!thread || !stack || !new || !stack->depth) return 0;
    struct frame *frame = frame_at(stack, stack->depth - 1);
    if (!is_comparable(stack, frame) || frame->position > new->position) return 0;
    u32 returning = returning_of(thread, frame->return_address);
    bool is_tail_call = frame->position == new->position && frame->return_address == new->return_address &&
                        returning != UNSEEN && (frame->address != new->address || frame->fingerprint == new->fingerprint);
    return is_tail_call ? 0 : end_unseen(thread, stack, frame, returning);
}

/* At a syscall: end the top frame if sp is above it, or its return address has been overwritten. */
SEPARATE int end_if_abandoned(struct thread *thread, s64 sp)
{
    if (!thread || !thread->stack.depth) return 0;
    struct stack *stack = &thread->stack;
    struct frame *frame = frame_at(stack, stack->depth - 1);
    if (role_of(frame) == CARRIER) {
        if (!stack->handler_count && !shared.has_go) widen_span(thread, sp, frame->function);
        return 0;
    }
    if (is_comparable(stack, frame) && frame->position - sp > ANOTHER_STACK) {
        stack->has_switched = 1;
        note_switch(stack, frame);
    }
    if (is_comparable(stack, frame) && !shared.has_go) widen_span(thread, sp, function_for(stack, frame));
    bool is_gone = is_comparable(stack, frame) && sp > frame->position;
    if (!is_gone && CALL_PUSH > 0) {
        u64 slot = stack_word(frame->position - CALL_PUSH);
        is_gone = slot && slot != frame->return_address;
    }
    if (!is_gone) return 0;
    u32 returning = returning_of(thread, frame->return_address);
    return returning == NEVER ? 0 : end_unseen(thread, stack, frame, returning);
}

/* Returns whether a jump passes this position. One downwards has left a higher alternate stack, and so wraps round. */
INLINE bool is_spanned(s64 position, s64 start, s64 end)
{
    return start <= end ? start <= position && position <= end : position >= start || position <= end;
}

/* Forget the signal handlers that a jump has left. Its start becomes the place where the outermost of them came in. */
SEPARATE int leave_handlers(struct thread *thread, struct stack *stack, s64 end)
{
    for (int left = 0; thread && stack && left < MOST_HANDLERS && stack->handler_count; left++) {
        u32 last = stack->handler_count - 1;
        PIN(last);
        s64 sp = stack->handlers[last % MOST_HANDLERS];
        if (!is_spanned(sp, stack->jump_start, end)) break;
        stack->jump_start = sp;
        stack->handler_count--;
        /* A syscall that the handler broke will not run again. */
        u32 broken = thread->interrupted_count - 1;
        PIN(broken);
        if (thread->interrupted_count && thread->interrupted[broken % MOST_INTERRUPTED].sp == sp) thread->interrupted_count--;
    }
    return 0;
}

/* End the top frame if a jump that lands at this position has left it. */
SEPARATE int end_if_jumped_over(struct thread *thread, struct stack *stack, s64 end, u32 landing)
{
    if (!thread || !stack || !stack->depth) return 0;
    struct frame *frame = frame_at(stack, stack->depth - 1);
    bool is_left = landing == ENDED || (landing == RECOVERED && frame->position <= end + CALL_PUSH);
    if (landing == NATIVE_LANDING && frame->level >= stack->handler_count)
        is_left = frame->level > stack->handler_count || frame->position <= end ||
                  is_spanned(frame->position, stack->jump_start, end);
    if (!is_left || (role_of(frame) == CARRIER && landing != ENDED)) return 0;
    end_frame(thread, stack, landing == ENDED ? EXITED : UNWOUND, host_now());
    thread->interrupted_count = 0;
    return 1;
}

SEPARATE int mark_spawned(struct stack *stack)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++) {
        struct call *call = call_of(&stack->frames[index]);
        if (call) call->has_spawned = 1;
    }
    return 0;
}

/* Take a record of the pool, and return its index or -1. The one that this depth used last is usually still free. */
SEPARATE int claim_call(u32 index, u64 ticket)
{
    for (int attempt = 0; attempt < CLAIM_TRIES; attempt++) {
        /* A thread that has none yet would otherwise share record 0, and its cache lines, with all the others. */
        struct call *call = index ? host_call(index) : NULL;
        if (call && !call->ticket && !__sync_val_compare_and_swap(&call->ticket, 0, ticket)) return index;
        index = (__sync_fetch_and_add(&shared.next_call, 1) + 1) % host_pool_size();
    }
    return -1;
}

/* Where the pool cannot grow, the tracer may have freed some records instead, which can lie anywhere. */
INLINE int claim_in_full_pool(u64 ticket)
{
    int index = -1;
    while (index < 0 && host_widen_pool()) index = claim_call(host_pool_size() - 1, ticket);
    for (u32 tried = 0; index < 0 && tried < host_last_tries(); tried += CLAIM_TRIES) index = claim_call(0, ticket);
    return index;
}

SEPARATE int is_open(struct stack *stack, u32 function)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++)
        if (stack->frames[index].function == function && role_of(&stack->frames[index]) != OPENING) return 1;
    return 0;
}

/* Begin a call, and return its index or -1. An entry nested in a call of the same name is part of that call. */
SEPARATE int open_frame(struct thread *thread, struct stack *stack, struct frame *wanted)
{
    if (!thread || !stack || !wanted || is_open(stack, wanted->function)) return -1;
    if (!thread->tid || thread->tid == shared.own_threads[0] || thread->tid == shared.own_threads[1]) return -1;
    struct frame *frame = frame_at(stack, stack->depth);
    int index = stack->depth < MOST_FRAMES ? claim_call(frame->call, wanted->ticket) : -1;
    if (index < 0 && stack->depth < MOST_FRAMES) index = claim_in_full_pool(wanted->ticket);
    struct call *call = host_call(index);
    if (!call) {
        __sync_fetch_and_add(&shared.lost_calls, 1);
        return -1;
    }
    *frame = *wanted;
    frame->call = index;
    frame->level = stack->handler_count;
    stack->depth++;
    call->row_count = call->last_row = call->has_spawned = call->has_tracer_rows = call->failure_count = 0;
    call->on_cpu = call->is_cpu_unknown = call->timed_count = 0;
    call->too_short = shared.slowest ? 0 : ~0ULL;
    call->start = wanted->ticket;
    call->calls = 1;
    call->function = wanted->function;
    call->pid = thread->pid;
    call->tid = thread->tid;
    host_begin_call(call);
    BARRIER();
    call->stage = RUNNING;
    return index;
}
