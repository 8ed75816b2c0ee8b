/* Telling the tracer of something with no stop, and only once. */
#pragma once
#include "explaining.h"
#include "tally.h"
#include "upcall.h"

#define tables (*(struct explaining *)(&region + 1))
#define FRESH(place) (*(volatile __typeof__(place) *)&(place))

enum { MEMO_WAYS = 4, MEMO_VALUES = (1 << MEMO_VALUE_BITS) - 1 };
/* Each keeps one kind of hash apart from the others. */
enum { FOR_STACK = 1, FOR_PATH, FOR_OTHER_LINK, FOR_SOCKET, FOR_OWN_NAME, FOR_LISTENER, FOR_SERVER, FOR_MATCH };

/* A memo may forget anything. Each of its words is a small value under the top of a hash, so none is ever half written. */
INLINE u32 recall(volatile u64 *memo, u32 size, u64 hash)
{
    for (u32 way = 0; way < MEMO_WAYS; way++) {
        u64 word = memo[(hash & (size - 1)) ^ way];
        if (!((word ^ hash) >> MEMO_VALUE_BITS)) return word & MEMO_VALUES;
    }
    return 0;
}

static void remember(volatile u64 *memo, u32 size, u64 hash, u32 value)
{
    u32 way = 0;
    while (way < MEMO_WAYS && memo[(hash & (size - 1)) ^ way]) way++;
    if (way == MEMO_WAYS) way = host_quick_now() >> 6 & (MEMO_WAYS - 1);
    __atomic_store_n(&memo[(hash & (size - 1)) ^ way], (hash & ~(u64)MEMO_VALUES) | (value & MEMO_VALUES), __ATOMIC_RELEASE);
}

INLINE u32 recalled(u64 hash) { return recall(tables.memo, tables.memo_size, hash); }
INLINE void memorize(u64 hash, u32 value) { remember(tables.memo, tables.memo_size, hash, value); }

/* Stop for the tracer, and return its answer, or 0 if it has gone. */
RARE u64 ask(u32 reason, u64 key)
{
    volatile struct workspace *workspace = own_workspace();
    workspace->answer = 0;
    make_upcall(workspace, reason, key);
    return workspace->answer;
}

/* A sandbox stops by a trap, which is fatal if the tracer is killed just then. So unless explaining was asked for, it
 * stops only to learn a rule, and does without whatever would cost a stop each time. */
INLINE bool shuns_stops(void) { return !region.explains && !region.may_call; }

INLINE u64 slots_in_use(void) { return FRESH(tables.log_head) - FRESH(tables.log_tail); }

/* Take room in the log. Returns NULL if another thread has stalled in the middle of an entry, for a whole round. */
static struct entry *begin_entry(u32 kind, u32 size, u64 key, u64 first, u64 second)
{
    u64 slots = (sizeof(struct entry) + size + SLOT_SIZE - 1) / SLOT_SIZE, head;
    for (bool has_asked = false;;) {
        u64 tail = __atomic_load_n(&tables.log_tail, __ATOMIC_ACQUIRE);
        head = FRESH(tables.log_head);
        if (head + slots - tail <= tables.log_slots) {
            if (__sync_bool_compare_and_swap(&tables.log_head, head, head + slots)) break;
        } else if (has_asked) {
            return NULL;
        } else {
            ask(CROWDED, 0);
            has_asked = true;
        }
    }
    struct entry *entry = (struct entry *)&tables.log[head % tables.log_slots * SLOT_SIZE];
    *entry = (struct entry){kind, size, key, first, second};
    return entry;
}

INLINE void submit_entry(struct entry *entry)
{
    __atomic_store_n(&tables.is_ready[((u8 *)entry - tables.log) / SLOT_SIZE], 1, __ATOMIC_RELEASE);
}

/* Returns the key under which the memo says that a hash has been defined. */
INLINE u64 definition_key(u64 hash) { return mix(hash, FRESH(tables.generation)); }

/* See to it that the tracer knows what a hash stands for, and return the hash. */
static u64 define(u32 kind, u64 hash, u64 first, u64 second, const void *data, u32 size)
{
    u64 key = definition_key(hash);
    struct entry *entry = recalled(key) ? NULL : begin_entry(kind, size, hash, first, second);
    if (entry) {
        memcpy(entry + 1, data, size);
        submit_entry(entry);
        memorize(key, 1);
    }
    return hash;
}
