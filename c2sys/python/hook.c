/* The Python hook: a frame evaluator (PEP 523), which makes each call of a traced Python function a native call.
 *
 * It runs with the GIL held, makes no syscall, and calls no function of Python's but the evaluator that it has replaced.
 * Interpreters with a GIL each run it at once, so what it keeps between calls is only ever a hint, or is one word.
 * It stays mapped for good, since threads may have its frames on their stacks.
 */
#include "awaiters.h"
#include "verdicts.h"

/* A later attach knows the hook by this. */
__attribute__((section(".signature"), used)) const char signature[128] = "c2sys agent for Python " SOURCE_DIGEST;

typedef void *evaluator(void *thread, void *frame, int is_thrown);
evaluator hook_evaluate;

#define TAIL __attribute__((musttail))

/* How many threads have stepped aside. The tracer leaves the interpreter alone meanwhile. */
u64 hook_asides;

/* Python 3.12 and 3.13 count down how deep C may yet recurse. This is the count within the frame that began last. */
static struct { void *thread; int left, most; } c_recursion;
enum { UNITS_PER_EVALUATOR = 2 };

/* Evaluate a frame, at no cost to that count if Python would have inlined the call: if no C function has taken from it. */
LOCAL void *evaluate_for_free(void *thread, void *frame, int is_thrown)
{
    int *left = &FIELD(int, thread, at.thread_c_recursion), before = *left;
    bool is_inlined = running_frame(thread) && (c_recursion.thread != thread || c_recursion.left == before);
    int refund = is_inlined ? UNITS_PER_EVALUATOR : 0, outer = c_recursion.thread == thread ? c_recursion.left : before;
    if (before > c_recursion.most) c_recursion.most = before;
    c_recursion.thread = thread;
    c_recursion.left = (*left += refund) - UNITS_PER_EVALUATOR;
    void *result = ((evaluator *)hook_settings.next)(thread, frame, is_thrown);
    *left -= refund;
    c_recursion.thread = thread;
    c_recursion.left = outer;
    return result;
}

INLINE evaluator *next_evaluator(void) { return at.thread_c_recursion ? evaluate_for_free : (evaluator *)hook_settings.next; }

/* The greenlets of a thread take turns on one stack. Each has its own chunks of Python frames, and goes by the first. */
static void *greenlet_of(void *thread)
{
    void *chunk = POINTER(thread, at.thread_chunk);
    while (chunk && POINTER(chunk, 0)) chunk = POINTER(chunk, 0);
    return chunk ?: thread;
}

/* The thread state that has left a greenlet, and is not yet known to be in another. A switch can fail, unannounced. */
static void *switching;

LOCAL void end_switch(void *thread)
{
    switching = NULL;
    hook_resume(0, greenlet_of(thread));
}

/* One run of a frame: a function's whole call, or a generator's or a coroutine's until it yields. */
struct step {
    void *thread, *frame;
    int is_thrown;
    u32 verdict;
    u64 *searched, *end; /* The part of the stack that may yet show a coroutine which has passed an exception on. */
};

typedef void *runner(struct step *step, u64 position, void *key);

/* Every traced call returns to this one place, and its position is this function's sp. */
LOCAL void *call_here(runner *run, struct step *step, void *key)
{
    u64 position;
    /* Asking for the frame's address keeps this after the prologue. */
    __asm__ volatile(READ_SP : "=r"(position) : "r"(__builtin_frame_address(0)));
    void *result = run(step, position, key);
    ROOM_FOR_PROBE();
    return result;
}

/* The traced call that has begun last, while it may be yet to run its first instruction. */
static struct beginning { void *frame; u64 position; } beginning;

INLINE void suspend(u64 position, void *frame)
{
    note_waiting(frame, true);
    hook_suspend(position, frame, false);
}

/* Each slot jumps here. */
void *hook_run(struct step *step, u64 position, void *frame)
{
    bool is_coroutine = flags_of(frame) & IS_COROUTINE;
    beginning = (struct beginning){frame, position};
    void *result = next_evaluator()(step->thread, frame, step->is_thrown);
    beginning.frame = NULL;
    if (switching == step->thread) end_switch(step->thread);
    if (!result) hook_raise(position);
    else if (is_coroutine && state_of(frame) < RUNNING) suspend(position, frame);
    return result;
}

static void *take_step(struct step *step);

static void *run_resumed(struct step *step, u64 position, void *frame)
{
    note_waiting(frame, false);
    hook_resume(position, frame);
    if (frame == step->frame) return hook_run(step, position, frame);
    void *result = take_step(step);
    suspend(position, frame);
    return result;
}

INLINE void *take_own_step(struct step *step)
{
    void *frame = step->frame;
    u32 slot = step->verdict & VERDICT_MASK, flags = flags_of(frame);
    /* The call that only makes a generator or a coroutine runs none of its body. */
    if (!slot || (flags & (IS_GENERATOR | IS_COROUTINE | IS_ASYNC_GENERATOR) && !is_in_generator(frame)))
        return next_evaluator()(step->thread, frame, step->is_thrown);
    bool is_resumed = flags & IS_COROUTINE && progress_of(frame) >= 0;
    return call_here(is_resumed ? run_resumed : (runner *)&hook_slots[(slot - 1) * SLOT_SIZE], step, frame);
}

/* The syscalls with which a frame handles an exception are also those of the coroutines that have passed it on. */
static void *take_step(struct step *step)
{
    while (step->searched < step->end) {
        void *awaiter = awaiter_at(*step->searched++);
        if (awaiter && awaiter != step->frame) return call_here(run_resumed, step, awaiter);
    }
    return take_own_step(step);
}

LOCAL void *evaluate_thrown(void *thread, void *frame, u32 verdict)
{
    struct step step = {thread, frame, true, verdict};
    __builtin_unwind_init(); /* That puts the callers' registers on the stack too. */
    __asm__ volatile(READ_SP : "=r"(step.searched) : "r"(&step));
    step.end = end_of_callers(thread, step.searched);
    return take_step(&step);
}

LOCAL void *evaluate_traced(void *thread, void *frame, int is_thrown, u32 verdict)
{
    if (is_thrown) return evaluate_thrown(thread, frame, verdict);
    struct step step = {thread, frame, false, verdict};
    return take_own_step(&step);
}

/* Before a function's first instruction, Python runs the finalizers and signal handlers that its caller has left due.
 * Those are no part of the call. */
LOCAL void *evaluate_first_callee(void *thread, void *frame, int is_thrown)
{
    struct beginning caller = {*(void *volatile *)&beginning.frame, beginning.position};
    beginning.frame = NULL;
    if (!caller.frame || running_frame(thread) != caller.frame || progress_of(caller.frame))
        TAIL return hook_evaluate(thread, frame, is_thrown);
    hook_suspend(caller.position, caller.frame, false);
    void *result = hook_evaluate(thread, frame, is_thrown);
    hook_resume(caller.position, caller.frame);
    beginning = caller;
    return result;
}

/* The frame is gone by the end, but whoever runs a module's body still holds its globals. */
RARE void *evaluate_body(void *thread, void *frame, int is_thrown, u32 verdict)
{
    struct question question = question_on(MODULE_HAS_RUN, thread, frame);
    void *result = evaluate_traced(thread, frame, is_thrown, verdict);
    hook_ask(&question);
    return result;
}

/* Take the hook out of the thread's interpreter, or put it back. Returns false if another tool has had its turn since. */
static bool set_evaluator(void *thread, bool is_hooked)
{
    u64 *pointer = &FIELD(u64, POINTER(thread, THREAD_INTERPRETER), at.interpreter_evaluator);
    if (*pointer != (is_hooked ? hook_settings.previous : (u64)hook_evaluate)) return false;
    *pointer = is_hooked ? (u64)hook_evaluate : hook_settings.previous;
    if (hook_settings.opcode_target)
        *(u64 *)hook_settings.opcode_target = is_hooked ? hook_settings.general_code : hook_settings.inlining_code;
    return true;
}

/* Under the hook each Python call takes C stack. */
INLINE bool has_room(void *thread)
{
    u64 sp;
    __asm__(READ_SP : "=r"(sp));
    if (at.thread_c_recursion && FIELD(int, thread, at.thread_c_recursion) < c_recursion.most / 2) return false;
    if (hook_settings.main_stack_end - sp < hook_settings.main_stack_size / STACK_SHARE) return true;
    if (!hook_settings.stack_field) return false;
    u64 *stack = &FIELD(u64, __builtin_thread_pointer(), hook_settings.stack_field);
    return stack[0] && stack[0] + stack[1] - sp < stack[1] / STACK_SHARE;
}

/* Leave the interpreter to itself until this frame is done, so that the calls within it take no more stack. */
RARE void *step_aside(void *thread, void *frame, int is_thrown)
{
    if (hook_settings.cramped_thread != (u64)__builtin_thread_pointer()) {
        hook_settings.cramped_thread = (u64)__builtin_thread_pointer();
        struct question question = question_on(NO_ROOM, thread, frame);
        hook_ask(&question);
        if (!hook_settings.cramped_thread) return hook_evaluate(thread, frame, is_thrown);
    }
    bool was_hooked = set_evaluator(thread, false);
    __sync_fetch_and_add(&hook_asides, 1);
    void *result = next_evaluator()(thread, frame, is_thrown);
    __sync_fetch_and_sub(&hook_asides, 1);
    if (was_hooked && has_tracer() && !hook_settings.is_shelved) set_evaluator(thread, true);
    else if (was_hooked) hook_settings.is_installed = false;
    return result;
}

RARE void *leave(void *thread, void *frame, int is_thrown)
{
    if (set_evaluator(thread, false)) hook_settings.is_installed = false;
    watch_code_type(code_of(frame), false);
    TAIL return next_evaluator()(thread, frame, is_thrown);
}

LOCAL void *evaluate_with_care(void *thread, void *frame, int is_thrown)
{
    if (switching == thread) end_switch(thread);
    if (beginning.frame) TAIL return evaluate_first_callee(thread, frame, is_thrown);
    u32 verdict = verdict_on(thread, frame);
    if (verdict & WANTS_END) return evaluate_body(thread, frame, is_thrown, verdict);
    if (verdict || is_thrown) return evaluate_traced(thread, frame, is_thrown, verdict);
    TAIL return next_evaluator()(thread, frame, is_thrown);
}

/* Nearly every call is of a function that is known not to be traced. */
void *hook_evaluate(void *thread, void *frame, int is_thrown)
{
    if (!has_tracer()) TAIL return leave(thread, frame, is_thrown);
    if (!has_room(thread)) TAIL return step_aside(thread, frame, is_thrown);
    if (known_verdict(frame) | (u64)switching | (u64)beginning.frame | is_thrown) TAIL return evaluate_with_care(thread, frame, is_thrown);
    TAIL return next_evaluator()(thread, frame, is_thrown);
}

/* The greenlet module calls these two in place of Python's. It gets the frame only as a switch begins... */
void *hook_get_frame(void *thread)
{
    void *frame = ((void *(*)(void *))hook_settings.get_frame)(thread);
    /* A greenlet that has finished has given up its chunks. */
    hook_suspend(0, greenlet_of(switching = thread), !POINTER(thread, at.thread_chunk));
    return frame;
}

/* ...and looks for an error as soon as a greenlet that has run before goes on. */
void *hook_error_occurred(void)
{
    end_switch(((void *(*)(void))hook_settings.get_thread)());
    return ((void *(*)(void))hook_settings.error_occurred)();
}
