/* What the agent keeps in the target. layout.py mirrors it, and a test holds the two together field by field. */
#pragma once
#include "state.h"

enum { MOST_SITES = 1 << 15, SITE_INDEX = 1 << 16, MOST_AREAS = 4096, MOST_RECIPES = 1024, MOST_LISTED = 64 };
enum { MOST_THREADS = 8192, THREAD_INDEX = 1 << 15, MOST_GOROUTINES = 8192, GROUP_INDEX = 4096 };
enum { SERIES_SHIFT = 19, MOST_LINES = 8192, SEARCHED = 32, STUB_SIZE = 128, LANES = 256 };
/* In a binding, in place of a thread's number. */
enum { UNBOUND = 0, NOBODY = MOST_THREADS, AMBIGUOUS = MOST_THREADS + 1 };
enum reason { NO_REASON, AT_SITE, IDENTIFY, COLLISION, AT_SYSCALL, CROWDED, HAND_OVER, NEW_CALLER };
enum stub_flag { BEFORE_SYSCALL = 1, AFTER_SYSCALL = 2, HAS_OTHER_WAY_IN = 4, IS_32_BIT = 8, UNMAPS_STACK = 16 };
/* The syscall has no probe after it but in the function's callers. The flags above the shift say how far from sp the
 * return address is. */
enum { ENDS_IN_CALLER = 32, RETURN_OFFSET_SHIFT = 16 };
/* In a source, in place of a register. */
enum { IS_CONSTANT = 254, IS_UNKNOWN = 255 };

/* Where a value that a syscall will get is to be found at the probe before it. */
struct source { u32 constant, from_register; };

/* What precedes a stub's code. Only `site` and the flags depend on the attach. */
struct stub {
    u64 agent, address;
    u32 site, flags, before_distance, after_distance;
    struct source number, first, third;
    u8 length, original[7];
};

struct index_entry { u64 key, number; };
struct area { u64 start, size; };

/* Private, and read-only to the target. A forked child inherits it, as it does the jumps. */
struct tables {
    u64 area_count, listed_count;
    struct area areas[MOST_AREAS];
    u32 listed[MOST_LISTED];
    u8 is_listed[2048];
    struct recipe recipes[MOST_RECIPES];
    struct index_entry site_index[SITE_INDEX];
    struct site sites[MOST_SITES];
};

/* `lane` is 0, or one more than the lane in which it is counted. */
struct known_thread { u64 is_busy, lane, padding[6]; struct thread thread; };
/* How many threads whose thread pointers hash alike may be in calls. With none, a syscall skips its thread. */
struct lane { u64 threads_in_calls, padding[7]; };
struct line_slot { u64 is_ready; struct line line; };

/* The sums of one epoch. Each `used` lists the places that have been taken, so that the tracer need not search. */
struct sums {
    u64 group_count;
    u32 used_groups[GROUP_INDEX], used_latencies[LATENCY_INDEX];
    u64 group_keys[GROUP_INDEX], latency_keys[LATENCY_INDEX];
    struct latency latencies[LATENCY_INDEX];
    struct call groups[GROUP_INDEX];
};

/* Shared with the tracer and with no other process, so that the counts outlive an exec or a SIGKILL. */
struct region {
    /* A robust futex of the tracer's, which the kernel clears when the tracer dies. */
    u32 tracer, may_call;
    u64 identifies_all, bindings_version, go_offset, has_counter, audits, clock, clock_offset;
    u64 watches_code, line_head, more_padding[6], line_tail, last_padding[7];
    struct lane lanes[LANES];
    struct shared core;
    struct index_entry bindings[THREAD_INDEX];
    u64 goroutine_keys[MOST_GOROUTINES];
    struct line_slot lines[MOST_LINES];
    struct known_thread threads[MOST_THREADS];
    struct stack goroutines[MOST_GOROUTINES];
    struct call pool[POOL_SIZE];
    struct sums sums[2];
};

/* All zero in a forked child, whose agent therefore does nothing until the tracer has given it a region. */
struct control { u32 *tracer; struct region *region; };

/* A reading of both the clock and the CPU's counter, from which the time follows for `valid` more ticks. */
struct anchor { u64 time, ticks, doubt, valid, scale; };

/* A thread pointer's number, which stands for as long as the region has this version of its bindings. */
struct binding { u64 key, version, number; };

/* What a thread holds while it is in the agent. The rest of its 4 KiB is the stack. */
struct context {
    u64 owner, thread_pointer;
    /* `hold` says that the tracer is keeping a signal until the thread is done here. */
    u32 hold, reason;
    u64 key, answer, mask, held_mask, padding;
    struct registers registers;
    struct summons summons;
    struct anchor anchor;
    struct binding last;
};
