/* Adding a finished call to the sums.
 *
 * The tracer changes the epoch and then empties the old one, so each report is made of whole calls.
 */
#pragma once
#include "label.h"
#include "slowest.h"

enum { PRECISION_BITS = 11, SERIES_BITS = 45 };

INLINE u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

INLINE void raise_to(u64 *place, u64 value)
{
    for (int attempt = 0; attempt < 4; attempt++) {
        u64 seen = *(volatile u64 *)place;
        if (seen >= value || __sync_val_compare_and_swap(place, seen, value) == seen) return;
    }
}

/* Add a call's rows to its group. That belongs to one thread, so this needs no atomic steps. */
SEPARATE int add_rows(struct call *sum, struct call *call)
{
    if (!sum || !call) return 0;
    for (u32 index = 0; index < MOST_ROWS && index < call->row_count; index++) {
        sum->rows[index].time += call->rows[index].time;
        sum->rows[index].errors += call->rows[index].errors;
        sum->rows[index].results += call->rows[index].results;
    }
    sum->calls++;
    return 0;
}

/* Add a call to its group: the calls with the same thread, outcome, label, syscalls, failures and bits of latency.
 * The call comes as its index: Linux 6.1 does not let a pointer argument be copied into a map. */
SEPARATE int add_to_group(u32 record, u64 hash, u32 epoch, u64 syscalls)
{
    struct call *call = host_call(record);
    if (!call) return 0;
    hash = mix(hash, call->tid);
    for (u32 index = 0; index < MOST_FAILURES && index < call->failure_count; index++)
        hash = mix(mix(hash, call->failures[index].kind), call->failures[index].count);
    call->series = call->function + 1;
    if (shared.label_words) {
        u64 label = mix(mix(call->series, call->label.state), call->label.recipe);
        for (int index = 0; index < MOST_VALUES; index++) hash = mix(hash, call->label.states[index]);
        for (u32 index = 0; is_label_word(index); index++) label = mix(label, call->label.words[index]);
        hash = mix(hash, label);
        call->series = (label | 1ULL << 63) >> (64 - SERIES_BITS);
    }
    struct group_key key = {hash, call->function, epoch};
    struct call *sum = host_group(&key);
    if (sum) {
        add_rows(sum, call);
    } else {
        /* Half of the room is kept for patterns, however many labels there are, and a quarter for heavy labels. */
        u64 groups = shared.groups[epoch & 1];
        bool is_heavy = syscalls * groups > shared.group_syscalls[epoch & 1];
        if (shared.label_words && call->label.state != LEFT_OUT && groups > MOST_GROUPS / (is_heavy ? 2 : 4)) return 0;
        if (!host_add_group(&key, call)) return 0;
        __sync_fetch_and_add(&shared.groups[epoch & 1], 1);
        __sync_fetch_and_add(&shared.group_syscalls[epoch & 1], syscalls);
    }
    BARRIER();
    call->stage = COUNTED;
    return 1;
}

/* Find a latency's bucket, as in histogram.py. Half are kept for the functions' own series, which take what a label's has no room for. */
INLINE struct latency *find_bucket(struct call *call, u64 elapsed, u32 epoch)
{
    u32 shift = call->latency_bits > PRECISION_BITS ? (call->latency_bits - PRECISION_BITS) & 63 : 0, shard = call->tid % SHARDS;
    struct latency_key key = {call->series, (shift << (PRECISION_BITS - 1)) + (elapsed >> shift), epoch};
    struct latency *bucket = NULL;
    if (shared.label_words) bucket = host_latency(&key, shard, shared.buckets[epoch & 1] < LATENCY_INDEX / 2);
    key.series = call->function + 1;
    return bucket ?: host_latency(&key, shard, true);
}

INLINE int add_to_epoch(struct call *call, u32 record, u64 hash, u64 elapsed, u32 epoch, u64 syscalls)
{
    if (!add_to_group(record, hash, epoch, syscalls)) {
        clear_label(&call->label, LEFT_OUT, 0);
        if (!shared.label_words || !add_to_group(record, hash, epoch, syscalls)) return 0;
    }
    host_sum_call(call, epoch);
    struct latency *bucket = find_bucket(call, elapsed, epoch);
    if (!bucket) return 0;
    raise_to(&bucket->inverted_min, ~elapsed);
    raise_to(&bucket->max, elapsed);
    __sync_fetch_and_add(&bucket->sum, elapsed);
    __sync_fetch_and_add(&bucket->count, 1);
    return 1;
}

/* Give a line one of its call's rows, in place of the one that took the least time. */
SEPARATE int add_to_line(struct line *line, struct row *row)
{
    if (!line || !row) return 0;
    struct line_row *least = line->rows;
    line->syscall_time += row->time;
    for (u32 index = 1; index < MOST_LINE_ROWS && least->count; index++)
        if (!line->rows[index].count || line->rows[index].time < least->time) least = &line->rows[index];
    if (!(row->count >> 32) && (!least->count || row->time > least->time)) *least = (struct line_row){row->id, row->count, row->time};
    return 0;
}

SEPARATE int send_line(struct call *call, u64 syscalls, u64 elapsed)
{
    if (!call) return 0;
    struct line *line = host_reserve_line();
    if (!line) return __sync_fetch_and_add(&shared.dropped_lines, 1) & 0;
    line->function = call->function;
    line->pid = call->pid;
    line->tid = call->tid;
    line->outcome = call->outcome;
    line->syscalls = syscalls;
    line->syscall_time = 0;
    line->start = call->start;
    line->latency = elapsed;
    for (u32 index = 0; index < MOST_LINE_ROWS; index++) line->rows[index].count = 0;
    for (u32 index = 0; index < MOST_ROWS && index < call->row_count; index++) add_to_line(line, &call->rows[index]);
    if (shared.label_words) copy_label(&line->label, &call->label);
    host_submit_line(line);
    return 0;
}

/* Returns the epoch to add to. The tracer waits until nobody is busy with the one that it empties. Fetching makes barriers. */
INLINE u32 enter_epoch(u32 tid)
{
    volatile u64 *busy = shared.shards[tid % SHARDS].busy;
    u32 epoch = shared.epoch & 1;
    volatile u64 ordered = __sync_fetch_and_add(&busy[epoch], 1);
    if ((shared.epoch & 1) != epoch) {
        ordered = __sync_fetch_and_add(&busy[epoch ^ 1], 1);
        __sync_fetch_and_add(&busy[epoch], -1);
        epoch ^= 1;
    }
    return epoch | (ordered & 0);
}

INLINE int leave_epoch(u32 tid, u32 epoch)
{
    volatile u64 ordered = __sync_fetch_and_add(&shared.shards[tid % SHARDS].busy[epoch & 1], -1);
    return ordered & 0;
}

/* Sum a call. Returns whether its record stays in the pool, for the tracer to take. */
SEPARATE int tally(u32 record, u64 now)
{
    struct call *call = host_call(record);
    if (!call || (call->needs_syscall && !call->row_count && !call->has_spawned && !call->has_tracer_rows)) return 0;
    if (shared.call_limit && __sync_fetch_and_add(&shared.finished, 1) >= shared.call_limit - 1) return 0;
    host_end_call(call, now);
    call->end = now;
    if (call->has_tracer_rows) return __sync_val_compare_and_swap(&call->stage, ENDING, LEFT_FOR_TRACER) == ENDING;
    u64 elapsed = now > call->start ? now - call->start : 0, syscalls = 0;
    call->latency_bits = host_bit_length(elapsed);
    u64 kind = call->latency_bits << 8 | call->outcome << 1 | call->has_spawned;
    u64 hash = mix(mix(mix(kind, call->command[0]), call->command[1]), call->thread_name[0]);
    for (u32 index = 0; index < MOST_ROWS && index < call->row_count; index++) {
        hash = mix(mix(hash, call->rows[index].id), call->rows[index].count);
        syscalls += call->rows[index].count;
    }
    if (shared.wants_lines && syscalls >= shared.min_syscalls && elapsed >= shared.min_latency) send_line(call, syscalls, elapsed);
    u32 tid = call->tid, epoch = enter_epoch(tid);
    if (!add_to_epoch(call, record, hash, elapsed, epoch, syscalls)) __sync_fetch_and_add(&shared.lost_calls, 1);
    leave_epoch(tid, epoch);
    if (call->stage != COUNTED || !is_among_slowest(call, record)) return 0;
    if (__sync_val_compare_and_swap(&call->stage, COUNTED, KEPT) != COUNTED) return 0;
    return __sync_fetch_and_add(&shared.kept_calls, 1) | 1;
}
