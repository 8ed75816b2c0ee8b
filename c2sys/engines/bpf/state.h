/* What the program keeps, and shares with the tracer. layout.py mirrors the shared structures. */
#pragma once
#include "kernel.h"

enum { MOST_FRAMES = 32, MOST_ROWS = 80, MOST_NAMES = 8, MOST_LOADS = 8, MOST_INTERRUPTED = 4 };
enum { POOL_SIZE = 8192, MOST_GROUPS = 8192, LABEL_SIZE = 72, COMPAT_FLAG = 0x80000000 };
enum outcome { RETURNED, UNWOUND, EXITED };
enum watch { NO_WATCH, SUMMON, LONGJMP, FORCED_UNWIND, LANDING_PAD, STACK_SWITCH };
enum landing { NO_LANDING, NATIVE_LANDING, GO_RECOVERED, GO_ENDED };
enum returning { NOT_ASKED, PROBED, UNSEEN, NEVER };
enum label_state { UNAVAILABLE, NUMBER, TEXT, UNREADABLE, NULL_POINTER, NOT_RETURNED, LEFT_OUT };
enum form { C_STRING = 5, COUNTED_STRING = 6 };

struct label { u32 state, recipe, length, unused; u64 words[LABEL_SIZE / 8]; };
struct row { u32 id, errors; u64 count, time; };
struct goroutine_key { u32 tgid, exec_id; u64 goroutine; };

/* An open call. In the groups map, the sum of calls that are alike. */
struct call {
    u64 ticket; /* Not 0 while it is in use. A frame with another ticket is stale. */
    u64 start, calls;
    u32 function, pid, tid, outcome, row_count, last_row;
    struct goroutine_key owner;
    u64 thread_name[2], command[2];
    struct label label;
    struct row rows[MOST_ROWS];
};

struct frame { s64 position; u64 return_address, ticket; u32 call, function; };
struct stack { u32 depth, has_switched; struct frame frames[MOST_FRAMES]; };
struct syscall { u64 pc, sp, start; u32 id, is_counted; };

struct thread {
    u32 pid, tid, exec_id, is_known, in_syscall, interrupted_count;
    u64 machine, alternate_stack, alternate_size;
    struct goroutine_key goroutine;
    struct syscall syscall, interrupted[MOST_INTERRUPTED];
    struct stack stack;
};

struct site_key { u64 pid, address; };
struct site {
    u32 functions[MOST_NAMES];
    u32 function_count, is_go, recipe, watch, landing, returning;
    s64 entry_growth, return_growth;
    u64 returns_to, pointer_guard;
};

struct recipe {
    s64 loads[MOST_LOADS], offset, length_distance;
    u32 load_count, first_register, length_register, form, size, longest, at_return, unused;
};

struct summons { u64 time, new_return, is_watch, address, arguments[3], result, return_address; };
struct group_key { u64 hash; u32 function, epoch; };
struct latency { u64 count, sum, inverted_min, max; };
struct line { u32 function, pid, tid, outcome; u64 syscalls, start, latency; struct label label; };

struct shared {
    u64 pid_namespace, has_go, has_filter, is_filter_negated, has_label;
    u64 wants_lines, min_syscalls, min_latency, call_limit, own_threads[2];
    u64 epoch, busy[2], groups[2], finished, next_call;
    u64 lost_calls, lost_syscalls, dropped_lines, switched_function;
};

#define MAP(name, kind, key_type, value_type, entries, flags) \
    struct {                                                  \
        __uint(type, BPF_MAP_TYPE_##kind);                    \
        __type(key, key_type);                                \
        __type(value, value_type);                            \
        __uint(max_entries, entries);                         \
        __uint(map_flags, flags);                             \
    } name SEC(".maps")

MAP(threads, TASK_STORAGE, int, struct thread, 0, BPF_F_NO_PREALLOC);
MAP(goroutines, HASH, struct goroutine_key, struct stack, 4096, 0);
MAP(go_offsets, LRU_HASH, u64, u64, 4096, 0);
MAP(pool, ARRAY, u32, struct call, POOL_SIZE, BPF_F_MMAPABLE);
MAP(sites, HASH, struct site_key, struct site, 1 << 17, BPF_F_NO_PREALLOC);
MAP(recipes, HASH, u32, struct recipe, 4096, BPF_F_NO_PREALLOC);
MAP(filter, HASH, u32, u32, 2048, BPF_F_NO_PREALLOC);
MAP(summoned, HASH, u32, struct summons, 4096, 0);
MAP(groups, HASH, struct group_key, struct call, MOST_GROUPS, 0);
MAP(latencies, HASH, struct group_key, struct latency, 1 << 15, 0);
MAP(empty_stack, ARRAY, u32, struct stack, 1, 0);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} lines SEC(".maps");

volatile struct shared shared;

static __always_inline struct frame *frame_at(struct stack *stack, u32 index)
{
    PIN(index);
    return &stack->frames[index % MOST_FRAMES];
}

static __always_inline struct call *call_of(struct frame *frame)
{
    u32 index = frame->call;
    struct call *call = bpf_map_lookup_elem(&pool, &index);
    return call && call->ticket == frame->ticket ? call : NULL;
}

static __always_inline bool on_alternate_stack(struct thread *thread, u64 address)
{
    return address - thread->alternate_stack <= thread->alternate_size;
}
