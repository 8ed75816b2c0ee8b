/* The agent: what a thread runs when it takes one of the inline engine's jumps. agent.S has brought it here. */
#include "sites.h"
#include "syscalls.h"

/* A later attach knows by this that it can use the agent which it finds. */
__attribute__((section(".signature"), used)) const char signature[128] = "c2sys agent " SOURCE_DIGEST;

enum { SIGWINCH = 28, SIG_SETMASK = 2, PROT_EXEC = 4, CLONE_UNTRACED = 0x800000 };
enum { PR_SET_NAME = 15, PR_SET_SECCOMP = 22, PR_SET_SYSCALL_USER_DISPATCH = 59 };
/* In place of the pc of a syscall that another fiber made. */
#define BEFORE_SWITCH 1
#define NO_MASK (~0ULL)
/* Keeps a thread's id apart from any thread pointer. */
#define BY_ID (1ULL << 63)

INLINE bool has_tracer(void)
{
    return control.tracer && *(volatile u32 *)control.tracer & TRACER_ID_MASK;
}

/* Stop for the tracer, which clears the reason. With no tracer SIGWINCH does nothing, whereas a trap would be fatal;
 * so the trap is only for a process in which a seccomp filter might forbid these syscalls. */
RARE void summon(volatile struct context *context, u32 reason)
{
    if (!has_tracer()) return;
    context->reason = reason;
    if (region.may_call) {
        u64 others = ~(1ULL << (SIGWINCH - 1));
        agent_syscall(SIG_SETMASK, (u64)&others, (u64)&context->mask, 8, SYS_SIGPROCMASK);
        agent_kill(agent_syscall(0, 0, 0, 0, SYS_GETPID), agent_syscall(0, 0, 0, 0, SYS_GETTID), SIGWINCH);
        if (context->reason) agent_syscall(SIG_SETMASK, (u64)&context->mask, 0, 8, SYS_SIGPROCMASK);
    } else {
        agent_trap();
    }
    context->reason = NO_REASON;
}

/* The tracer has kept a signal back. It takes the thread out of the agent from here, unless it has died. */
void agent_hand_over(struct context *context)
{
    summon(context, HAND_OVER);
    if (region.may_call) agent_syscall(SIG_SETMASK, (u64)&context->held_mask, 0, 8, SYS_SIGPROCMASK);
    context->hold = 0;
}

INLINE bool may_bring_calls(struct site *site)
{
    return site && (site->function_count || site->watch == UCONTEXT || site->watch == FCONTEXT);
}

/* A thread is known by its thread pointer, or by its id if another has the same one, as a vfork child does. */
LOCAL u64 identify(struct context *context, struct stub *stub)
{
    u64 key = context->thread_pointer, version = __atomic_load_n(&region.bindings_version, __ATOMIC_ACQUIRE);
    u64 number = key ? look_up(region.bindings, THREAD_INDEX, key) : AMBIGUOUS;
    bool must_know = may_bring_calls(site_numbered(stub->site));
    if (number == AMBIGUOUS) {
        key = region.may_call ? BY_ID | agent_syscall(0, 0, 0, 0, SYS_GETTID) : 0;
        number = key ? look_up(region.bindings, THREAD_INDEX, key) : UNBOUND;
        must_know |= context->thread_pointer != 0;
    } else if (number != UNBOUND) {
        context->last = (struct binding){key, version, number};
    }
    if (number != UNBOUND || !(must_know || region.identifies_all)) return number;
    context->key = key;
    context->answer = NOBODY;
    summon(context, IDENTIFY);
    return ((volatile struct context *)context)->answer;
}

/* A thread nearly always gets the context that it had last. Thread 0 stands for all that have no calls. */
INLINE struct known_thread *find_thread(struct context *context, struct stub *stub)
{
    struct binding *last = &context->last;
    bool is_known = last->key == context->thread_pointer && last->version == region.bindings_version;
    struct known_thread *known = &region.threads[(is_known ? last->number : identify(context, stub)) % MOST_THREADS];
    __asm__("" : "+r"(known)); /* The compiler would otherwise work the address out again for each field. */
    return known;
}

INLINE bool read_source(struct source *source, struct registers *registers, u64 *value)
{
    *value = source->from_register == IS_CONSTANT ? source->constant : register_at(registers, source->from_register);
    return source->from_register != IS_UNKNOWN;
}

/* Outside a call, agent.S lets every other syscall pass without coming here. */
__attribute__((visibility("hidden"))) const bool may_concern_tracer[CONCERNS_SIZE] = {
    [SYS_MMAP] = 1, [SYS_MPROTECT] = 1, [SYS_PKEY_MPROTECT] = 1, [SYS_PRCTL] = 1,
    [SYS_CLONE] = 1, [SYS_CLONE3] = 1, [SYS_SECCOMP] = 1,
};

/* Whether the syscall may bring code that has no probes, a seccomp filter, a new name, or a child with no tracer. */
RARE bool concerns_tracer(struct stub *stub, struct registers *registers, u32 number)
{
    u64 value;
    switch (number) {
    case SYS_MMAP: case SYS_MPROTECT: case SYS_PKEY_MPROTECT:
        return region.watches_code && (!read_source(&stub->third, registers, &value) || value & PROT_EXEC);
    case SYS_PRCTL:
        return !read_source(&stub->first, registers, &value) || (u32)value == PR_SET_NAME ||
               (u32)value == PR_SET_SECCOMP || (u32)value == PR_SET_SYSCALL_USER_DISPATCH;
    case SYS_CLONE:
        return !read_source(&stub->first, registers, &value) || value & CLONE_UNTRACED;
    case SYS_CLONE3:
        return !read_source(&stub->first, registers, &value) || user_word(value) & CLONE_UNTRACED;
    }
    return number == SYS_SECCOMP;
}

INLINE bool ends_syscall(struct thread *thread, u64 address)
{
    struct site *site = host_site(thread, address);
    return site && site->ends_syscall;
}

/* The first time that the wrapper will return to an address, the tracer must probe that. If it cannot, the result is
 * false, and the tracer counts the syscall itself. What follows the call of an exit may be no code. */
LOCAL bool prepare_caller(struct context *context, struct thread *thread, u32 number, u64 return_slot)
{
    u64 address = stack_word(return_slot);
    if (number == SYS_EXIT || number == SYS_EXIT_GROUP || ends_syscall(thread, address)) return true;
    context->key = address;
    summon(context, NEW_CALLER);
    return ends_syscall(thread, address);
}

/* After a signal, a thread may take the same jump again. */
INLINE bool has_begun_syscall(struct stub *stub, struct thread *thread)
{
    return thread->in_syscall && thread->syscall.pc == stub->address + stub->before_distance;
}

INLINE void before_syscall(struct context *context, struct stub *stub, struct thread *thread)
{
    struct registers *registers = &context->registers;
    u64 number, pc = stub->address + stub->before_distance, sp = registers->values[SP];
    read_source(&stub->number, registers, &number);
    if (may_concern_tracer[number % CONCERNS_SIZE] && !(stub->flags & IS_32_BIT) && concerns_tracer(stub, registers, number)) {
        context->key = (u32)number;
        summon(context, AT_SYSCALL);
    }
    /* No probe can run after this munmap, so the tracer counts it, and the exit that follows. */
    if (stub->flags & UNMAPS_STACK) {
        context->key = (u32)number;
        if (thread->stack.depth) summon(context, AT_SYSCALL);
        return;
    }
    /* The tracer follows a thread through its signal handlers, and counts each sigreturn itself. */
    if (!thread->tid || (number == SYS_SIGRETURN && !(stub->flags & IS_32_BIT))) return;
    if (region.go_offset) find_goroutine(thread, region.go_offset, registers->values[GOROUTINE], sp);
    if (!is_in_call(thread) || has_begun_syscall(stub, thread)) return;
    u32 id = stub->flags & IS_32_BIT ? number | COMPAT_FLAG : number;
    if (stub->flags & ENDS_IN_CALLER && !prepare_caller(context, thread, id, sp + (stub->flags >> RETURN_OFFSET_SHIFT))) return;
    begin_syscall(thread, id, pc, sp);
}

INLINE void after_syscall(struct context *context, struct stub *stub, struct thread *thread)
{
    u64 pc = stub->address - stub->after_distance;
    bool is_awaited = thread->syscall.pc == pc || thread->syscall.pc == BEFORE_SWITCH;
    if (thread->in_syscall && is_awaited)
        end_syscall(thread, context->registers.values[RESULT], pc, 0);
    else if (thread->stack.depth && !is_awaited && !(stub->flags & HAS_OTHER_WAY_IN))
        __sync_fetch_and_add(&shared.lost_syscalls, 1); /* Something has jumped past the probe before it. */
}

INLINE bool is_crowded(void)
{
    struct sums *sums = &region.sums[shared.epoch & 1];
    return sums->group_count > GROUP_INDEX * 3 / 8 || shared.buckets[shared.epoch & 1] > LATENCY_INDEX * 3 / 8;
}

LOCAL void serve_site(struct context *context, struct stub *stub, struct thread *thread)
{
    struct site *site = site_numbered(stub->site);
    if (!site) return;
    context->registers.values[PC] = stub->address;
    context->summons.is_watch = 0;
    /* A switch of fibers follows a syscall too, and may come before the probe that would end it. */
    bool is_switch = site->watch == UCONTEXT && thread->tid;
    bool follows_syscall = thread->in_syscall && !(stub->flags & BEFORE_SYSCALL && has_begun_syscall(stub, thread));
    if (follows_syscall && (site->ends_syscall || is_switch)) end_syscall(thread, context->registers.values[RESULT], 0, 0);
    if (is_switch) thread->syscall.pc = BEFORE_SWITCH;
    /* A call cannot return in the middle of a syscall, so something has got past the probe after one. */
    if (site->returns_to && follows_syscall && thread->in_syscall) {
        thread->in_syscall = 0;
        __sync_fetch_and_add(&shared.lost_syscalls, 1);
    }
    if (at_site(thread, site, &context->registers, &context->summons) || (region.audits && context->summons.ticket))
        summon(context, AT_SITE);
    else if (site->returns_to && is_crowded())
        summon(context, CROWDED);
}

/* To be counted for too long only makes a lane slower. So a thread leaves its lane at its next syscall outside a call,
 * and calls that follow one another pay for no atomic step here. */
INLINE void update_lane(struct known_thread *known, u64 thread_pointer, bool is_syscall)
{
    bool is_open = known->thread.stack.depth || known->thread.in_syscall;
    if (is_open && !known->lane) {
        known->lane = 1 + (thread_pointer * THREAD_POINTER_MIX >> (64 - FIRST_CONTEXT_BITS));
        __sync_fetch_and_add(&region.lanes[(known->lane - 1) % LANES].threads_in_calls, 1);
    } else if (!is_open && known->lane && is_syscall) {
        __sync_fetch_and_sub(&region.lanes[(known->lane - 1) % LANES].threads_in_calls, 1);
        known->lane = 0;
    }
}

void agent_main(struct context *context, u64 return_address)
{
    /* Where the vDSO has no clock of its own to read, it makes a syscall, and that has probes too. */
    if (context->registers.values[SP] - (u64)contexts < sizeof contexts) return;
    struct stub *stub = (struct stub *)(return_address & -STUB_SIZE);
    context->mask = NO_MASK;
    struct known_thread *known = find_thread(context, stub);
    struct thread *thread = &known->thread;
    if (known->is_busy) return summon(context, COLLISION);
    if (thread->tid) known->is_busy = 1;
    if (stub->flags & AFTER_SYSCALL) after_syscall(context, stub, thread);
    if (stub->site) serve_site(context, stub, thread);
    if (stub->flags & BEFORE_SYSCALL) before_syscall(context, stub, thread);
    if (!thread->tid) return;
    update_lane(known, context->thread_pointer, !stub->site);
    known->is_busy = 0;
}
