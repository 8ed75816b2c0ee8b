/* Charging syscalls to open calls. */
#pragma once
#include "frames.h"
#include "goroutines.h"

enum { EINTR = 4 };

/* Count an error by its errno. One that finds no room is still in its row's count. */
SEPARATE int charge_failure(struct call *call, u32 kind, u32 count)
{
    for (u32 index = 0; call && index < MOST_FAILURES; index++) {
        struct failure *failure = &call->failures[index];
        if (index >= call->failure_count) {
            if (count != 1) break;
            *failure = (struct failure){kind};
            BARRIER();
            call->failure_count = index + 1;
        }
        if (failure->kind == kind) return (failure->count += count) & 0;
    }
    return 0;
}

HOT int charge_call(struct call *call, struct charge *charge)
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
        BARRIER();
        call->row_count = index + 1;
    }
    call->last_row = index;
    row->count += charge->count;
    row->errors += charge->errors;
    row->time += charge->time;
    row->results += charge->result;
    if (!charge->count && charge->time + charge->earlier > call->too_short) note_time(call, charge);
    if (charge->errors) charge_failure(call, index << 16 | charge->error, charge->errors);
    /* Only as a syscall ends, when no row is waiting for its result. A signal handler may need the rest. */
    if (!charge->count && (call->row_count > MOST_ROWS * 3 / 4 || call->failure_count > MOST_FAILURES * 3 / 4)) host_spill(call);
    return 0;
}

HOT int charge_stack(struct stack *stack, struct charge *charge, u32 tid)
{
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++) {
        struct call *call = call_of(&stack->frames[index]);
        if (!call) continue;
        call->tid = tid;
        charge_call(call, charge);
    }
    return 0;
}

INLINE bool is_in_call(struct thread *thread)
{
    return thread->stack.depth || thread->goroutine.goroutine;
}

RARE void charge_goroutine(struct thread *thread, struct charge *charge)
{
    charge_stack(host_goroutine(thread, thread->goroutine.goroutine), charge, thread->tid);
}

INLINE void charge_thread(struct thread *thread, struct charge charge)
{
    if (!thread->syscall.is_counted) return;
    charge_stack(&thread->stack, &charge, thread->tid);
    if (thread->goroutine.goroutine) {
        struct charge copy = charge; /* So that the first can stay in registers. */
        charge_goroutine(thread, &copy);
    }
}

INLINE struct syscall *last_interrupted(struct thread *thread, u64 pc, u64 sp)
{
    u32 index = thread->interrupted_count - 1;
    PIN(index);
    struct syscall *last = &thread->interrupted[index % MOST_INTERRUPTED];
    return thread->interrupted_count && last->pc == pc && last->sp == sp ? last : NULL;
}

/* Mark the open calls as having spawned, unless Go's scheduler, on its own stack, starts a thread for itself. */
RARE void note_clone(struct thread *thread, u64 sp)
{
    u64 goroutine = thread->goroutine.goroutine;
    mark_spawned(&thread->stack);
    if (goroutine && runs_on(goroutine, sp)) mark_spawned(host_goroutine(thread, goroutine));
}

INLINE bool is_selected(u32 id)
{
    if (!shared.has_filter) return true;
    return host_is_listed(id) ? !shared.is_filter_negated : shared.is_filter_negated;
}

/* Count a syscall that begins. `pc` is the instruction after it. */
INLINE void begin_syscall(struct thread *thread, u32 id, u64 pc, u64 sp, bool is_counted)
{
    struct syscall *last = last_interrupted(thread, pc, sp);
    thread->in_syscall = 1;
    if (last && (last->id == id || id == SYS_RESTART)) {
        /* It was taken for a failure when it was interrupted. */
        thread->syscall = *last;
        thread->interrupted_count--;
        charge_thread(thread, (struct charge){thread->syscall.id, .errors = -1, .error = EINTR});
    } else {
        /* Reading the stack is dear. A frame that goes unnoticed now is warned of later. */
        /* At sigreturn the handler's frame has gone too, though its return can take no probe. */
        if (sp != thread->syscall.sp || id == SYS_SIGRETURN)
            for (int frames = 0; frames < MOST_FRAMES && end_if_abandoned(thread, sp + (id == SYS_SIGRETURN)); frames++) {}
        if (id == SYS_CLONE || id == SYS_CLONE3 || IS_FORK(id)) note_clone(thread, sp);
        thread->syscall = (struct syscall){pc, sp, .id = id, .is_counted = is_counted};
        charge_thread(thread, (struct charge){id, .count = 1});
    }
    thread->syscall.start = host_quick_now();
}

INLINE u64 first_start(struct syscall *syscall) { return syscall->earlier ? syscall->began : syscall->start; }

/* End a failed syscall, or a sigreturn. After that, `pc` and `sp` are those of the code that the signal interrupted. */
RARE void end_without_result(struct thread *thread, s64 result, u64 time, u64 pc, u64 sp)
{
    struct syscall *syscall = &thread->syscall;
    if (syscall->id == SYS_SIGRETURN) {
        charge_thread(thread, (struct charge){SYS_SIGRETURN, .time = time, .start = syscall->start});
        if (thread->stack.handler_count) thread->stack.handler_count--;
        if (last_interrupted(thread, pc, sp)) thread->interrupted_count--; /* It has failed for good. */
        return;
    }
    bool is_restarting = result == -512 || result == -513 || result == -514 || result == -516;
    u32 error = is_restarting ? EINTR : -result & 4095;
    charge_thread(thread, (struct charge){syscall->id, 0, 1, error, time, 0, first_start(syscall), syscall->earlier});
    if (is_restarting) {
        syscall->began = first_start(syscall);
        syscall->earlier += time;
        u32 index = thread->interrupted_count++;
        PIN(index);
        thread->interrupted[index % MOST_INTERRUPTED] = thread->syscall;
    }
}

/* Returns how long it has taken. */
INLINE u64 end_syscall(struct thread *thread, s64 result, u64 pc, u64 sp)
{
    thread->in_syscall = 0;
    s64 elapsed = host_quick_now() - thread->syscall.start;
    u64 time = elapsed > 0 ? elapsed : 0;
    if ((result < 0 && result > -4096) || thread->syscall.id == SYS_SIGRETURN)
        end_without_result(thread, result, time, pc, sp);
    else
        charge_thread(thread, (struct charge){thread->syscall.id, 0, 0, 0, time, result, first_start(&thread->syscall), thread->syscall.earlier});
    return time;
}
