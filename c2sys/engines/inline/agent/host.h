/* The target as the core's host: state.h lists what that takes. No libc, no TLS, no vector registers, and no lock
 * that a dead or stopped thread could keep from another.
 */
#pragma once
#include "agent.h"
#include "offsets.h"

#define SEPARATE static
#define HOT INLINE
#define LOCAL static __attribute__((noinline))
#define RARE LOCAL __attribute__((cold))
#define PIN(value) (void)0
#define RELEASE(word) __atomic_store_n(&(word), 0, __ATOMIC_RELEASE)

_Static_assert(offsetof(struct control, tracer) == CONTROL_TRACER, "offsets.h");
_Static_assert(offsetof(struct workspace, thread_pointer) == WORKSPACE_THREAD_POINTER, "offsets.h");
_Static_assert(offsetof(struct workspace, hold) == WORKSPACE_HOLD, "offsets.h");
_Static_assert(offsetof(struct workspace, registers) == WORKSPACE_REGISTERS, "offsets.h");
_Static_assert(sizeof(struct stripe) == 1 << STRIPE_BITS && STRIPES == 1 << FIRST_WORKSPACE_BITS, "offsets.h");
_Static_assert(offsetof(struct region, identifies_all) == REGION_IDENTIFIES_ALL, "offsets.h");
_Static_assert(offsetof(struct region, stripes) == REGION_STRIPES, "offsets.h");
_Static_assert(offsetof(struct stub, has_site) == STUB_HAS_SITE && offsetof(struct stub, flags) == STUB_FLAGS, "offsets.h");
_Static_assert(STUB_MASK == -STUB_SIZE && FLAG_BEFORE_SYSCALL == BEFORE_SYSCALL, "offsets.h");
_Static_assert(offsetof(struct stub, offsets) == STUB_NUMBER && SOURCE_IS_CONSTANT == NO_REGISTER, "offsets.h");
_Static_assert(offsetof(struct stub, sources) == STUB_NUMBER_SOURCE, "offsets.h");
_Static_assert(offsetof(struct directory, workspaces_end) == DIRECTORY_WORKSPACES_END, "offsets.h");
_Static_assert(WORKSPACE_OFFSET + sizeof(struct workspace) <= 1 << WORKSPACE_BITS, "offsets.h");

__attribute__((section(".bss.directory"))) struct directory directory;
__attribute__((section(".bss.control"), aligned(4096))) struct control control;
/* The tracer lends these to threads that have no stack. If it dies, a signal handler may start on any workspace's
 * stack, and then these give it room. */
__attribute__((section(".bss.spares"), aligned(4096))) u8 spare_workspaces[SPARE_WORKSPACES][1 << WORKSPACE_BITS];
/* The tracer maps more of them, just after these, for a process with many threads. */
__attribute__((section(".bss.workspaces"), aligned(4096))) u8 workspaces[STRIPES][1 << WORKSPACE_BITS];

#define region (*control.region)
#define shared (*(volatile struct shared *)&region.core)

enum { PAGE = 4096, PROT_EXEC = 4, EFAULT = 14, CLOCK_MONOTONIC = 1 };
enum { ANCHOR_LIFETIME = 1000000, ANCHOR_DOUBT = 200 }; /* Nanoseconds. */

struct loaded { u64 value, is_read; };
typedef u64 word __attribute__((aligned(1), may_alias));

#pragma GCC visibility push(hidden)
s64 agent_syscall(u64 first, u64 second, u64 third, u64 fourth, u32 number);
s64 agent_long_syscall(u64 first, u64 second, u64 third, u64 fourth, u64 fifth, u32 number);
s64 agent_unblock(u64 first, u64 second, u64 third, u64 fourth, u32 number);
void agent_trap(void);
struct loaded agent_load_word(u64 address), agent_load_byte(u64 address);
#pragma GCC visibility pop

/* The compiler calls these to copy and to clear structures. */
void *memcpy(void *to, const void *from, size_t size)
{
    size_t at = 0;
    for (; at + 8 <= size; at += 8) *(volatile word *)(to + at) = *(const word *)(from + at);
    for (; at < size; at++) ((volatile u8 *)to)[at] = ((const u8 *)from)[at];
    return to;
}

void *memset(void *to, int byte, size_t size)
{
    size_t at = 0;
    for (; at + 8 <= size; at += 8) *(volatile word *)(to + at) = (u8)byte * 0x0101010101010101;
    for (; at < size; at++) ((volatile u8 *)to)[at] = byte;
    return to;
}

INLINE struct workspace *own_workspace(void)
{
    return (void *)((u64)__builtin_frame_address(0) & -(1 << WORKSPACE_BITS)) + WORKSPACE_OFFSET;
}

static void make_upcall(volatile struct workspace *workspace, u32 reason, u64 key);

/* Have more of a table mapped. Returns whether that, or another thread's asking, has made it larger. */
RARE bool widen(enum table table)
{
    u64 before = region.sizes[table];
    make_upcall(own_workspace(), WIDEN, table | before << 8);
    return region.sizes[table] > before;
}

INLINE u32 host_bit_length(u64 value) { return value ? 64 - __builtin_clzll(value) : 0; }
INLINE u64 host_thread_pointer(void) { return own_workspace()->thread_pointer; }

/* Ask the vDSO for the time. It reads the CPU's counter wherever the kernel itself trusts it. */
INLINE u64 host_now(void)
{
    struct { s64 seconds, nanoseconds; } time;
    ((int (*)(int, void *))region.clock)(CLOCK_MONOTONIC, &time);
    return time.seconds * 1000000000 + time.nanoseconds - region.clock_offset;
}

/* Read the clock and the counter together. Two anchors in a row give the rate, unless the thread was held up. */
RARE u64 renew_anchor(struct anchor *anchor, u64 ticks)
{
    u64 time = host_now(), doubt = read_counter() - ticks, span = time - anchor->time, elapsed = ticks - anchor->ticks;
    if (span < ANCHOR_LIFETIME / 2) return time;
    u64 most_doubt = span >> 32 ? 0 : elapsed * ANCHOR_DOUBT / span;
    if (most_doubt && doubt >= most_doubt) return time; /* The next reading will find the caches warm. */
    bool is_sure = anchor->doubt < most_doubt;
    *anchor = (struct anchor){time, ticks, doubt};
    if (is_sure) {
        anchor->scale = (span << 32) / elapsed;
        anchor->valid = elapsed * ANCHOR_LIFETIME / span;
    }
    return time;
}

/* Take the time from the counter alone. The vDSO waits for earlier instructions, which makes it ten times as dear. */
INLINE u64 host_quick_now(void)
{
    if (!region.has_counter) return host_now();
    struct anchor *anchor = &own_workspace()->anchor;
    u64 ticks = read_counter(), elapsed = ticks - anchor->ticks;
    return elapsed < anchor->valid ? anchor->time + (elapsed * anchor->scale >> 32) : renew_anchor(anchor, ticks);
}

/* Ask the kernel whether an address can be read, with a syscall that reads its argument and then always fails.
 * The tracer would hide a fault, but the kernel first resets SIGSEGV in a thread that blocks it. */
static bool is_readable(u64 address)
{
    if (address < PAGE) return false;
    return !region.may_call || agent_syscall(-1, address & ~7ULL, 0, 8, SYS_SIGPROCMASK) != -EFAULT;
}

INLINE u64 stack_word(u64 address) { return address < PAGE ? 0 : agent_load_word(address).value; }

static u64 user_word(u64 address)
{
    return is_readable(address) && (address % PAGE <= PAGE - 8 || is_readable(address + 7)) ? stack_word(address) : 0;
}

static bool copy_bytes(u8 *to, u64 size, u64 address, bool ends_at_zero)
{
    for (u64 at = 0; at < size; at++) {
        if ((!at || (address + at) % PAGE == 0) && !is_readable(address + at)) return ends_at_zero && at;
        struct loaded byte = agent_load_byte(address + at);
        if (!byte.is_read) return ends_at_zero && at;
        if (!(to[at] = byte.value) && ends_at_zero) break;
    }
    return true;
}

INLINE bool host_copy(void *to, u64 size, u64 address) { return copy_bytes(to, size, address, false); }
INLINE bool host_copy_string(void *to, u64 longest, u64 address) { return copy_bytes(to, longest, address, true); }
INLINE u64 register_at(struct registers *registers, u32 index) { return index < REGISTERS ? registers->values[index] : 0; }

INLINE u32 host_pool_size(void) { return region.sizes[CALLS]; }
INLINE bool host_widen_pool(void) { return widen(CALLS); }
/* The tracer frees records when the pool is to be widened. A sandbox should not have to stop for that. */
INLINE bool host_has_room_to_keep(void) { return region.may_call || (s64)(shared.kept_calls - shared.freed_calls) < host_pool_size() / 2; }
INLINE u32 host_last_tries(void) { return host_pool_size(); }
INLINE struct call *host_call(u32 index) { return index < host_pool_size() ? &region.pool[index] : NULL; }
RARE void host_spill(struct call *call) { make_upcall(own_workspace(), SPILL, call - region.pool); }
INLINE struct recipe *host_recipe(u32 number) { return number && number < MOST_RECIPES ? &region.recipes[number] : NULL; }

/* These are in explaining/details.h. */
static void clear_details(struct call *call), offer_call(struct call *call, u64 now), sum_details(struct call *call, u32 epoch);
/* And these in own_time.h. */
INLINE void host_begin_call(struct call *call), host_end_call(struct call *call, u64 now);

INLINE void host_sum_call(struct call *call, u32 epoch) { if (region.explains) sum_details(call, epoch); }

INLINE bool host_is_listed(u32 id)
{
    if ((id & ~COMPAT_FLAG) < 1024) return region.is_listed[(id & 1023) + (id >> 31) * 1024];
    for (u64 index = 0; index < region.listed_count % (MOST_LISTED + 1); index++)
        if (region.listed[index] == id) return true;
    return false;
}

INLINE u32 home_of(u64 key) { return key * THREAD_POINTER_MIX >> 40; }

/* Returns a key's number in a table that only the tracer writes, or 0 if the key is not there. */
INLINE u64 look_up(volatile struct index_entry *index, u32 size, u64 key)
{
    for (u32 at = home_of(key), tries = 0; tries < SEARCHED && index[at % size].key; at++, tries++)
        if (index[at % size].key == key) return index[at % size].number;
    return 0;
}

/* Find the site at an address. A chain leads from newer sites to older ones. */
INLINE struct site *host_site(struct thread *thread, u64 address)
{
    u32 number = __atomic_load_n(&region.site_chains[home_of(address) % SITE_CHAINS], __ATOMIC_ACQUIRE);
    for (u32 newer = region.sizes[SITES]; number && number < newer; newer = number, number = region.sites[number].next)
        if (region.sites[number].address == address) return &region.sites[number].site;
    return NULL;
}

/* Mix the pid in: a vfork child runs as its parent's goroutine, in the same region, but is in none of its calls. */
INLINE u64 goroutine_key(struct thread *thread, u64 goroutine) { return goroutine + thread->pid * THREAD_POINTER_MIX; }

/* Returns the window of the index in which a goroutine stays, so no gap hides it. Only its thread adds or drops it. */
INLINE struct index_entry *goroutine_window(u64 goroutine)
{
    return &region.goroutine_index[home_of(goroutine) % (MOST_GOROUTINES - GOROUTINE_WINDOW)];
}

INLINE struct index_entry *goroutine_entry(struct thread *thread, u64 goroutine)
{
    struct index_entry *window = goroutine_window(goroutine);
    for (int at = 0; goroutine && at < GOROUTINE_WINDOW; at++)
        if (window[at].key == goroutine_key(thread, goroutine)) return &window[at];
    return NULL;
}

LOCAL struct stack *host_goroutine(struct thread *thread, u64 goroutine)
{
    struct index_entry *entry = goroutine_entry(thread, goroutine);
    return entry ? &region.goroutines[entry->number % MOST_GOROUTINES].stack : NULL;
}

/* Take a free stack of frames, and return its index or -1. The one this entry had last is usually free. */
static int claim_goroutine(u64 index)
{
    for (int attempt = 0; attempt < 256 || (widen(GOROUTINES) && !(attempt = 0)); attempt++) {
        struct known_goroutine *known = &region.goroutines[index %= region.sizes[GOROUTINES]];
        if (!known->is_taken && !__sync_val_compare_and_swap(&known->is_taken, 0, 1)) return index;
        index = __sync_fetch_and_add(&region.next_goroutine, 1);
    }
    return -1;
}

static void host_add_goroutine(struct thread *thread, u64 goroutine)
{
    struct index_entry *entry = goroutine_window(goroutine);
    for (int at = 0; at < GOROUTINE_WINDOW; at++, entry++) {
        if (entry->key || __sync_val_compare_and_swap(&entry->key, 0, goroutine_key(thread, goroutine))) continue;
        int index = claim_goroutine(entry->number);
        if (index < 0) RELEASE(entry->key);
        else entry->number = index;
        return;
    }
}

static void host_drop_goroutine(struct thread *thread, u64 goroutine)
{
    struct index_entry *entry = goroutine_entry(thread, goroutine);
    if (!entry) return;
    RELEASE(region.goroutines[entry->number % MOST_GOROUTINES].is_taken);
    RELEASE(entry->key);
}

INLINE u64 host_go_offset(u64 process) { return region.go_offset; }
INLINE void host_set_go_offset(u64 process, u64 offset) { region.go_offset = offset; }

/* Returns the place of a key in a table of sums, or -1. A new key is added, and listed in `used`, if `count` is given.
 * Where it stands in that list is then put into `rank`. */
INLINE int place_of(u64 *keys, u32 size, u64 key, u32 home, u16 *used, u64 *count, u32 *rank)
{
    for (u32 at = home, tries = 0; tries < SEARCHED; at += 1031, tries++) {
        u64 seen = *(volatile u64 *)&keys[at % size];
        if (!seen && !count) break;
        if (!seen && !(seen = __sync_val_compare_and_swap(&keys[at % size], 0, key))) {
            used[*rank = __sync_fetch_and_add(count, 1) % size] = at % size;
            seen = key;
        }
        if (seen == key) return at % size;
    }
    return -1;
}

INLINE u64 group_hash(struct group_key *key) { return (key->hash + key->function * THREAD_POINTER_MIX) ?: 1; }

/* Find a group by its rank. Those of the two epochs alternate, in the order in which they came. */
INLINE struct call *group_ranked(u32 rank, u32 epoch)
{
    u64 index = 2ULL * rank + (epoch & 1);
    return index < region.sizes[GROUPS] ? &region.groups[index] : NULL;
}

INLINE struct call *host_group(struct group_key *key)
{
    struct sums *sums = &region.sums[key->epoch & 1];
    int place = place_of(sums->group_keys, GROUP_INDEX, group_hash(key), home_of(group_hash(key)), NULL, NULL, NULL);
    return place < 0 ? NULL : group_ranked(sums->group_ranks[place], key->epoch);
}

static bool host_add_group(struct group_key *key, struct call *call)
{
    struct sums *sums = &region.sums[key->epoch & 1];
    u64 hash = group_hash(key);
    u32 rank = GROUP_INDEX;
    int place = place_of(sums->group_keys, GROUP_INDEX, hash, home_of(hash), sums->used_groups, &sums->group_count, &rank);
    if (place < 0) return false;
    sums->group_ranks[place] = rank;
    while (!group_ranked(rank, key->epoch))
        if (rank >= GROUP_INDEX || (!widen(GROUPS) && !group_ranked(rank, key->epoch))) return false;
    struct call *group = group_ranked(rank, key->epoch);
    /* Its count comes last, so that the group of a thread that is killed here is empty. */
    u64 words = (offsetof(struct call, rows) + call->row_count % (MOST_ROWS + 1) * sizeof(struct row)) / 8;
    for (u64 at = offsetof(struct call, series) / 8; at < words; at++) ((volatile u64 *)group)[at] = ((u64 *)call)[at];
    *(volatile u64 *)&group->calls = 1;
    return true;
}

/* Find a bucket. Neighbouring ones are neighbours in memory, and threads of different shards keep off each other's. */
INLINE struct latency *host_latency(struct latency_key *key, u32 shard, bool may_add)
{
    struct sums *sums = &region.sums[key->epoch & 1];
    u64 owner = key->series << SERIES_SHIFT | shard << 16, *count = may_add ? &region.core.buckets[key->epoch & 1] : NULL;
    u32 rank;
    int place = place_of(sums->latency_keys, LATENCY_INDEX, owner | key->bucket, home_of(owner) + key->bucket,
                         sums->used_latencies, count, &rank);
    return place < 0 ? NULL : &sums->latencies[place];
}

static struct line *host_reserve_line(void)
{
    for (;;) {
        u64 head = *(volatile u64 *)&region.line_head;
        if (head - *(volatile u64 *)&region.line_tail >= MOST_LINES) return NULL;
        if (__sync_bool_compare_and_swap(&region.line_head, head, head + 1))
            return &((struct line_slot *)&region.lines[head % MOST_LINES * region.line_size])->line;
    }
}

INLINE void host_submit_line(struct line *line)
{
    __atomic_store_n((u64 *)((u8 *)line - offsetof(struct line_slot, line)), 1, __ATOMIC_RELEASE);
}
