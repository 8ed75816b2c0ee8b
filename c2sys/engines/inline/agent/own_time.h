/* What is known of a thread's time between its syscalls: how much was on a CPU, and whether it may be sampled now. */
#pragma once
#include "frames.h"
#include "upcall.h"

enum { CLOCK_THREAD_CPUTIME_ID = 3 };
/* The CPU clock costs a syscall to read, so a reading serves for this many nanoseconds. It is renewed sooner as a call
 * begins, so that no quick call has one in its latency; and sooner yet as a call ends that has had one. */
enum { READING_LIFETIME = 1000000, LIFETIME_AT_ENTRY = 500000, LIFETIME_AT_RETURN = 50000 };

/* Give each open call the CPU time since the last reading, as far as that cannot have gone on syscalls. */
RARE void read_cpu_clock(struct known_thread *known, u64 now)
{
    struct { s64 seconds, nanoseconds; } time = {};
    if (region.may_call) agent_syscall(CLOCK_THREAD_CPUTIME_ID, (u64)&time, 0, 0, SYS_CLOCK_GETTIME);
    struct cpu_reading last = known->cpu;
    known->cpu = (struct cpu_reading){now, time.seconds * 1000000000 + time.nanoseconds};
    s64 own = now - last.time - last.in_syscalls, used = known->cpu.used - last.used;
    struct stack *stack = &known->thread.stack;
    for (u32 index = 0; index < MOST_FRAMES && index < stack->depth; index++) {
        struct call *call = call_of(&stack->frames[index]);
        if (!call) continue;
        s64 so_far = now - call->start, share = own < used ? own : used;
        if (!last.used || !known->cpu.used) call->is_cpu_unknown = true;
        else if (share > 0 && so_far > 0) call->on_cpu += share < so_far ? share : so_far;
    }
}

INLINE void check_cpu_clock(struct known_thread *known, u64 now, s64 lifetime)
{
    if ((s64)(now - known->cpu.time) > lifetime && shared.slowest && known->thread.tid) read_cpu_clock(known, now);
}

INLINE void check_cpu_clock_at_site(struct known_thread *known, struct site *site)
{
    struct stack *stack = &known->thread.stack;
    if (site->is_go || !(stack->depth || site->function_count)) return;
    bool is_ending = !site->function_count && known->cpu.time > frame_at(stack, stack->depth - 1)->ticket;
    check_cpu_clock(known, host_quick_now(), is_ending ? LIFETIME_AT_RETURN : site->function_count ? LIFETIME_AT_ENTRY : READING_LIFETIME);
}

/* As the thread leaves the agent, number its stretch of own code. The tracer samples a thread whose number stays the same.
 *
 * Its interrupt would break a syscall. So it first sets `is_awaited`, and a thread that then ends its stretch stops here. */
INLINE void mark_stretch(struct workspace *workspace, struct known_thread *known, bool is_before_syscall)
{
    bool is_wanted = known->thread.stack.depth || region.surveys || shared.has_go;
    if (is_wanted && !is_before_syscall && !known->thread.in_syscall) {
        if (!known->stretch) known->stretch = ++known->stretch_count;
        return;
    }
    *(volatile u64 *)&known->stretch = 0;
    if (*(volatile u64 *)&known->is_awaited) make_upcall(workspace, AWAIT_SAMPLE, 0);
}
