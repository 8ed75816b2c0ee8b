/* Adding up syscalls by stack and file: in their call until that has ended, and then in the sums of an epoch. */
#pragma once
#include "log.h"

enum { FEWEST_REPEATS = 3 };

INLINE u64 detail_hash(struct detail *detail)
{
    u64 manner = detail->error | detail->roles[0] << 16 | detail->roles[1] << 20 | detail->is_slow << 24 | detail->is_repeated << 25;
    return mix(mix(mix(mix(1, detail->stack), detail->files[0]), detail->files[1]) + detail->owner, manner << 32 | detail->id);
}

/* Find the row for such details, or add one if there are fewer than `most`. A row is whole before the index leads to it. */
static struct detail *row_in_sums(struct detail_sums *sums, struct detail *like, u32 shard, u32 most)
{
    u64 hash = detail_hash(like) + shard * THREAD_POINTER_MIX;
    for (u32 tries = 0; tries < 4 * SEARCHED; tries++) {
        u16 *place = &sums->index[(home_of(hash) + tries) % SUM_INDEX];
        u64 number = __atomic_load_n(place, __ATOMIC_ACQUIRE);
        if (!number) {
            if (FRESH(sums->count) >= most || (number = __sync_add_and_fetch(&sums->count, 1)) >= MOST_SUMS) break;
            struct detail *row = &sums->rows[number];
            memcpy(row, like, offsetof(struct detail, count));
            row->hash = hash;
            number = __sync_val_compare_and_swap(place, 0, number) ?: number;
        }
        if (sums->rows[number % MOST_SUMS].hash == hash) return &sums->rows[number % MOST_SUMS];
    }
    return NULL;
}

/* If the sums are full, the stack and the files are left out, so that the totals stay exact. */
static bool add_to_sums(struct detail *detail, u32 epoch, u32 tid)
{
    struct detail_sums *sums = &tables.sums[epoch & 1];
    bool is_share = detail->id == THREAD_SHARE;
    struct detail *row = row_in_sums(sums, detail, tid % SUM_SHARDS, MOST_SUMS - (is_share ? SPARE_SUMS / 2 : SPARE_SUMS));
    if (!row) row = row_in_sums(sums, &(struct detail){.id = detail->id, .owner = detail->owner, .error = detail->error}, 0, MOST_SUMS);
    if (!row) return false;
    __sync_fetch_and_add(&row->count, detail->count);
    if (detail->time) __sync_fetch_and_add(&row->time, detail->time);
    if (detail->result) __sync_fetch_and_add(&row->result, detail->result);
    return true;
}

LOCAL void add_to_survey(struct detail *detail, u32 tid)
{
    u32 epoch = enter_epoch(tid);
    add_to_sums(&(struct detail){.stack = tid, .id = THREAD_SHARE, .count = 1}, epoch, tid);
    if (!add_to_sums(detail, epoch, tid)) __sync_fetch_and_add(&shared.lost_syscalls, 1);
    leave_epoch(tid, epoch);
}

INLINE struct details *details_of(struct call *call) { return &tables.details[call - region.pool]; }

/* Move a part of a call to the tracer, for which the call will then be left. `used` is cleared before the tracer can see it. */
RARE void tell_of_call(struct call *call, u32 kind, void *data, u32 size, u32 *used)
{
    struct entry *entry = begin_entry(kind, size, call->ticket, call - region.pool, 0);
    if (entry) memcpy(entry + 1, data, size);
    if (used) FRESH(*used) = 0;
    if (!entry) return;
    call->has_tracer_rows = true;
    __sync_fetch_and_add(&tables.entries_told, 1);
    submit_entry(entry);
}

static void add_detail(struct call *call, struct detail *detail)
{
    struct details *details = details_of(call);
    u32 count = details->row_count % (MOST_DETAILS + 1);
    detail->hash = detail_hash(detail);
    for (struct detail *row = details->rows + count; row-- > details->rows;) {
        if (row->hash != detail->hash) continue;
        row->count++;
        row->time += detail->time;
        row->result += detail->result;
        return;
    }
    if (count == MOST_DETAILS) tell_of_call(call, SPILLED_DETAILS, details->rows, sizeof details->rows, &details->row_count);
    details->rows[count %= MOST_DETAILS] = *detail;
    BARRIER();
    details->row_count = count + 1;
}

static void add_invocation(struct call *call, struct invocation *invocation)
{
    struct details *details = details_of(call);
    u32 used = details->invocations_size % (INVOCATIONS_SIZE + 1), size = invocation->size;
    if (details->invocation_count >= tables.most_invocations || size > sizeof(struct pending)) return;
    if (used + size > INVOCATIONS_SIZE) {
        tell_of_call(call, SPILLED_INVOCATIONS, details->invocations, used, &details->invocations_size);
        used = 0;
    }
    memcpy((u8 *)details->invocations + used, invocation, size);
    details->invocations_size = used + size;
    details->invocation_count++;
}

/* From here until the thread leaves the agent, or `leave_out_time`, its time is in no latency. */
INLINE void begin_explaining(u64 now)
{
    struct workspace *workspace = own_workspace();
    if (!workspace->explaining_since) workspace->explaining_since = now - (workspace->stopped - workspace->left_out);
}

static void clear_details(struct call *call)
{
    struct details *details = details_of(call);
    details->began = call->start;
    details->is_open = details->row_count = details->invocations_size = details->invocation_count = 0;
}

/* Leave a call that is ending for the tracer, if that is to show its syscalls. */
static void offer_call(struct call *call, u64 now)
{
    begin_explaining(now);
    bool gets_line = tables.wants_invocations && (now > call->start ? now - call->start : 0) >= shared.min_latency;
    u64 syscalls = 0;
    for (u32 index = 0; gets_line && index < MOST_ROWS && index < call->row_count; index++) syscalls += call->rows[index].count;
    gets_line &= syscalls >= shared.min_syscalls && (!tables.wants_failed_only || details_of(call)->invocation_count);
    if (!gets_line && !tables.leaves_every_call) return;
    tell_of_call(call, CALL_LEFT, NULL, 0, NULL);
    if (!call->has_tracer_rows) __sync_fetch_and_add(&shared.dropped_lines, 1);
}

INLINE bool is_lookup(struct detail *row) { return row->roles[0] == LOOKED_UP && !row->error; }

static void sum_details(struct call *call, u32 epoch)
{
    struct details *details = details_of(call);
    struct detail *end = details->rows + details->row_count % (MOST_DETAILS + 1);
    for (struct detail *row = details->rows; row < end; row++) {
        u64 lookups = 0;
        for (struct detail *other = is_lookup(row) ? details->rows : end; other < end; other++)
            if (is_lookup(other) && other->files[0] == row->files[0]) lookups += other->count;
        row->is_repeated = lookups >= FEWEST_REPEATS;
        row->owner = call->function;
        add_to_sums(row, epoch, call->tid);
    }
}

/* Returns whether the tracer should catch up. Each time that a thread asks it to, it works for a moment. */
INLINE bool is_behind_on_details(void)
{
    u64 rows = FRESH(tables.sums[shared.epoch & 1].count);
    return rows > MOST_SUMS / 2 || slots_in_use() > tables.log_slots / 4 || (s64)(FRESH(tables.entries_told) - FRESH(tables.entries_done)) > MOST_BACKLOG;
}
