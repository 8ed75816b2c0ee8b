/* Which goroutine a thread is running, as runtimes/golang.py finds it. */
#pragma once
#include "host.h"

enum { STACK_TOP_OFFSET = 8, MACHINE_OFFSET = 48 };

/* A stack of frames, and where sp is on it. */
struct place { struct stack *stack; s64 position; };

/* Returns the stack of the goroutine in the register, if that has open calls. */
INLINE struct place go_place(struct thread *thread, u64 goroutine, u64 sp)
{
    struct stack *stack = shared.has_go ? host_goroutine(thread, goroutine) : NULL;
    return (struct place){stack, stack ? sp - stack_word(goroutine + STACK_TOP_OFFSET) : 0};
}

SEPARATE int find_current_offset(u64 machine, u64 goroutine)
{
    for (u64 at = machine + 14 * 8, tries = 0; tries < 34 && user_word(machine) != goroutine; tries++, at += 8)
        if (user_word(at) == goroutine &&
            (user_word(at + 8) | user_word(at + 16) | user_word(at + 24) | user_word(at + 32)))
            return at - machine;
    return 0;
}

/* Give the goroutine a stack of frames. False on the scheduler's stack and in signal handlers. */
SEPARATE int adopt_goroutine(struct thread *thread, u64 goroutine)
{
    if (!thread) return 0;
    u64 known = host_go_offset(thread->goroutine.process);
    /* Assembly may have anything in the register. */
    bool is_current = known && thread->machine && stack_word(thread->machine + known) == goroutine;
    if (!is_current) {
        u64 machine = user_word(goroutine + MACHINE_OFFSET), offset = known ?: find_current_offset(machine, goroutine);
        if (!offset || user_word(machine + offset) != goroutine) return 0;
        if (!known) host_set_go_offset(thread->goroutine.process, offset);
        thread->machine = machine;
    }
    if (!host_goroutine(thread, goroutine)) host_add_goroutine(thread, goroutine);
    return 1;
}

/* Returns whether sp is on the goroutine's stack. A new thread's is at the very top, maybe its parent's bottom. */
INLINE bool runs_on(u64 goroutine, u64 sp)
{
    return user_word(goroutine) < sp && sp < user_word(goroutine + STACK_TOP_OFFSET);
}

/* Find the goroutine that makes a syscall. It may have moved to a thread that no probe has yet seen. */
RARE void find_goroutine(struct thread *thread, u64 offset, u64 in_register, u64 sp)
{
    if (!thread->machine) {
        /* A new thread starts with its parent's goroutine in the register, and C code has anything there. */
        u64 machine = user_word(in_register + MACHINE_OFFSET), scheduler = user_word(machine);
        if (machine && user_word(scheduler + MACHINE_OFFSET) == machine &&
            (runs_on(in_register, sp) || runs_on(scheduler, sp)))
            thread->machine = machine;
    }
    u64 goroutine = thread->machine ? stack_word(thread->machine + offset) : 0;
    thread->goroutine.goroutine = goroutine && host_goroutine(thread, goroutine) ? goroutine : 0;
}
