/* Explaining a syscall: its stack and files are taken before it, and added up with its result after it. */
#pragma once
#include "details.h"
#include "effects.h"
#include "stubs.h"
#include "syscalls.h"

static const struct shape no_shape;

INLINE struct shape *shape_of(u32 id) { return id < MOST_SHAPES ? &tables.shapes[id] : (struct shape *)&no_shape; }

INLINE struct explainer *explainer_of(struct thread *thread)
{
    struct explainer *own = &tables.explainers[((u64)thread - (u64)region.threads) / sizeof(struct known_thread)];
    own->pid = thread->pid;
    own->tid = thread->tid;
    return own;
}

/* Returns whether all of the wanted arguments are known. There is a bit for each. */
INLINE bool read_arguments(struct stub *stub, u32 wanted, u64 *arguments)
{
    bool are_known = true;
    for (u32 index = 0; wanted >> index; index++)
        are_known &= read_source(stub, FIRST_ARGUMENT + index, &arguments[index]) || !(wanted >> index & 1);
    return are_known;
}

INLINE void put_off_calls(struct stack *stack, u64 time, u64 now)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++) {
        struct call *call = call_of(&stack->frames[index]);
        if (call) call->start = call->start + time < now ? call->start + time : now;
    }
}

/* Keep the time of upcalls and of explaining out of each call's latency, and out of the syscall's time. */
LOCAL void leave_out_time(struct workspace *workspace, struct thread *thread)
{
    u64 since = workspace->explaining_since, now = since ? host_quick_now() : host_now();
    u64 time = !since ? workspace->stopped - workspace->left_out : now > since ? now - since : 0;
    put_off_calls(&thread->stack, time, now);
    u64 goroutine = thread->goroutine.goroutine ?: workspace->registers.values[GOROUTINE];
    if (shared.has_go) put_off_calls(host_goroutine(thread, goroutine), time, now);
    thread->syscall.start = now;
    workspace->left_out = workspace->stopped;
    workspace->explaining_since = 0;
}

/* `own_frame` is as from `own_frame_of`. `top` is where the stack's positions are counted from. */
INLINE u64 take_stack_of_call(struct explainer *own, struct frame *own_frame, u64 top, struct site *site)
{
    if (!own_frame) return take_stack(own, 0, 0, site->entry | HAS_RETURNED);
    return take_stack(own, own_frame->position + top, own_frame->return_address, site->entry);
}

/* Give each call its stack down to the syscall. */
static void open_in_calls(struct explainer *own, struct stack *stack, u64 top)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++) {
        struct frame *frame = &stack->frames[index];
        struct call *call = call_of(frame);
        if (!call) continue;
        struct site *site = tables.wants_stacks ? host_site(NULL, frame->address) : NULL;
        details_of(call)->open_stack = site ? take_stack_of_call(own, own_frame_of(stack, frame), top, site) : 0;
        details_of(call)->is_open = true;
    }
    if (stack && stack->depth) own->pending.invocation.depth = stack->depth;
}

/* Count a syscall that begins, and note all that will explain it. */
LOCAL void begin_explained(struct workspace *workspace, struct stub *stub, struct thread *thread, u32 id, u64 pc)
{
    struct explainer *own = explainer_of(thread);
    struct pending *pending = &own->pending;
    struct shape *shape = shape_of(id);
    u64 sp = workspace->registers.values[SP], *arguments = pending->invocation.arguments;
    bool is_counted = is_selected(id);
    pending->is_open = own->connected = 0;
    workspace->checked_page = 0;
    if (!is_counted) return begin_syscall(thread, id, pc, sp, false);
    u32 needed = shape != &no_shape ? shape->needed : tables.wants_invocations ? (1 << ARGUMENTS) - 1 : 0;
    if (!read_arguments(stub, needed, arguments) || (stub->flags & IS_32_BIT && tables.wants_invocations))
        return make_upcall(workspace, TAKE_OVER, 0);
    begin_explaining(host_quick_now());
    pending->detail = (struct detail){.id = id, .count = 1};
    if (shape->files[0]) find_files(own, shape, arguments, &pending->detail);
    if (tables.has_path_filter) is_counted = is_matched(pending->detail.files[0]) || is_matched(pending->detail.files[1]);
    begin_syscall(thread, id, pc, sp, is_counted);
    if (!is_counted) return;
    u64 goroutine = thread->goroutine.goroutine;
    if (region.surveys) pending->detail.stack = take_stack(own, 0, 0, 0);
    open_in_calls(own, &thread->stack, 0);
    if (goroutine) open_in_calls(own, host_goroutine(thread, goroutine), stack_word(goroutine + STACK_TOP_OFFSET));
    if (tables.wants_invocations) copy_contents(own, shape);
    pending->invocation.id = id;
    pending->invocation.tid = thread->tid;
    pending->invocation.goroutine = goroutine;
    pending->invocation.start = pending->invocation.is_repeat = 0;
    BARRIER();
    pending->is_open = true;
    if (is_behind_on_details()) make_upcall(workspace, CROWDED, 0);
}

static void close_in_calls(struct pending *pending, struct stack *stack)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++) {
        struct call *call = call_of(&stack->frames[index]);
        if (!call || !details_of(call)->is_open) continue;
        FRESH(details_of(call)->is_open) = false;
        pending->detail.stack = details_of(call)->open_stack;
        if (tables.wants_stacks) add_detail(call, &pending->detail);
        if (!tables.wants_invocations || (tables.wants_failed_only && !pending->detail.error)) continue;
        add_invocation(call, &pending->invocation);
        pending->invocation.is_repeat = true;
    }
}

/* Add the pending syscall up, now that it has its result. The tracer has put in the time before any signal handler. */
LOCAL void end_explained(struct workspace *workspace, struct thread *thread, s64 result, u64 time)
{
    struct explainer *own = explainer_of(thread);
    struct pending *pending = &own->pending;
    struct detail *detail = &pending->detail;
    struct shape *shape = shape_of(detail->id);
    u64 *arguments = pending->invocation.arguments;
    if (!pending->is_open) return;
    FRESH(pending->is_open) = false;
    begin_explaining(thread->syscall.start + time);
    detail->error = result < 0 && result > -4096 ? -result : 0;
    detail->result = detail->error ? 0 : result;
    pending->invocation.time = detail->time += time;
    pending->invocation.result = result;
    pending->invocation.start = pending->invocation.start ?: thread->syscall.start;
    if (shape->effect == OPENS && result >= 0 && detail->files[0]) {
        u64 flags = arguments[shape->files[0] == 'A' ? 2 : 1];
        detail->files[1] = opened_file(own, result, detail->files[0], flags, shape->has_open_flags);
        detail->roles[1] = OPENED;
    }
    if (region.surveys) {
        detail->is_slow = detail->time > tables.shortest_wait;
        if (detail->is_slow && shape->may_wait_for_peer && !detail->files[0]) detail->files[0] = name_of(own, arguments[0]).file;
        detail->owner = thread->pid;
        if (!shared.is_closed) add_to_survey(detail, thread->tid);
    }
    close_in_calls(pending, &thread->stack);
    if (thread->goroutine.goroutine) close_in_calls(pending, host_goroutine(thread, thread->goroutine.goroutine));
    if (region.surveys) workspace->explaining_since = 0;
    else leave_out_time(workspace, thread);
}

INLINE bool may_map_file_as_code(struct stub *stub)
{
    u64 protection, flags;
    return (!read_source(stub, THIRD_ARGUMENT, &protection) || protection & PROT_EXEC) &&
           !(read_source(stub, THIRD_ARGUMENT + 1, &flags) && flags & MAP_ANONYMOUS);
}

/* At any syscall, counted or not. A thread with no record cannot await its end. */
LOCAL void before_effect(struct stub *stub, struct thread *thread, u32 number)
{
    u32 effect = shape_of(number)->effect;
    struct explainer *own = explainer_of(thread);
    u64 arguments[2];
    if (thread->tid) end_effect(own);
    if (!effect || effect == OPENS) return;
    if (!read_arguments(stub, effect == CHANGES_SECOND || effect == UNMAPS_RANGE ? 3 : 1, arguments))
        effect = effect == UNMAPS_RANGE || effect == MOVES_BREAK ? UNMAPS_ANY : effect <= CHANGES_SECOND || effect >= CONNECTS ? CHANGES_ANY : effect;
    if (number == SYS_MMAP && effect == UNMAPS_RANGE && may_map_file_as_code(stub)) effect = MAPS_CODE;
    apply_effect(effect, arguments, BEGUN);
    if (!thread->tid) return apply_effect(effect, arguments, DONE);
    if (!thread->in_syscall) own->connected = 0;
    own->effect = effect;
    own->arguments[0] = arguments[0];
    own->arguments[1] = arguments[1];
}

/* At the probe after a syscall. Its result can be relied on only if nothing else jumps there. */
LOCAL void after_effect(struct stub *stub, struct thread *thread, s64 result)
{
    struct explainer *own = explainer_of(thread);
    u32 effect = own->effect;
    end_effect(own);
    if (effect >= CONNECTS && !(stub->flags & IS_JUMP_TARGET)) name_socket(own, effect, result);
}
