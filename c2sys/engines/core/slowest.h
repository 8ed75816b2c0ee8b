/* Finding the calls that may be among a function's slowest, and the longest syscalls of each call.
 *
 * Such a call is summed like any other. Its record then stays in the pool, until the tracer has read it.
 */
#pragma once
#include "host.h"

/* The words of a function's row of `rankings`. No call that is quicker than the bar can be among the slowest. */
enum { RANKED_FUNCTION, BAR, FIRST_LATENCY };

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

/* Returns where the least of a row's latencies is. */
SEPARATE int least_in_ranking(u32 row)
{
    u32 least = row + FIRST_LATENCY, count = shared.slowest;
    for (u32 index = 1; index < MOST_SLOWEST && index < count; index++)
        if (*ranking_word(row + FIRST_LATENCY + index) < *ranking_word(least)) least = row + FIRST_LATENCY + index;
    return least;
}

/* Put a latency in place of the least, and say whether it was greater. A thread that loses a race only leaves the bar low. */
SEPARATE int enter_ranking(u32 row, u64 latency)
{
    u64 *least = ranking_word(least_in_ranking(row)), seen = *(volatile u64 *)least;
    if (seen >= latency) return 0;
    __sync_val_compare_and_swap(least, seen, latency);
    *ranking_word(row + BAR) = *ranking_word(least_in_ranking(row));
    return 1;
}

/* Returns whether a call that has ended must be kept. Latencies are ranked as one more, so that 0 is an empty place. */
INLINE bool is_among_slowest(struct call *call, u64 elapsed)
{
    if (!shared.slowest) return false;
    int row = find_ranking(call->function);
    if (row >= 0 && elapsed < *(volatile u64 *)ranking_word(row + BAR)) return false;
    if (row >= 0 && host_has_room_to_keep()) return enter_ranking(row, elapsed + 1);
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
