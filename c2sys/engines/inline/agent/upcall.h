/* Stopping for the tracer, in a way that does nothing if the tracer has just been killed. */
#pragma once
#include "host.h"

enum { SIGPIPE = 13, SIGCHLD = 17, SIGURG = 23, SIGWINCH = 28, SIGSYS = 31, SIG_DFL = 0, SIG_IGN = 1, SIG_SETMASK = 2 };
/* Every C library keeps the first real-time signal to itself, and has a handler for it only while it needs one. */
enum { SIGRESERVED = 32 };

#define NO_MASK (~0ULL)
#define SIGNAL_BIT(signal) (1ULL << ((signal) - 1))

struct action { u64 handler, flags, restorer, mask; };

INLINE u64 handler_of(u32 signal)
{
    struct action action = {~0ULL};
    agent_syscall(signal, 0, (u64)&action, 8, SYS_SIGACTION);
    return action.handler;
}

/* Have the reserved signal ignored. posix_spawn starts every program that way, so none can mind that. */
INLINE bool ignore_reserved_signal(void)
{
    struct action ignoring = {SIG_IGN}, old = {};
    if (agent_syscall(SIGRESERVED, (u64)&ignoring, (u64)&old, 8, SYS_SIGACTION)) return false;
    if (old.handler > SIG_IGN) agent_syscall(SIGRESERVED, (u64)&old, 0, 8, SYS_SIGACTION); /* It has only just come. */
    return old.handler <= SIG_IGN;
}

/* Returns a signal that the process ignores. One that is pending will not do, since the two would be merged. */
static u32 harmless_signal(void)
{
    static const u8 ignored_by_default[] = {SIGWINCH, SIGURG, SIGCHLD};
    u64 pending = 0;
    agent_syscall((u64)&pending, 8, 0, 0, SYS_SIGPENDING);
    for (u32 at = 0; at < sizeof ignored_by_default; at++) {
        u32 signal = ignored_by_default[at];
        if (!(pending & SIGNAL_BIT(signal)) && handler_of(signal) <= SIG_IGN) return signal;
    }
    if (!(pending & SIGNAL_BIT(SIGPIPE)) && handler_of(SIGPIPE) == SIG_IGN) return SIGPIPE;
    /* Go catches every signal. It would never preempt a thread again if its SIGURG were merged with ours. */
    if (region.is_go) return SIGCHLD;
    if (pending & SIGNAL_BIT(SIGRESERVED)) return SIGURG;
    u64 reserved = handler_of(SIGRESERVED);
    return reserved == SIG_IGN || (reserved == SIG_DFL && ignore_reserved_signal()) ? SIGRESERVED : SIGURG;
}

/* Stop for a harmless signal. It is let in only once pending, so that it comes before one sent to the whole process.
 * SIGSYS stays unblocked: it tells the tracer of a sandbox, and the kernel would reset its action otherwise. */
INLINE void stop_by_signal(volatile struct workspace *workspace)
{
    u64 blocked = ~SIGNAL_BIT(SIGSYS);
    if (agent_syscall(SIG_SETMASK, (u64)&blocked, (u64)&workspace->mask, 8, SYS_SIGPROCMASK)) return;
    workspace->signal = harmless_signal();
    s64 pid = agent_syscall(0, 0, 0, 0, SYS_GETPID), tid = agent_syscall(0, 0, 0, 0, SYS_GETTID);
    if (agent_syscall(pid, tid, workspace->signal, 0, SYS_TGKILL)) /* A real-time signal needs room in a queue. */
        agent_syscall(pid, tid, workspace->signal = SIGURG, 0, SYS_TGKILL);
    blocked &= ~SIGNAL_BIT(workspace->signal);
    agent_unblock(SIG_SETMASK, (u64)&blocked, 0, 8, SYS_SIGPROCMASK);
    agent_syscall(SIG_SETMASK, (u64)&workspace->mask, 0, 8, SYS_SIGPROCMASK);
    workspace->mask = NO_MASK;
}

/* Returns whether a tracer would answer. One that is letting go has turned the agent off, and only hands over. */
INLINE bool has_tracer(u32 reason)
{
    return (*(u32 *volatile *)&control.tracer || reason == HAND_OVER) && *(volatile u32 *)&region.tracer & TRACER_ID_MASK;
}

/* Stop for the tracer, which clears the reason. A trap is fatal with no tracer, so it is only for a process whose
 * sandbox might forbid the syscalls. */
static __attribute__((noinline, cold)) void make_upcall(volatile struct workspace *workspace, u32 reason, u64 key)
{
    if (!has_tracer(reason)) return;
    u64 start = host_now();
    workspace->key = key;
    workspace->mask = NO_MASK;
    workspace->reason = reason;
    if (region.may_call) stop_by_signal(workspace);
    if (workspace->reason && !*(volatile u32 *)&region.may_call && has_tracer(reason)) agent_trap();
    workspace->reason = NO_REASON;
    workspace->stopped += host_now() - start;
}

/* Let the tracer take the thread out and deliver the signal that it holds. If it has died, raise the signal again. */
void agent_hand_over(struct workspace *workspace)
{
    make_upcall(workspace, HAND_OVER, 0);
    workspace->hold = 0;
    if (!region.may_call) return;
    s64 pid = agent_syscall(0, 0, 0, 0, SYS_GETPID), tid = agent_syscall(0, 0, 0, 0, SYS_GETTID);
    agent_syscall(pid, tid, workspace->held_details[0], (u64)workspace->held_details, SYS_TGSIGQUEUEINFO);
    agent_syscall(SIG_SETMASK, (u64)&workspace->held_mask, 0, 8, SYS_SIGPROCMASK);
}
