/* What happens at a probed address: calls end, calls begin, and an upcall is made if the tracer has work to do.
 *
 * No return address is ever rewritten. The first call that will return to an address makes an upcall to have it probed.
 */
#pragma once
#include "fibers.h"
#include "frames.h"
#include "goroutines.h"

INLINE u64 fingerprint_of(struct registers *registers)
{
    u64 hash = 1;
#define MIX_IN(index) hash = (hash << 7 | hash >> 57) + registers->values[index];
    EACH_CALLEE_SAVED(MIX_IN)
    return hash;
}

INLINE void enter(struct thread *thread, struct site *site, struct registers *registers, struct upcall *upcall)
{
    u64 goroutine = registers->values[GOROUTINE], address = RETURN_ADDRESS(registers->values, site->entry_growth);
    struct place place = {&thread->stack, registers->values[SP] + site->entry_growth + CALL_PUSH};
    if (site->is_go && adopt_goroutine(thread, goroutine))
        place = go_place(thread, goroutine, place.position);
    else
        goroutine = 0;
    if (!place.stack) {
        __sync_fetch_and_add(&shared.lost_calls, 1);
        return;
    }
    /* A function that has begun to save registers may have begun to use them. */
    u64 fingerprint = site->is_go || site->entry_growth ? 0 : fingerprint_of(registers);
    struct frame frame = {place.position, address, 0, registers->values[PC], fingerprint};
    for (int frames = 0; frames < MOST_FRAMES && end_if_replaced(thread, place.stack, &frame); frames++) {}
    u32 returning = returning_of(thread, address);
    bool has_closing_frame = CAN_CARRY && site->is_end && open_closing_frame(place.stack, frame);
    bool has_until = CAN_CARRY && shared.has_until;
    frame.ticket = host_quick_now();
    for (u32 name = 0; name < MOST_NAMES && name < site->function_count; name++) {
        frame.function = site->functions[name];
        u32 record = open_frame(thread, place.stack, &frame);
        struct call *call = host_call(record);
        if (!call && has_until) note_nested_entry(place.stack, frame.function);
        if (!call || (has_until && !carry(place.stack, call))) continue;
        call->owner = (struct goroutine_key){thread->goroutine.process, goroutine};
        call->needs_syscall = site->needs_syscall;
        if (shared.label_words) read_label(record, site, registers, false);
        upcall->ticket = frame.ticket;
        call->start = host_now(); /* Reading a label can take longer than the call itself. */
    }
    if (upcall->ticket && !site->is_go) widen_span(thread, place.position, frame.function);
    if ((upcall->ticket || has_closing_frame) && (returning == NOT_ASKED || returning == SIGRETURN)) upcall->new_return = address;
    if (upcall->ticket && has_until && !(goroutine ? shared.knows_ends : thread->knows_ends)) upcall->may_miss_end = !is_closing(place.stack);
}

/* Read the results for the labels of carried calls. That comes first, since a tail call may be what ends them. */
INLINE void label_carried_calls(struct stack *stack, u32 remaining, s64 position, struct site *site, struct registers *registers)
{
    for (u32 index = count_carriers(stack); index--;) {
        struct frame *carrier = &stack->frames[index], *own = own_frame_of(stack, carrier);
        struct call *call = own && own >= stack->frames + remaining && own->position == position ? call_of(carrier) : NULL;
        if (call && call->label.state == NOT_RETURNED) read_label(carrier->call, site, registers, true);
    }
}

LOCAL void leave(struct thread *thread, struct place *place, struct site *site, struct registers *registers)
{
    struct stack *stack = place->stack;
    if (!stack || !stack->depth) return;
    s64 position = place->position + site->return_growth;
    u32 remaining = depth_after_return(stack, position, site->returns_to);
    u64 now = host_now();
    if (CAN_CARRY && shared.label_words) label_carried_calls(stack, remaining, position, site, registers);
    for (int frames = 0; frames < MOST_FRAMES && stack->depth > remaining; frames++) {
        struct frame *frame = frame_at(stack, stack->depth - 1);
        bool is_this_return = frame->position == position;
        struct call *call = shared.label_words && is_this_return ? call_of(frame) : NULL;
        if (call && call->label.state == NOT_RETURNED) read_label(frame->call, site, registers, true);
        if (!is_this_return) is_this_return = returning_of(thread, frame->return_address) == UNSEEN;
        end_frame(thread, stack, is_this_return ? RETURNED : UNWOUND, now);
    }
}

INLINE void land(struct thread *thread, struct place *place, struct site *site)
{
    struct stack *stack = place->stack;
    if (!stack) return;
    if (site->is_forced && stack->forced_start) {
        stack->jump_start = stack->forced_start;
        stack->forced_start = 0;
    }
    if (site->landing == NATIVE_LANDING && !stack->jump_start) return;
    s64 end = place->position + site->return_growth;
    leave_handlers(thread, stack, end);
    for (int frames = 0; frames < MOST_FRAMES && end_if_jumped_over(thread, stack, end, site->landing); frames++) {}
    stack->jump_start = 0;
}

INLINE bool is_landing(struct thread *thread, u64 address)
{
    struct site *site = host_site(thread, CODE_ADDRESS(address));
    return site && site->is_known_destination;
}

/* Returns whether the tracer must see this hit of a watch. A jump matters only until its destination has a probe. */
INLINE bool needs_tracer(struct thread *thread, struct site *site, struct registers *registers)
{
    if (site->watch == NO_WATCH || site->watch == UPCALL) return site->watch;
    if (site->watch == UCONTEXT || site->watch == FCONTEXT)
        return at_fiber_switch(thread, site, registers) && !site->detail.fiber_switch.is_reported;
    if (site->watch == UPCALL_IF)
        return (u32)register_at(registers, site->detail.condition.in_register) == site->detail.condition.value;
    if (site->watch == SPAWN) {
        struct spawn *spawn = &site->detail.spawn;
        if (register_at(registers, spawn->place_register) > spawn->end_of_runtime)
            mark_spawned(host_goroutine(thread, register_at(registers, spawn->parent_register)));
        return false;
    }
    if (!thread->stack.depth) return false;
    u64 argument = register_at(registers, site->detail.jump.in_register);
    thread->stack.jump_start = registers->values[SP] + site->entry_growth;
    if (site->is_forced) thread->stack.forced_start = thread->stack.jump_start;
    if (site->watch == JUMP_TO_ADDRESS) return !is_landing(thread, argument);
    u64 saved = stack_word(argument + JUMP_BUFFER_PC);
    u64 rotated = saved >> JUMP_BUFFER_ROTATION | saved << (-JUMP_BUFFER_ROTATION & 63);
    return !is_landing(thread, rotated ^ site->detail.jump.key) && !is_landing(thread, saved);
}

/* Returns whether an upcall is needed, with what `upcall` then holds. */
INLINE bool at_site(struct thread *thread, struct site *site, struct registers *registers, struct upcall *upcall)
{
    u64 goroutine = registers->values[GOROUTINE];
    struct place own = {&thread->stack, registers->values[SP]}, go = go_place(thread, goroutine, own.position);
    if (site->landing == NATIVE_LANDING) land(thread, &own, site);
    if (site->landing > NATIVE_LANDING) land(thread, &go, site);
    if (site->returns_to) {
        leave(thread, &own, site, registers);
        if (go.stack) leave(thread, &go, site, registers);
    }
    if (go.stack && !go.stack->depth) host_drop_goroutine(thread, goroutine);
    upcall->ticket = upcall->new_return = upcall->may_miss_end = 0;
    if (site->function_count || site->is_end) enter(thread, site, registers, upcall);
    upcall->is_watch = needs_tracer(thread, site, registers);
    if (!upcall->is_watch && !upcall->new_return && !upcall->may_miss_end && !thread->span.new_sp) return false;
    upcall->new_sp = thread->span.new_sp;
    upcall->function = thread->span.function;
    thread->span.new_sp = 0;
    upcall->address = registers->values[PC];
    upcall->arguments[0] = registers->values[ARGUMENT_0];
    upcall->arguments[1] = registers->values[ARGUMENT_1];
    upcall->arguments[2] = registers->values[ARGUMENT_2];
    upcall->result = registers->values[RESULT];
    upcall->return_address = RETURN_ADDRESS(registers->values, site->entry_growth);
    return true;
}
