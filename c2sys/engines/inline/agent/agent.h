/* What the agent keeps in the target. layout.py mirrors it, and a test holds the two together field by field. */
#pragma once
#include "state.h"

enum { MOST_SITES = 1 << 17, SITE_CHAINS = 4096, MOST_AREAS = 4000, MOST_RECIPES = 1024, MOST_LISTED = 64 };
enum { MOST_THREADS = 8192, THREAD_INDEX = 1 << 14, MOST_GOROUTINES = 8192, GROUP_INDEX = 4096 };
enum { SERIES_SHIFT = 19, MOST_LINES = 8192, SEARCHED = 32, STUB_SIZE = 128, STRIPES = 256, SPARE_WORKSPACES = 16 };
/* Any page size divides this. */
enum { TABLE_ALIGNMENT = 1 << 16, TRUSTED_CALLERS = 8 };
/* In a binding, in place of a thread's number. */
enum { UNBOUND = 0, NOBODY = MOST_THREADS, AMBIGUOUS = MOST_THREADS + 1 };
enum reason { NO_REASON, AT_SITE, IDENTIFY, COLLISION, AT_SYSCALL, CROWDED, HAND_OVER, NEW_CALLER, WIDEN, SPILL, FINISH, AUDIT };
enum table { THREADS, CALLS, GROUPS, GOROUTINES, SITES, LINES, TABLES };
enum stub_flag { BEFORE_SYSCALL = 1, AFTER_SYSCALL = 2, IS_JUMP_TARGET = 4, IS_32_BIT = 8, UNMAPS_STACK = 16 };
/* The syscall has no probe after it but in the function's callers. The flags above the shift say how far from sp the
 * return address is. */
enum { ENDS_IN_CALLER = 32, RETURN_OFFSET_SHIFT = 16 };
/* In a source, in place of a register. */
enum { IS_CONSTANT = 254, IS_UNKNOWN = 255 };

/* Where a value that a syscall will get is to be found at the probe before it. */
struct source { u32 constant, from_register; };

/* What precedes a stub's code. But for `agent`, it is the same wherever its module and it are mapped together. */
struct stub {
    u64 agent;
    s64 distance; /* From here to the probed instruction. */
    u8 has_site;
    /* For a later attach, which may find the patch still in: its `Method`, its length, and where its island is. */
    u8 method, length;
    signed char island;
    u32 flags, before_distance, after_distance;
    struct source number, first, third;
    u32 checksum, padding; /* Of the bytes that the patch has replaced. */
};

struct index_entry { u64 key, number; };
struct area { u64 start, size; };

/* What the tracer has mapped for good. It is private and read-only, and a forked child inherits it. */
struct directory {
    u64 workspaces_end;
    u64 is_patched; /* A tracer has put jumps in, and has not taken them out. */
    u64 version;    /* It counts the tracer's changes, so that a child shows which of them its fork has copied. */
    u64 area_count;
    struct area areas[MOST_AREAS];
};

/* `stripe` is 0, or one more than the stripe in which it is counted. An audited thread stops at each syscall. */
struct known_thread { u64 is_busy, stripe, is_audited, padding[5]; struct thread thread; };
struct known_goroutine { u64 is_taken; struct stack stack; };
struct known_site { u64 address, next; struct site site; };
/* How many threads whose thread pointers hash alike may be in calls. With none, a syscall skips its thread. */
struct stripe { u64 threads_in_calls, padding[7]; };
struct line_slot { u64 is_ready; struct line line; };

/* The sums of one epoch. Each `used` lists the places that have been taken, so that the tracer need not search. */
struct sums {
    u64 group_count;
    u32 used_groups[GROUP_INDEX], group_ranks[GROUP_INDEX], used_latencies[LATENCY_INDEX];
    u64 group_keys[GROUP_INDEX], latency_keys[LATENCY_INDEX];
    struct latency latencies[LATENCY_INDEX];
};

/* Shared with the tracer and with no other process, so that the counts outlive an exec or a SIGKILL. */
struct region {
    /* A robust futex of the tracer's, which the kernel clears when the tracer dies. */
    u32 tracer, may_call;
    u64 identifies_all, bindings_version, go_offset, has_counter, audits, clock, clock_offset;
    /* How many records of each table are mapped, and how many groups make an epoch crowded. */
    volatile u64 sizes[TABLES];
    u64 most_groups;
    u64 watches_code, is_go, listed_count;
    /* Each is the sum of a stub's address and a return address, and how far above sp that stands. */
    struct index_entry trusted_callers[TRUSTED_CALLERS];
    u64 line_head, next_goroutine, more_padding[4], line_tail, last_padding[7];
    struct stripe stripes[STRIPES];
    struct shared core;
    u32 listed[MOST_LISTED], site_chains[SITE_CHAINS];
    u8 is_listed[2048];
    struct recipe recipes[MOST_RECIPES];
    struct index_entry bindings[THREAD_INDEX], goroutine_index[MOST_GOROUTINES];
    struct sums sums[2];
    /* Of each of these tables the target has only the start mapped, so that it needs little address space. */
    struct known_thread threads[MOST_THREADS] __attribute__((aligned(TABLE_ALIGNMENT)));
    struct call pool[POOL_SIZE], groups[2 * GROUP_INDEX];
    struct known_goroutine goroutines[MOST_GOROUTINES];
    struct known_site sites[MOST_SITES];
    struct line_slot lines[MOST_LINES];
};

/* All zero in a forked child, whose agent therefore does nothing until the tracer has given it a region. */
struct control { u32 *tracer; struct region *region; };

/* A reading of both the clock and the CPU's counter, from which the time follows for `valid` more ticks. */
struct anchor { u64 time, ticks, doubt, valid, scale; };

/* A thread pointer's number, which stands for as long as the region has this version of its bindings. */
struct binding { u64 key, version, number; };

/* What a thread holds while it is in the agent. Its stack lies just below. */
struct workspace {
    u64 owner, thread_pointer;
    /* `hold` says that the tracer is keeping a signal until the thread is done here. */
    u32 hold, reason;
    u64 key, answer;
    /* The thread's own signal mask: during an upcall by `signal`, and while a signal is kept. */
    u64 mask, held_mask, signal;
    struct registers registers;
    struct upcall upcall;
    struct anchor anchor;
    struct binding last;
    u64 stopped; /* For how long upcalls have held the thread in this visit. */
    u32 held_details[32]; /* The siginfo_t of the signal that is kept. */
};
