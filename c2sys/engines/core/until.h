/* Calls that --until carries on past their own frames, to the return of another function.
 *
 * Such a call is held by a CARRIER, a frame that stands for nothing on the program's stack. Carriers lie below all other
 * frames, so they go wherever those go, and no return or jump reaches them. The function's own frame is an OPENING one,
 * and that of --until's function a CLOSING one. Neither has a call.
 */
#pragma once
#include "tally.h"

/* No call has this ticket, and no function this number. A carrier with it has been emptied. */
#define NO_TICKET (~0ULL)
#define NO_FUNCTION (~0U)

INLINE struct frame *frame_at(struct stack *stack, u32 index)
{
    PIN(index);
    return &stack->frames[index % MOST_FRAMES];
}

INLINE struct call *call_of(struct frame *frame)
{
    struct call *call = host_call(frame->call);
    return call && call->ticket == frame->ticket ? call : NULL;
}

INLINE u32 role_of(struct frame *frame) { return CAN_CARRY ? frame->role : PLAIN; }

INLINE void end_call(struct thread *thread, struct frame *frame, u32 outcome, u64 now)
{
    struct call *call = call_of(frame);
    if (!call || shared.is_closed) return;
    call->outcome = outcome;
    call->tid = thread->tid;
    call->stage = ENDING;
    if (!tally(frame->call, now)) RELEASE(call->ticket);
}

INLINE struct frame *find_frame(struct stack *stack, u32 role, u32 function)
{
    for (u32 index = 0; index < MOST_FRAMES && index < stack->depth; index++)
        if (role_of(&stack->frames[index]) == role && stack->frames[index].function == function) return &stack->frames[index];
    return NULL;
}

/* Returns the frame by which a call's function is on the program's stack, or NULL if that has returned. */
INLINE struct frame *own_frame_of(struct stack *stack, struct frame *frame)
{
    return role_of(frame) == CARRIER ? find_frame(stack, OPENING, frame->function) : frame;
}

/* Returns the function to name in a warning about this frame, or NO_FUNCTION if no call depends on it. */
INLINE u32 function_for(struct stack *stack, struct frame *frame)
{
    return CAN_CARRY && frame->function == NO_FUNCTION && stack->frames[0].role == CARRIER ? stack->frames[0].function : frame->function;
}

INLINE void empty_carrier(struct stack *stack, struct frame *carrier)
{
    struct frame *opening = own_frame_of(stack, carrier);
    if (opening) opening->function = NO_FUNCTION;
    carrier->function = NO_FUNCTION;
    carrier->ticket = NO_TICKET;
}

/* An empty carrier stays until the frames above it have gone, so that ending a frame never moves another. */
INLINE void drop_empty_carriers(struct stack *stack)
{
    while (CAN_CARRY && stack->depth) {
        struct frame *top = frame_at(stack, stack->depth - 1);
        if (top->role != CARRIER || top->function != NO_FUNCTION) return;
        stack->depth--;
    }
}

INLINE u32 count_carriers(struct stack *stack)
{
    u32 count = 0;
    while (count < MOST_FRAMES && count < stack->depth && role_of(&stack->frames[count]) == CARRIER) count++;
    return count;
}

INLINE void end_carried_calls(struct thread *thread, struct stack *stack, u32 outcome, u64 now)
{
    for (u32 index = count_carriers(stack); index--;) {
        end_call(thread, &stack->frames[index], outcome, now);
        empty_carrier(stack, &stack->frames[index]);
    }
}

INLINE struct frame *add_carrier(struct stack *stack)
{
    u32 count = count_carriers(stack);
    if (stack->depth >= MOST_FRAMES - 1) return NULL; /* The last place is for the closing frame. */
    for (u32 index = stack->depth; index > count; index--) stack->frames[index] = stack->frames[index - 1];
    stack->depth++;
    if (stack->saved_depth) stack->saved_depth++;
    return &stack->frames[count];
}

/* Hand the call that has just begun over to a carrier. Returns false if there is no room, and the call is lost. */
INLINE bool carry(struct stack *stack, struct call *call)
{
    struct frame *carrier = find_frame(stack, CARRIER, NO_FUNCTION) ?: add_carrier(stack);
    struct frame *own = frame_at(stack, stack->depth - 1);
    if (!carrier) {
        stack->depth--;
        RELEASE(call->ticket);
        return __sync_fetch_and_add(&shared.lost_calls, 1) & 0;
    }
    *carrier = *own;
    carrier->role = CARRIER;
    carrier->return_address = 0;
    own->role = OPENING;
    own->ticket = NO_TICKET;
    return true;
}

/* At an entry that belongs to an open call: note if the function had returned, since an end may then have been missed. */
INLINE void note_nested_entry(struct stack *stack, u32 function)
{
    struct frame *carrier = find_frame(stack, CARRIER, function);
    if (!carrier || own_frame_of(stack, carrier)) return;
    *(call_of(carrier) ? &shared.reentered_function : &shared.skipped_function) = function + 1;
}

INLINE bool is_closing(struct stack *stack) { return find_frame(stack, CLOSING, NO_FUNCTION); }

/* At the entry of --until's function. Returns whether that gets a frame, as it does unless it is nested in itself. */
INLINE bool open_closing_frame(struct stack *stack, struct frame frame)
{
    if (is_closing(stack)) return false;
    /* The tracer has cancelled these calls, whose end could not be seen. That end has now passed. */
    for (u32 index = count_carriers(stack); index--;)
        if (!call_of(&stack->frames[index])) empty_carrier(stack, &stack->frames[index]);
    if (stack->depth >= MOST_FRAMES) return __sync_fetch_and_add(&shared.lost_calls, 1) & 0;
    frame.call = frame_at(stack, stack->depth)->call;
    frame.ticket = NO_TICKET;
    frame.function = NO_FUNCTION;
    frame.level = stack->handler_count;
    frame.role = CLOSING;
    *frame_at(stack, stack->depth) = frame;
    BARRIER();
    stack->depth++;
    return true;
}
