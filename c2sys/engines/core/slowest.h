/* Finding the calls that may be among a function's slowest, and the longest syscalls of each call.
 *
 * Such a call is summed like any other. Its record then stays in the pool, until the tracer has read it or a slower
 * call has taken its place.
 */
#pragma once
#include "host.h"

/* The words of a function's row of `rankings`. No call that ranks below the bar can be among the slowest. */
enum { RANKED_FUNCTION, BAR, FIRST_RANK };

INLINE u64 *ranking_word(u32 index)
{
    PIN(index);
    return (u64 *)&shared.rankings[index % RANKING_WORDS];
}

/* Returns where a function's row starts, or -1 if there is no room for it. */
HOT int find_ranking(u32 function)
{
    for (u32 tries = 0; tries < RANKING_TRIES; tries++) {
        u32 row = (function + tries) * shared.ranking_size % RANKING_WORDS;
        u64 owner = *(volatile u64 *)ranking_word(row) ?: __sync_val_compare_and_swap(ranking_word(row), 0, function + 1ULL);
        if (!owner || owner == function + 1ULL) return row;
    }
    return -1;
}

/* Returns a call's rank, which grows with its latency and ends in the index of its record. 0 is an empty place. */
INLINE u64 rank_of(struct call *call, u32 record)
{
    u64 elapsed = call->end > call->start ? call->end - call->start : 0, longest = ~0ULL / POOL_SIZE - 1;
    return ((elapsed < longest ? elapsed : longest) + 1) * POOL_SIZE + record;
}

struct least { u64 rank; u32 place; };

/* Find the least of a row's ranks. Each is read once: they only grow, so while that one stays, it is the least. */
SEPARATE int find_least(u32 row, struct least *least)
{
    if (!least) return 0;
    least->rank = ~0ULL;
    for (u32 index = 0, count = shared.slowest; index < MOST_SLOWEST && index < count; index++) {
        u64 rank = *(volatile u64 *)ranking_word(row + FIRST_RANK + index);
        if (rank < least->rank) *least = (struct least){rank, row + FIRST_RANK + index};
    }
    return 0;
}

/* Free the record of a call that has lost its place, so that the room needed does not depend on the tracer's speed.
 * The core and the tracer each say what they are about to free, and then look whether the other has said the same. */
SEPARATE int free_displaced(u32 function, u64 rank)
{
    u32 record = rank % POOL_SIZE;
    struct call *call = rank ? host_call(record) : NULL;
    if (!call || call->stage != KEPT || __sync_val_compare_and_swap(&call->is_being_freed, 0, 1)) return 0;
    bool is_left_to_core = __sync_fetch_and_add(&shared.being_read, 0) != record + 1; /* Fetching makes a barrier. */
    if (is_left_to_core && call->stage == KEPT && call->function == function && rank_of(call, record) == rank) {
        call->stage = COUNTED;
        __sync_fetch_and_add(&shared.kept_calls, -1);
        RELEASE(call->ticket);
    }
    RELEASE(call->is_being_freed);
    return 0;
}

/* Put a rank in place of the least. Returns 0 if it is no greater, 1 if it is, and -1 if another thread came first. */
SEPARATE int enter_ranking(u32 row, u32 function, u64 rank)
{
    struct least least = {};
    find_least(row, &least);
    if (least.rank >= rank) return 0;
    if (__sync_val_compare_and_swap(ranking_word(least.place), least.rank, rank) != least.rank) return -1;
    free_displaced(function, least.rank);
    find_least(row, &least);
    *ranking_word(row + BAR) = least.rank;
    return 1;
}

/* Returns whether a call that has ended must be kept. One that loses every race is kept with no place. */
INLINE bool is_among_slowest(struct call *call, u32 record)
{
    if (!shared.slowest) return false;
    int row = find_ranking(call->function), entered = -1;
    u64 rank = rank_of(call, record);
    if (row >= 0 && rank <= *(volatile u64 *)ranking_word(row + BAR)) return false;
    for (int tries = 0; row >= 0 && entered < 0 && tries < RANKING_TRIES; tries++)
        entered = enter_ranking(row, call->function, rank);
    if (!entered) return false;
    if (row >= 0 && host_has_room_to_keep()) return true;
    if (!shared.has_lost_slowest) shared.has_lost_slowest = true;
    return false;
}

/* What to add to a row. `errors` is 1, 0, or -1 to take an error back. `start` is that of the syscall's first attempt. */
struct charge { u32 id, count, errors, error; u64 time, result, start, earlier; };

INLINE struct timed_syscall *timed_at(struct call *call, u32 index)
{
    PIN(index);
    return &call->timed[index < MOST_TIMED ? index : 0];
}

/* Bring the longest syscall from this place on to this place. */
SEPARATE int pick_longest(struct call *call, u32 place)
{
    if (!call) return 0;
    u32 longest = place;
    for (u32 index = 0; index < MOST_TIMED; index++)
        if (index > place && call->timed[index].time > timed_at(call, longest)->time) longest = index;
    struct timed_syscall other = *timed_at(call, place);
    *timed_at(call, place) = *timed_at(call, longest);
    *timed_at(call, longest) = other;
    return 0;
}

SEPARATE int drop_shorter_syscalls(struct call *call)
{
    if (!call) return 0;
    for (u32 place = 0; place < MOST_LONGEST; place++) pick_longest(call, place);
    call->timed_count = MOST_LONGEST;
    call->too_short = call->timed[MOST_LONGEST - 1].time;
    return 0;
}

/* A syscall that has been run again takes the place of its earlier attempts. */
SEPARATE int drop_earlier_attempts(struct call *call, u32 id, u64 time)
{
    for (u32 index = 0; call && index < MOST_TIMED && index < call->timed_count; index++)
        if (call->timed[index].time == time && call->timed[index].id == id) call->timed[index].time = 0;
    return 0;
}

/* Note a syscall that has ended. It is only appended, since most calls are over before anything must be compared. */
HOT int note_time(struct call *call, struct charge *charge)
{
    if (!call || !charge) return 0;
    if (charge->earlier) drop_earlier_attempts(call, charge->id, charge->earlier);
    if (call->timed_count >= MOST_TIMED) drop_shorter_syscalls(call);
    *timed_at(call, call->timed_count) = (struct timed_syscall){
        charge->time + charge->earlier, charge->start - call->start,
        charge->error ? -(s64)charge->error : charge->result, charge->id};
    BARRIER();
    call->timed_count++;
    return 0;
}
