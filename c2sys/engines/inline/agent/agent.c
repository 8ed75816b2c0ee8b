/* The agent: what a thread runs when it takes one of the inline engine's jumps. agent.S has brought it here. */
#include "sites.h"
#include "upcall.h"
#include "syscalls.h"
#include "own_time.h"
#include "python_events.h"
#include "slow.h"

/* A later attach knows by this that it can use the agent which it finds. */
__attribute__((section(".signature"), used)) const char signature[128] = "c2sys agent " SOURCE_DIGEST;

enum { SHM_EXEC = 0100000, CLONE_UNTRACED = 0x800000, READ_IMPLIES_EXEC = 0x400000 };
enum { PR_SET_NAME = 15, PR_SET_SECCOMP = 22, PR_SET_TSC = 26, PR_SET_SYSCALL_USER_DISPATCH = 59 };
/* Keeps a thread's id apart from any thread pointer. */
#define BY_ID (1ULL << 63)

INLINE struct site *site_of(struct stub *stub) { return stub->has_site ? host_site(NULL, probed_address(stub)) : NULL; }

INLINE bool may_bring_calls(struct site *site)
{
    return site && (site->function_count || site->is_end || site->watch == UCONTEXT || site->watch == FCONTEXT || site->watch == RESUME);
}

/* Returns a thread's number. It is known by its thread pointer, or by its id if it shares that, as after vfork. */
LOCAL u64 identify(struct workspace *workspace, struct stub *stub)
{
    u64 key = workspace->thread_pointer, version = __atomic_load_n(&region.bindings_version, __ATOMIC_ACQUIRE);
    u64 number = key ? look_up(region.bindings, THREAD_INDEX, key) : AMBIGUOUS;
    bool must_know = may_bring_calls(site_of(stub));
    if (number == AMBIGUOUS) {
        s64 tid = region.may_call ? agent_syscall(0, 0, 0, 0, SYS_GETTID) : 0;
        key = tid > 0 ? BY_ID | tid : 0;
        number = key ? look_up(region.bindings, THREAD_INDEX, key) : UNBOUND;
        must_know |= workspace->thread_pointer != 0;
    } else if (number != UNBOUND) {
        workspace->last = (struct binding){key, version, number};
    }
    if (number != UNBOUND || !(must_know || region.identifies_all)) return number;
    workspace->answer = NOBODY;
    make_upcall(workspace, IDENTIFY, key);
    return ((volatile struct workspace *)workspace)->answer;
}

/* Returns the thread's record, which its workspace nearly always remembers. 0 stands for all that have no calls. */
INLINE struct known_thread *find_thread(struct workspace *workspace, struct stub *stub)
{
    struct binding *last = &workspace->last;
    bool is_known = last->key == workspace->thread_pointer && last->version == region.bindings_version;
    struct known_thread *known = &region.threads[(is_known ? last->number : identify(workspace, stub)) % MOST_THREADS];
    __asm__("" : "+r"(known)); /* The compiler would otherwise work the address out again for each field. */
    return known;
}

/* Outside a call, agent.S lets every other syscall pass without coming here. */
__attribute__((visibility("hidden"))) const bool is_notable[CONCERNS_SIZE] = {
    [SYS_MMAP] = 1, [SYS_MPROTECT] = 1, [SYS_PKEY_MPROTECT] = 1, [SYS_PRCTL] = 1,
    [SYS_CLONE] = 1, [SYS_CLONE3] = 1, [SYS_SECCOMP] = 1, [SYS_SHMAT] = 1,
    [SYS_SETRLIMIT] = 1, [SYS_PRLIMIT] = 1, [SYS_MLOCKALL] = 1, [SYS_PERSONALITY] = 1,
    [SYS_SET_TID_ADDRESS] = 1,
    [SYS_CLOSE] = 1, [SYS_DUP3] = 1, [SYS_CLOSE_RANGE] = 1, [SYS_CHDIR] = 1, [SYS_FCHDIR] = 1,
#ifdef __x86_64__
    [SYS_DUP2] = 1,
#endif
};

/* Returns whether the tracer has listed this caller as one whose new code needs no following, as the loader is. */
INLINE bool is_trusted(struct stub *stub, struct registers *registers)
{
    for (struct index_entry *each = region.trusted_callers; each < region.trusted_callers + TRUSTED_CALLERS && each->key; each++)
        if (each->key == (u64)stub + RETURN_ADDRESS(registers->values, each->number)) return true;
    return false;
}

/* Returns whether the syscall may bring code that has no probes, a seccomp filter, a new name, a child with no tracer,
 * or a limit on memory. */
RARE bool concerns_tracer(struct stub *stub, struct registers *registers, u32 number)
{
    u64 value;
    switch (number) {
    case SYS_MMAP: case SYS_MPROTECT: case SYS_PKEY_MPROTECT:
        return region.watches_code && (!read_source(stub, THIRD_ARGUMENT, &value) || value & PROT_EXEC) &&
               !is_trusted(stub, registers);
    case SYS_SHMAT:
        return region.watches_code && (!read_source(stub, THIRD_ARGUMENT, &value) || value & SHM_EXEC);
    case SYS_SET_TID_ADDRESS:
        return region.awaits_libraries;
    case SYS_PRLIMIT:
        return !read_source(stub, THIRD_ARGUMENT, &value) || value;
    case SYS_PRCTL:
        return !read_source(stub, FIRST_ARGUMENT, &value) || (u32)value == PR_SET_NAME || (u32)value == PR_SET_TSC ||
               (u32)value == PR_SET_SECCOMP || (u32)value == PR_SET_SYSCALL_USER_DISPATCH;
    case SYS_PERSONALITY:
        return !read_source(stub, FIRST_ARGUMENT, &value) || ((u32)value != ~0U && value & READ_IMPLIES_EXEC);
    case SYS_CLONE:
        return !read_source(stub, FIRST_ARGUMENT, &value) || value & CLONE_UNTRACED;
    case SYS_CLONE3:
        return !read_source(stub, FIRST_ARGUMENT, &value) || user_word(value) & CLONE_UNTRACED;
    }
    return number == SYS_SECCOMP || number == SYS_SETRLIMIT || number == SYS_MLOCKALL;
}

/* Tell the tracer the syscall's number, its first argument if that is known, and the stub. */
RARE void announce_syscall(struct workspace *workspace, struct stub *stub, u32 number)
{
    u64 first;
    if (!read_source(stub, FIRST_ARGUMENT, &first)) first = ~0ULL;
    workspace->answer = (u64)stub;
    make_upcall(workspace, AT_SYSCALL, number | first << 32);
}

INLINE bool ends_syscall(struct thread *thread, u64 address)
{
    struct site *site = host_site(thread, address);
    return site && site->ends_syscall;
}

/* Have the tracer probe the address to which the wrapper will return, if that is new. If it cannot, the result is
 * false, and the tracer counts the syscall itself. What follows the call of an exit may be no code. */
LOCAL bool prepare_caller(struct workspace *workspace, struct thread *thread, u32 number, u64 return_slot)
{
    u64 address = stack_word(return_slot);
    if (number == SYS_EXIT || number == SYS_EXIT_GROUP || ends_syscall(thread, address)) return true;
    make_upcall(workspace, NEW_CALLER, address);
    return ends_syscall(thread, address);
}

/* Returns whether this syscall is counted already. After a signal, a thread may take the same jump again. */
INLINE bool has_begun_syscall(struct stub *stub, struct thread *thread)
{
    return thread->in_syscall && thread->syscall.pc == probed_address(stub) + stub->before_distance;
}

/* A number is always a constant, or in a register. */
INLINE u32 syscall_number(struct stub *stub, struct registers *registers)
{
    return register_at(registers, stub->sources[SYSCALL_NUMBER]) + stub->offsets[SYSCALL_NUMBER];
}

INLINE void before_syscall(struct workspace *workspace, struct stub *stub, struct thread *thread)
{
    struct registers *registers = &workspace->registers;
    u64 number = syscall_number(stub, registers), pc = probed_address(stub) + stub->before_distance, sp = registers->values[SP];
    if (is_notable[number % CONCERNS_SIZE] && !(stub->flags & IS_32_BIT)) {
        note_replacement(stub, number);
        if (concerns_tracer(stub, registers, number)) announce_syscall(workspace, stub, number);
    }
    /* No probe can run after this munmap, so the tracer counts it, and the exit that follows. */
    if (stub->flags & UNMAPS_STACK) {
        if (thread->stack.depth || region.surveys) make_upcall(workspace, TAKE_OVER, 0);
        return;
    }
    /* The tracer follows a thread through its signal handlers, and counts each sigreturn itself. */
    if (!thread->tid || (number == SYS_SIGRETURN && !(stub->flags & IS_32_BIT))) return;
    if (region.go_offset) find_goroutine(thread, region.go_offset, registers->values[GOROUTINE], sp);
    if (!(is_in_call(thread) || region.surveys) || has_begun_syscall(stub, thread)) return;
    u32 id = stub->flags & IS_32_BIT ? number | COMPAT_FLAG : number;
    if (stub->flags & ENDS_IN_CALLER && !prepare_caller(workspace, thread, id, sp + stub->return_offset)) return;
    if (region.explains) begin_explained(workspace, stub, thread, id, pc);
    else begin_syscall(thread, id, pc, sp, is_selected(id));
    if (thread->in_syscall && thread->stack.depth) check_cpu_clock(workspace->known, thread->syscall.start, READING_LIFETIME, NULL);
}

INLINE void finish_syscall(struct workspace *workspace, struct thread *thread)
{
    s64 result = workspace->registers.values[RESULT];
    u64 time = end_syscall(thread, result, 0, 0);
    u64 end = thread->syscall.start + time, whole = time + thread->syscall.earlier;
    struct known_thread *known = workspace->known;
    known->cpu.in_syscalls += time;
    if (thread->stack.depth) check_cpu_clock(known, end, READING_LIFETIME, NULL);
    if (region.explains) end_explained(workspace, thread, result, time);
    if (region.slow_time && whole >= region.slow_time && thread->syscall.is_counted) explain_slow_syscall(workspace, known, whole);
}

INLINE void after_syscall(struct workspace *workspace, struct stub *stub, struct thread *thread)
{
    u64 pc = probed_address(stub) - stub->after_distance;
    bool is_awaited = thread->syscall.pc == pc || thread->syscall.pc == BEFORE_SWITCH;
    if (thread->in_syscall && is_awaited)
        finish_syscall(workspace, thread);
    else if (thread->stack.depth && !is_awaited && !(stub->flags & IS_JUMP_TARGET))
        __sync_fetch_and_add(&shared.lost_syscalls, 1); /* Something has jumped past the probe before it. */
    if (region.explains && thread->tid) after_effect(stub, thread, workspace->registers.values[RESULT]);
}

INLINE bool is_crowded(void)
{
    struct sums *sums = &region.sums[shared.epoch & 1];
    if (shared.label_words && sums->group_count > MOST_GROUPS * 3 / 16) return true; /* At a quarter, labels are left out. */
    return sums->group_count > region.most_groups || shared.buckets[shared.epoch & 1] > LATENCY_INDEX * 3 / 8;
}

LOCAL void serve_site(struct workspace *workspace, struct stub *stub, struct thread *thread)
{
    struct site *site = site_of(stub);
    if (!site) return;
    if (site->watch >= RAISE) return at_python_event(thread, site, &workspace->registers);
    workspace->upcall.is_watch = 0;
    /* A switch of fibers follows a syscall too, and may come before the probe that would end it. */
    bool is_switch = site->watch == UCONTEXT && thread->tid;
    bool follows_syscall = thread->in_syscall && !(stub->flags & BEFORE_SYSCALL && has_begun_syscall(stub, thread));
    if (follows_syscall && (site->ends_syscall || is_switch)) finish_syscall(workspace, thread);
    if (is_switch) thread->syscall.pc = BEFORE_SWITCH;
    /* A call cannot return in the middle of a syscall, so something has got past the probe after one. */
    if (site->returns_to && follows_syscall && thread->in_syscall) {
        thread->in_syscall = 0;
        __sync_fetch_and_add(&shared.lost_syscalls, 1);
    }
    if (at_site(thread, site, &workspace->registers, &workspace->upcall))
        make_upcall(workspace, AT_SITE, 0);
    else if (site->returns_to && (is_crowded() || (region.explains && is_behind_on_details())))
        make_upcall(workspace, CROWDED, 0);
}

/* Count the thread in its stripe while it is in a call. To be counted for too long only makes a stripe slower, so it
 * leaves at its next syscall outside a call, and calls that follow one another pay for no atomic step here. */
INLINE void update_stripe(struct known_thread *known, u64 thread_pointer, bool is_syscall)
{
    bool is_open = known->thread.stack.depth || known->thread.in_syscall;
    if (is_open && !known->stripe) {
        known->stripe = 1 + (thread_pointer * THREAD_POINTER_MIX >> (64 - FIRST_WORKSPACE_BITS));
        __sync_fetch_and_add(&region.stripes[(known->stripe - 1) % STRIPES].threads_in_calls, 1);
    } else if (!is_open && known->stripe && is_syscall) {
        __sync_fetch_and_sub(&region.stripes[(known->stripe - 1) % STRIPES].threads_in_calls, 1);
        known->stripe = 0;
    }
}

INLINE void note_arguments(struct stub *stub, struct known_thread *known, u64 sp)
{
    bool loses_first = (int)RESULT == (int)ARGUMENT_0;
    if (stub->flags & AFTER_SYSCALL) known->noted_pc = 0;
    if (!(stub->flags & BEFORE_SYSCALL)) return;
    u8 subject = region.slow_time && known->thread.in_syscall ? shape_of(known->thread.syscall.id)->subject : 0;
    if (!subject && !loses_first) return;
    bool is_known = read_source(stub, FIRST_ARGUMENT, &known->noted_first);
    if (subject == 'a' && !read_source(stub, FIRST_ARGUMENT + 1, &known->noted_second)) known->noted_second = UNKNOWN_PATH;
    known->noted_pc = is_known ? probed_address(stub) + stub->before_distance : 0;
    known->noted_sp = sp;
    if (subject) known->noted_replacements = replacements_of(subject, known->noted_first);
}

void agent_main(struct workspace *workspace, u64 return_address)
{
    /* Where the vDSO has no clock of its own to read, it makes a syscall, and that has probes too. */
    u64 sp = workspace->registers.values[SP];
    if (sp >= (u64)spare_workspaces && sp < directory.workspaces_end) return;
    struct stub *stub = (struct stub *)(return_address & -STUB_SIZE);
    workspace->upcall.ticket = workspace->stopped = workspace->left_out = workspace->explaining_since = 0;
    workspace->registers.values[PC] = probed_address(stub);
    struct known_thread *known = workspace->known = find_thread(workspace, stub);
    struct thread *thread = &known->thread;
    if (known->is_busy) return make_upcall(workspace, COLLISION, 0);
    if (thread->tid) known->is_busy = 1;
    if (stub->flags & AFTER_SYSCALL) after_syscall(workspace, stub, thread);
    if (stub->has_site) serve_site(workspace, stub, thread);
    if (stub->flags & BEFORE_SYSCALL) before_syscall(workspace, stub, thread);
    if (region.explains && (stub->flags & (BEFORE_SYSCALL | IS_32_BIT)) == BEFORE_SYSCALL)
        before_effect(stub, thread, syscall_number(stub, &workspace->registers));
    if (!thread->tid) return;
    note_arguments(stub, known, sp);
    mark_stretch(workspace, known, stub->flags & BEFORE_SYSCALL);
    if (region.follows_calls && !known->is_followed && (is_in_call(thread) || workspace->upcall.ticket || region.surveys))
        make_upcall(workspace, FOLLOW, 0);
    if (workspace->stopped != workspace->left_out || workspace->explaining_since) leave_out_time(workspace, thread);
    if (!region.identifies_all) update_stripe(known, workspace->thread_pointer, !stub->has_site);
    known->is_busy = 0;
}

/* Serve a thread whose stack had no room to enter the agent, on a spare workspace that the tracer lends. */
void agent_serve_without_stack(struct workspace *workspace, u64 stub)
{
    agent_main(workspace, stub);
    make_upcall(workspace, HAND_OVER, 0);
    __builtin_trap();
}
