/* Explaining a syscall once it has turned out to be slow. The stack is the same after it as before, so quick ones pay nothing. */
#pragma once
#include "explain.h"

/* In place of the address of a path. */
#define UNKNOWN_PATH (~0ULL)

/* Another thread may give a descriptor, or the current folder, a new meaning while a syscall waits on the old one. */
LOCAL void note_replacement(struct stub *stub, u32 number)
{
    u64 descriptor = AT_FDCWD;
    bool is_dup = number == SYS_DUP2 || number == SYS_DUP3, is_one = number == SYS_CHDIR || number == SYS_FCHDIR;
    if (is_dup || number == SYS_CLOSE) is_one = read_source(stub, FIRST_ARGUMENT + is_dup, &descriptor);
    else if (!is_one && number != SYS_CLOSE_RANGE) return;
    __sync_fetch_and_add(&region.replacements[is_one ? (u32)descriptor % REPLACEMENT_COUNTS : REPLACEMENT_COUNTS], 1);
}

INLINE u32 replacements_of(u8 subject, u32 first_argument)
{
    u32 descriptor = subject == 'p' ? (u32)AT_FDCWD : first_argument;
    return FRESH(region.replacements[descriptor % REPLACEMENT_COUNTS]) + FRESH(region.replacements[REPLACEMENT_COUNTS]);
}

static u64 noted_file(struct known_thread *known, struct explainer *own, u8 subject)
{
    if (subject == 'p') return named_file(own, AT_FDCWD, known->noted_first, LONGEST_PATH);
    if (subject == 'a' && known->noted_second == UNKNOWN_PATH) return 0;
    if (subject == 'a' && !is_empty_path(known->noted_second)) return named_file(own, known->noted_first, known->noted_second, LONGEST_PATH);
    return name_of(own, known->noted_first).file;
}

/* Returns the file of the syscall that has just ended, by the arguments that were noted before it, or 0. */
static u64 subject_of(struct known_thread *known, struct explainer *own)
{
    struct syscall *syscall = &known->thread.syscall;
    u8 subject = known->noted_pc == syscall->pc && known->noted_sp == syscall->sp ? shape_of(syscall->id)->subject : 0;
    u64 file = subject ? noted_file(known, own, subject) : 0;
    return replacements_of(subject, known->noted_first) == known->noted_replacements ? file : 0;
}

/* Returns the call's note of the syscall that has just ended, if that is among its longest. */
INLINE struct timed_syscall *last_if_long(struct call *call, u64 time)
{
    u32 longer = 0, last = call->timed_count - 1;
    if (last >= MOST_TIMED || call->timed[last].time != time) return NULL;
    for (u32 index = 0; index < last; index++) longer += call->timed[index].time >= time;
    return longer < MOST_LONGEST ? &call->timed[last] : NULL;
}

/* `top` is where the stack's positions are counted from. */
static void explain_in_calls(struct known_thread *known, struct stack *stack, u64 top, u64 time)
{
    struct workspace *workspace = own_workspace();
    struct explainer *own = explainer_of(&known->thread);
    u64 file = 0;
    for (u32 index = 0; stack && index < MOST_FRAMES && index < stack->depth; index++) {
        struct frame *frame = &stack->frames[index];
        struct call *call = call_of(frame);
        struct timed_syscall *timed = call ? last_if_long(call, time) : NULL;
        struct site *site = timed ? host_site(NULL, frame->address) : NULL;
        if (!site) continue;
        struct frame *own_frame = own_frame_of(stack, frame);
        workspace->stack_end = !own_frame || stack->handler_count || stack->has_switched ? 0 : own_frame->position + top;
        timed->stack = take_stack_of_call(own, own_frame, top, site);
        if (!shuns_stops()) timed->file = file = file ?: subject_of(known, own);
    }
}

/* Give the syscall its stack and its file, in each call that has it among its longest. */
RARE void explain_slow_syscall(struct workspace *workspace, struct known_thread *known, u64 time)
{
    struct thread *thread = &known->thread;
    u64 now = host_quick_now(), goroutine = thread->goroutine.goroutine;
    begin_explaining(now);
    workspace->checked_page = 0;
    workspace->page_tag = region.explains ? 0 : mix(now, thread->tid);
    explain_in_calls(known, &thread->stack, 0, time);
    if (goroutine) explain_in_calls(known, host_goroutine(thread, goroutine), stack_word(goroutine + STACK_TOP_OFFSET), time);
    workspace->page_tag = 0;
    if (slots_in_use() > tables.log_slots * 3 / 4) make_upcall(workspace, CROWDED, 0);
    leave_out_time(workspace, thread);
}
