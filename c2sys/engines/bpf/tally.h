/* Adding a finished call to the sums.
 *
 * The tracer changes the epoch and then empties the old one, so each report is made of whole calls.
 */
#pragma once
#include "state.h"

enum { PRECISION_BITS = 11 };

static __always_inline u64 mix(u64 hash, u64 value)
{
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

/* HdrHistogram's bucket, as in histogram.py. */
__noinline int bucket_shift(u64 value)
{
    int shift = 0;
    for (int step = 32; step; step /= 2)
        if (value >> (shift + step - 1) >> PRECISION_BITS) shift += step;
    return shift;
}

static __always_inline void raise_to(u64 *place, u64 value)
{
    for (int attempt = 0; attempt < 4; attempt++) {
        u64 seen = *(volatile u64 *)place;
        if (seen >= value || __sync_val_compare_and_swap(place, seen, value) == seen) return;
    }
}

__noinline int add_rows(struct call *sum, struct call *call)
{
    if (!sum || !call) return 0;
    __sync_fetch_and_add(&sum->calls, 1);
    for (u32 index = 0; index < MOST_ROWS && index < call->row_count; index++) {
        __sync_fetch_and_add(&sum->rows[index].time, call->rows[index].time);
        if (call->rows[index].errors) __sync_fetch_and_add(&sum->rows[index].errors, call->rows[index].errors);
    }
    return 0;
}

/* Calls with the same thread, outcome, label and syscalls are one group.
 * The call comes as its index: Linux 6.1 does not let a pointer argument be copied into a map. */
__noinline int add_to_group(u32 record, u64 hash, u32 epoch)
{
    struct call *call = bpf_map_lookup_elem(&pool, &record);
    if (!call) return 0;
    hash = mix(mix(mix(hash, call->tid), call->label.state), call->label.recipe);
    for (int index = 0; index < LABEL_SIZE / 8 && shared.has_label; index++)
        hash = mix(hash, call->label.words[index]);
    struct group_key key = {hash, call->function, epoch};
    struct call *sum = bpf_map_lookup_elem(&groups, &key);
    if (!sum) {
        /* Half of the map is kept for patterns, however many labels there are. */
        if (shared.has_label && call->label.state != LEFT_OUT && shared.groups[epoch & 1] > MOST_GROUPS / 4)
            return 0;
        if (!bpf_map_update_elem(&groups, &key, call, BPF_NOEXIST)) {
            __sync_fetch_and_add(&shared.groups[epoch & 1], 1);
            return 1;
        }
        if (!(sum = bpf_map_lookup_elem(&groups, &key))) return 0;
    }
    add_rows(sum, call);
    return 1;
}

static __always_inline int add_to_epoch(struct call *call, u32 record, u64 hash, u64 elapsed, u32 epoch)
{
    u32 shift = bucket_shift(elapsed) & 63;
    struct group_key key = {elapsed >> shift << shift, call->function, epoch};
    struct latency *bucket = bpf_map_lookup_elem(&latencies, &key);
    if (!bucket) {
        bpf_map_update_elem(&latencies, &key, &(struct latency){}, BPF_NOEXIST);
        if (!(bucket = bpf_map_lookup_elem(&latencies, &key))) return 0;
    }
    if (!add_to_group(record, hash, epoch)) {
        call->label = (struct label){LEFT_OUT};
        if (!shared.has_label || !add_to_group(record, hash, epoch)) return 0;
    }
    __sync_fetch_and_add(&bucket->count, 1);
    __sync_fetch_and_add(&bucket->sum, elapsed);
    raise_to(&bucket->inverted_min, ~elapsed);
    raise_to(&bucket->max, elapsed);
    return 1;
}

static __always_inline void send_line(struct call *call, u64 syscalls, u64 elapsed)
{
    if (!shared.wants_lines || syscalls < shared.min_syscalls || elapsed < shared.min_latency) return;
    struct line *line = bpf_ringbuf_reserve(&lines, sizeof *line, 0);
    if (!line) {
        __sync_fetch_and_add(&shared.dropped_lines, 1);
        return;
    }
    *line = (struct line){call->function, call->pid, call->tid, call->outcome, syscalls, call->start, elapsed};
    line->label = call->label;
    bpf_ringbuf_submit(line, BPF_RB_NO_WAKEUP);
}

__noinline int tally(u32 record, u64 now)
{
    struct call *call = bpf_map_lookup_elem(&pool, &record);
    if (!call) return 0;
    if (shared.call_limit && __sync_fetch_and_add(&shared.finished, 1) >= shared.call_limit - 1) return 0;
    u64 elapsed = now > call->start ? now - call->start : 0, syscalls = 0;
    u64 hash = mix(mix(mix(call->outcome, call->command[0]), call->command[1]), call->thread_name[0]);
    for (u32 index = 0; index < MOST_ROWS && index < call->row_count; index++) {
        hash = mix(mix(hash, call->rows[index].id), call->rows[index].count);
        syscalls += call->rows[index].count;
    }
    send_line(call, syscalls, elapsed);
    /* The tracer waits until nobody is busy with the epoch that it empties. Fetching makes these barriers. */
    u32 epoch = shared.epoch & 1;
    volatile u64 ordered = __sync_fetch_and_add(&shared.busy[epoch], 1);
    if ((shared.epoch & 1) != epoch) {
        ordered = __sync_fetch_and_add(&shared.busy[epoch ^ 1], 1);
        __sync_fetch_and_add(&shared.busy[epoch], -1);
        epoch ^= 1;
    }
    if (!add_to_epoch(call, record, hash, elapsed, epoch)) __sync_fetch_and_add(&shared.lost_calls, 1);
    ordered = __sync_fetch_and_add(&shared.busy[epoch & 1], -1);
    return ordered & 0;
}
