/* Finding the traced coroutines through which an exception has been thrown.
 *
 * `throw` and `close` go straight to the innermost frame that a coroutine awaits. The coroutine itself is only marked as
 * running, and is not always linked in as a caller. But the C functions that pass the exception on have its address.
 */
#pragma once
#include "objects.h"

enum { WAITING_BITS = 14, WAITING_TRIES = 8, LONGEST_SEARCH = 64 << 10 };

/* The frames of the traced coroutines that are suspended. Python runs each once more before it frees it. */
static u64 waiting[(1 << WAITING_BITS) + WAITING_TRIES];
/* Most programs have none, and their generators are closed with no search. */
static bool has_any_waited;

/* An entry of an earlier attach has another value, since nothing has taken it out when its coroutine ended. */
INLINE u64 waiting_entry(void *frame) { return (u64)frame | hook_settings.attach << 48; }
INLINE u64 *waiting_places(void *frame) { return &waiting[(u64)frame * 0x9e3779b97f4a7c15 >> (64 - WAITING_BITS)]; }

static void note_waiting(void *frame, bool is_waiting)
{
    u64 *places = waiting_places(frame), entry = waiting_entry(frame);
    has_any_waited = true;
    for (u32 index = 0; index < WAITING_TRIES; index++) {
        if (is_waiting ? places[index] >> 48 == entry >> 48 : places[index] != entry) continue;
        places[index] = is_waiting ? entry : 0;
        return;
    }
}

/* Returns the frame of the coroutine that a word of the stack points to, if that is passing an exception on. */
static void *awaiter_at(u64 word)
{
    void *frame = (void *)(word + at.generator_frame);
    u64 *places = waiting_places(frame);
    for (u32 index = 0; index < WAITING_TRIES && word && !(word >> 48); index++)
        if (places[index] == waiting_entry(frame)) return state_of(frame) == RUNNING ? frame : NULL;
    return NULL;
}

/* Returns where the C functions end that Python code has called last. Its loop keeps a record on the stack. */
static u64 *end_of_callers(void *thread, u64 *sp)
{
    if (!has_any_waited) return sp;
    void *record = at.frame_owner ? running_frame(thread) : POINTER(thread, at.thread_frame);
    while (at.frame_owner && record && FIELD(u8, record, at.frame_owner) < OWNED_BY_THE_LOOP)
        record = POINTER(record, at.frame_previous);
    /* Once the hook has stepped aside, a coroutine may have ended unseen. */
    return (u64)record - (u64)sp < LONGEST_SEARCH && !hook_settings.cramped_thread ? record : sp;
}
