/* Charging syscalls to open calls. Every task on the machine passes here, so the way out comes first. */
#pragma once
#include "frames.h"

struct charge { u32 id, count, errors; u64 time; };

__noinline int charge_call(struct call *call, struct charge *charge)
{
    if (!call || !charge) return 0;
    u64 index = call->last_row;
    if (index >= MOST_ROWS || index >= call->row_count || call->rows[index].id != charge->id)
        for (index = 0; index < MOST_ROWS && index < call->row_count && call->rows[index].id != charge->id; index++) {}
    PIN(index);
    if (index >= MOST_ROWS) return __sync_fetch_and_add(&shared.lost_syscalls, charge->count) & 0;
    struct row *row = &call->rows[index];
    if (index >= call->row_count) {
        if (!charge->count) return 0;
        *row = (struct row){charge->id};
        call->row_count = index + 1;
    }
    call->last_row = index;
    row->count += charge->count;
    row->errors += charge->errors;
    row->time += charge->time;
    return 0;
}

__noinline int charge_stack(struct stack *stack, struct charge *charge, u32 tid)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++) {
        struct call *call = call_of(&stack->frames[index]);
        if (!call) continue;
        call->tid = tid;
        charge_call(call, charge);
    }
    return 0;
}

static __always_inline void charge_thread(struct thread *thread, struct charge charge)
{
    if (!thread->syscall.is_counted) return;
    charge_stack(&thread->stack, &charge, thread->tid);
    if (thread->goroutine.goroutine)
        charge_stack(bpf_map_lookup_elem(&goroutines, &thread->goroutine), &charge, thread->tid);
}

static __always_inline bool runs_on(u64 goroutine, u64 sp)
{
    return user_word(goroutine) <= sp && sp < user_word(goroutine + STACK_TOP_OFFSET);
}

/* A goroutine may move to a thread that no probe has yet seen. */
static __always_inline struct thread *go_thread(struct task_struct *task, struct pt_regs *regs)
{
    u64 *offset = bpf_map_lookup_elem(&go_offsets, &(u64){go_process(task)});
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, offset ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
    if (!thread || !offset) return thread;
    refresh(thread, task);
    if (!thread->machine) {
        /* A new thread starts with its parent's goroutine in the register, and C code has anything there. */
        u64 goroutine = USER_GOROUTINE(regs), machine = user_word(goroutine + MACHINE_OFFSET);
        u64 scheduler = user_word(machine);
        if (machine && user_word(scheduler + MACHINE_OFFSET) == machine &&
            (runs_on(goroutine, regs->sp) || runs_on(scheduler, regs->sp)))
            thread->machine = machine;
    }
    thread->goroutine.goroutine = thread->machine ? user_word(thread->machine + *offset) : 0;
    if (!bpf_map_lookup_elem(&goroutines, &thread->goroutine)) thread->goroutine.goroutine = 0;
    return thread;
}

static __always_inline struct syscall *last_interrupted(struct thread *thread, struct pt_regs *regs)
{
    u32 index = thread->interrupted_count - 1;
    PIN(index);
    struct syscall *last = &thread->interrupted[index % MOST_INTERRUPTED];
    return thread->interrupted_count && last->pc == USER_PC(regs) && last->sp == regs->sp ? last : NULL;
}

static __always_inline void begin_syscall(struct thread *thread, struct task_struct *task, struct pt_regs *regs, u32 id)
{
    if (IS_32_BIT(task)) id |= COMPAT_FLAG;
    struct syscall *last = last_interrupted(thread, regs);
    thread->in_syscall = 1;
    if (last && (last->id == id || IS_RESTART_SYSCALL(id))) {
        /* It was taken for a failure when it was interrupted. */
        thread->syscall = *last;
        thread->interrupted_count--;
        charge_thread(thread, (struct charge){thread->syscall.id, .errors = -1});
    } else {
        bool is_selected = !shared.has_filter;
        if (!is_selected && bpf_map_lookup_elem(&filter, &id))
            is_selected = !shared.is_filter_negated;
        else if (!is_selected)
            is_selected = shared.is_filter_negated;
        /* Reading the stack is a tenth of the cost. A frame that goes unnoticed now is warned of later. */
        /* At sigreturn the handler's frame has gone too, though its return into the vDSO can take no probe. */
        if (regs->sp != thread->syscall.sp || id == SIGRETURN)
            end_abandoned(thread, &thread->stack, regs->sp + (id == SIGRETURN), 0);
        thread->syscall = (struct syscall){USER_PC(regs), regs->sp, 0, id, is_selected && !IS_PROBE_SYSCALL(id)};
        charge_thread(thread, (struct charge){id, .count = 1});
    }
    thread->syscall.start = bpf_ktime_get_ns();
}

SEC("tp_btf/sys_enter")
int on_syscall_entry(u64 *context)
{
    struct pt_regs *regs = (void *)context[0];
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = shared.has_go ? go_thread(task, regs) : bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread || !(thread->stack.depth || thread->goroutine.goroutine)) return 0;
    refresh(thread, task);
    begin_syscall(thread, task, regs, context[1]);
    return 0;
}

SEC("tp_btf/sys_exit")
int on_syscall_exit(u64 *context)
{
    struct pt_regs *regs = (void *)context[0];
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread) return 0;
    if (!thread->in_syscall) {
        if (!thread->stack.depth && !thread->goroutine.goroutine) return 0;
        /* A seccomp filter has refused it, which skips the tracepoint at entry. */
        begin_syscall(thread, task, regs, SYSCALL_NUMBER(regs));
    }
    s64 result = context[1];
    bool is_sigreturn = thread->syscall.id == SIGRETURN;
    thread->in_syscall = 0;
    charge_thread(thread, (struct charge){thread->syscall.id, 0, !is_sigreturn && result < 0 && result > -4096,
                                          bpf_ktime_get_ns() - thread->syscall.start});
    if (is_sigreturn) {
        if (last_interrupted(thread, regs)) thread->interrupted_count--; /* It has failed for good. */
    } else if (result == -512 || result == -513 || result == -514 || result == -516) {
        u32 index = thread->interrupted_count++;
        PIN(index);
        thread->interrupted[index % MOST_INTERRUPTED] = thread->syscall;
    }
    return 0;
}
