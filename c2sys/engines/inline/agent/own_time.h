/* What is known of a thread's time between its syscalls: how much was on a CPU, and whether it may be sampled now. */
#pragma once
#include "frames.h"
#include "upcall.h"

enum { CLOCK_THREAD_CPUTIME_ID = 3 };
/* The CPU clock costs a syscall to read, so a reading serves for this many nanoseconds. It is renewed sooner as a call
 * begins, so that no quick call has one in its latency. */
enum { READING_LIFETIME = 1000000, LIFETIME_AT_ENTRY = 500000 };

/* `share` is the CPU time since the last reading, as far as that cannot have gone on syscalls. */
INLINE void add_cpu_time(struct call *call, s64 share, u64 now, bool is_known)
{
    s64 so_far = call ? now - call->start : 0;
    if (so_far <= 0) return;
    if (!is_known) call->is_cpu_unknown = true;
    else if (share > 0) call->on_cpu += share < so_far ? share : so_far;
}

/* Give the CPU time since the last reading to the thread's open calls, and to one that has just left its stack. */
RARE void read_cpu_clock(struct known_thread *known, u64 now, struct call *ending)
{
    struct { s64 seconds, nanoseconds; } time = {};
    if (region.may_call && shared.slowest) agent_syscall(CLOCK_THREAD_CPUTIME_ID, (u64)&time, 0, 0, SYS_CLOCK_GETTIME);
    struct cpu_reading last = known->cpu;
    known->cpu = (struct cpu_reading){now, time.seconds * 1000000000 + time.nanoseconds};
    s64 own = now - last.time - last.in_syscalls, used = known->cpu.used - last.used, share = own < used ? own : used;
    struct stack *stack = &known->thread.stack;
    add_cpu_time(ending, share, now, last.used && known->cpu.used);
    for (u32 index = 0; index < MOST_FRAMES && index < stack->depth; index++)
        add_cpu_time(call_of(&stack->frames[index]), share, now, last.used && known->cpu.used);
}

INLINE void check_cpu_clock(struct known_thread *known, u64 now, s64 lifetime, struct call *ending)
{
    if ((s64)(now - known->cpu.time) > lifetime) read_cpu_clock(known, now, ending);
}

INLINE void host_begin_call(struct call *call)
{
    check_cpu_clock(own_workspace()->known, call->start, LIFETIME_AT_ENTRY, NULL);
    if (region.explains) clear_details(call);
}

/* A call that has had a reading gets a last one, for the time since. */
INLINE void host_end_call(struct call *call, u64 now)
{
    struct known_thread *known = own_workspace()->known;
    check_cpu_clock(known, now, known->cpu.time > call->ticket ? 0 : READING_LIFETIME, call);
    if (region.explains) offer_call(call, now);
}

/* As the thread leaves the agent, number its stretch of own code. The tracer samples a thread whose number stays the same.
 *
 * Its interrupt would break a syscall. So it first sets `is_awaited`, and a thread that then ends its stretch stops here. */
INLINE void mark_stretch(struct workspace *workspace, struct known_thread *known, bool is_before_syscall)
{
    bool is_wanted = known->thread.stack.depth || region.surveys || shared.has_go;
    if (is_wanted && !is_before_syscall && !known->thread.in_syscall) {
        if (known->stretch) return;
        *(volatile u64 *)&known->stretch = ++known->stretch_count;
        if (*(volatile u64 *)&region.wakes_tracer) make_upcall(workspace, FOR_SAMPLER, 0);
        return;
    }
    *(volatile u64 *)&known->stretch = 0;
    if (*(volatile u64 *)&known->is_awaited) make_upcall(workspace, FOR_SAMPLER, 0);
}
