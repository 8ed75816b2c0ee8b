/* Opening and ending calls, by the same rules as the ptrace engine's calls.py. */
#pragma once
#include "tally.h"

enum { STACK_TOP_OFFSET = 8, MACHINE_OFFSET = 48, ANOTHER_STACK = 1 << 30 };

/* The id that the tracer knows the task by: the one in the tracer's pid namespace. */
static __noinline u32 id_for_tracer(struct pid *pid)
{
    u32 deepest = BPF_CORE_READ(pid, level);
    for (u32 level = 0; level <= deepest && level < 32; level++) {
        struct upid *number = (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
        if (BPF_CORE_READ(number, ns, ns.inum) == shared.pid_namespace) return BPF_CORE_READ(number, nr);
    }
    return 0;
}

static __always_inline void refresh(struct thread *thread, struct task_struct *task)
{
    if (!thread->is_known || thread->exec_id != (u32)task->self_exec_id) {
        thread->tid = id_for_tracer(BPF_CORE_READ(task, thread_pid));
        thread->pid = id_for_tracer(BPF_CORE_READ(task, group_leader, thread_pid));
        thread->goroutine = (struct goroutine_key){task->tgid, task->self_exec_id};
        thread->exec_id = task->self_exec_id;
        thread->machine = thread->stack.depth = thread->interrupted_count = 0;
        thread->is_known = 1;
    }
    thread->alternate_stack = task->sas_ss_sp;
    thread->alternate_size = task->sas_ss_size;
}

static __always_inline u64 go_process(struct task_struct *task)
{
    return (u64)task->tgid << 32 | (u32)task->self_exec_id;
}

/* As find_current_offset in goroutines.py. */
__noinline int find_current_offset(u64 machine, u64 goroutine)
{
    for (u64 at = machine + 14 * 8, tries = 0; tries < 34 && user_word(machine) != goroutine; tries++, at += 8)
        if (user_word(at) == goroutine &&
            (user_word(at + 8) | user_word(at + 16) | user_word(at + 24) | user_word(at + 32)))
            return at - machine;
    return 0;
}

__noinline int end_frame(struct thread *thread, struct stack *stack, u32 outcome, u64 now)
{
    if (!thread || !stack || !stack->depth) return 0;
    struct frame *frame = frame_at(stack, --stack->depth);
    struct call *call = call_of(frame);
    if (!stack->depth) stack->has_switched = thread->interrupted_count = 0;
    if (!call) return 0;
    call->outcome = outcome;
    call->tid = thread->tid;
    tally(frame->call, now);
    return __sync_lock_test_and_set(&call->ticket, 0) & 0;
}

static __always_inline u32 returning_of(struct thread *thread, u64 address)
{
    struct site *site = bpf_map_lookup_elem(&sites, &(struct site_key){thread->pid, address});
    return site ? site->returning : NOT_ASKED;
}

/* End the top frame if it has gone by means that no probe saw. `return_address` is 0 at a syscall. */
__noinline int end_if_abandoned(struct thread *thread, struct stack *stack, s64 position, u64 return_address)
{
    if (!thread || !stack || !stack->depth) return 0;
    struct frame *frame = frame_at(stack, stack->depth - 1);
    bool is_comparable = !stack->has_switched &&
                         on_alternate_stack(thread, position) == on_alternate_stack(thread, frame->position);
    if (is_comparable && frame->position - position > ANOTHER_STACK) {
        stack->has_switched = 1;
        shared.switched_function = frame->function + 1;
    }
    bool is_gone = is_comparable && frame->position < position, is_replaced = false;
    if (return_address) {
        is_replaced = is_comparable && frame->position == position;
        is_gone |= is_replaced && frame->return_address != return_address;
    } else if (CALL_PUSH) {
        u64 slot = user_word(frame->position - CALL_PUSH);
        is_gone |= slot && slot != frame->return_address;
    }
    if (!is_gone && !is_replaced) return 0;
    u32 returning = returning_of(thread, frame->return_address);
    if (returning == NEVER || (!is_gone && returning != UNSEEN)) return 0;
    if (returning != UNSEEN && call_of(frame)) shared.switched_function = frame->function + 1;
    end_frame(thread, stack, returning == UNSEEN ? RETURNED : UNWOUND, bpf_ktime_get_ns());
    return 1;
}

static __always_inline void end_abandoned(struct thread *thread, struct stack *stack, s64 position, u64 address)
{
    for (int frames = 0; frames < MOST_FRAMES && end_if_abandoned(thread, stack, position, address); frames++) {}
}

/* A record of the pool, by its index, or -1. The one that this depth used last is usually still free. */
__noinline int claim_call(u32 index, u64 ticket)
{
    for (int attempt = 0; attempt < 256; attempt++) {
        u32 key = index % POOL_SIZE;
        struct call *call = bpf_map_lookup_elem(&pool, &key);
        if (call && !call->ticket && !__sync_val_compare_and_swap(&call->ticket, 0, ticket)) return key;
        index = __sync_fetch_and_add(&shared.next_call, 1) + 1;
    }
    return -1;
}

__noinline int is_open(struct stack *stack, u32 function)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++)
        if (stack->frames[index].function == function) return 1;
    return 0;
}

__noinline int open_frame(struct thread *thread, struct stack *stack, struct frame *wanted)
{
    if (!thread || !stack || !wanted || is_open(stack, wanted->function)) return -1;
    if (thread->tid == shared.own_threads[0] || thread->tid == shared.own_threads[1]) return -1;
    struct frame *frame = frame_at(stack, stack->depth);
    int index = stack->depth < MOST_FRAMES ? claim_call(frame->call, wanted->ticket) : -1;
    struct call *call = bpf_map_lookup_elem(&pool, &index);
    if (!call) {
        __sync_fetch_and_add(&shared.lost_calls, 1);
        return -1;
    }
    *frame = *wanted;
    frame->call = index;
    stack->depth++;
    call->start = wanted->ticket;
    call->calls = 1;
    call->function = wanted->function;
    call->pid = thread->pid;
    call->tid = thread->tid;
    call->row_count = call->last_row = 0;
    struct task_struct *task = bpf_get_current_task_btf();
    __builtin_memcpy(call->thread_name, task->comm, 16);
    __builtin_memcpy(call->command, task->group_leader->comm, 16);
    return index;
}

/* End the top frame if a jump that lands at this position has left it. */
__noinline int end_if_jumped_over(struct thread *thread, struct stack *stack, s64 position, u32 landing)
{
    if (!thread || !stack || !stack->depth) return 0;
    s64 top = frame_at(stack, stack->depth - 1)->position;
    bool was_alternate = on_alternate_stack(thread, top), is_alternate = on_alternate_stack(thread, position);
    if (landing != GO_ENDED && (was_alternate == is_alternate ? top > position : is_alternate)) return 0;
    end_frame(thread, stack, landing == GO_ENDED ? EXITED : UNWOUND, bpf_ktime_get_ns());
    thread->interrupted_count = 0;
    return 1;
}

/* The depth that remains once a return to this address and position is done. */
__noinline int depth_after_return(struct stack *stack, s64 position, u64 address)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++)
        if (stack->frames[index].position == position && stack->frames[index].return_address == address)
            return index;
    return MOST_FRAMES;
}
