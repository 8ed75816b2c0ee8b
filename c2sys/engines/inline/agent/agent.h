/* What the agent keeps in the target. layout.py is generated from this file. */
#pragma once
#include "state.h"

enum {
    MOST_SITES = 1 << 17,
    SITE_CHAINS = 4096,        /* Heads in the hash table of sites. */
    MOST_AREAS = 4000,         /* Mappings that hold stubs. */
    MOST_RECIPES = 1024,
    MOST_LISTED = 64,          /* Syscalls with unusual numbers that -e can name. */
    REPLACEMENT_COUNTS = 1024, /* Descriptors that are this far apart share a count. */
    MOST_THREADS = 8192,
    THREAD_INDEX = 1 << 14,    /* Places in the hash table of thread pointers. */
    MOST_GOROUTINES = 8192,    /* Goroutines and parked fibers with open calls. */
    GOROUTINE_WINDOW = 16,     /* How many places of their index one may be in. */
    GROUP_INDEX = 8192,        /* Places in the hash table of one epoch's groups. */
    SERIES_SHIFT = 19,         /* The key of a bucket of latency has its series above so many bits. */
    MOST_LINES = 8192,
    SEARCHED = 32,             /* How many places of a hash table a key may be in. */
    STUB_SIZE = 128,           /* Bytes for a stub with its header. It is aligned to as many. */
    STRIPES = 256,
    SPARE_WORKSPACES = 16,
    TRUSTED_CALLERS = 8,
    TABLE_ALIGNMENT = 1 << 16, /* Any page size divides this. */
};

/* Why a thread makes an upcall, and what the `key` of its workspace then is. */
enum reason {
    NO_REASON,
    AT_SITE,    /* The workspace's `upcall` says what for. */
    IDENTIFY,   /* It has no record under this thread pointer or id. The tracer answers with a number. */
    COLLISION,  /* Another thread is using the record that it has found. */
    AT_SYSCALL, /* The tracer must see its next syscall: the number, and above that 32 bits of the first argument. */
    CROWDED,    /* The sums should be emptied. */
    HAND_OVER,  /* It is done, so the tracer may deliver the signal that it has held back, or take a workspace back. */
    NEW_CALLER, /* A syscall's wrapper will return to this address, which needs a probe. */
    WIDEN,      /* More of a table must be mapped: the `table`, and above that its present size. */
    SPILL,      /* The call with this index has nearly no more room for rows. */
    FOLLOW,     /* It may make syscalls that have no probes, so it must stop at each until its calls have ended. */
    TAKE_OVER,  /* It cannot tell the arguments or the result of its next syscall, so the tracer must count that. */
    FOR_SAMPLER, /* A stretch of own code has ended as the tracer was to interrupt it, or has begun while that slept. */
    /* The rest are for explaining. More of each question, and of its answer, is in the thread's `explainer`. */
    LEARN_RULES, /* Its stack has a frame with no rule. The walk will end at this CFA, or with 0 at the stack's end. */
    TAKE_STEP,   /* The frame at this depth has a rule that only the tracer can follow. */
    NAME_CODE,   /* A code object of Python's is new. */
    READ_MAP,    /* The perf map has changed, and now has this stamp. */
    DESCRIBE,    /* It cannot find out by itself what this descriptor is. */
    MATCH_FILE,  /* Does -P match the file with this hash? */
    IS_READABLE, /* It is in a sandbox, and wants to read from this address. */
};

/* The parts of a region of which the target has only the start mapped. */
enum table { THREADS, CALLS, GROUPS, GOROUTINES, SITES, LINES };
enum { TABLES = LINES + 1 };

/* The flags of a stub. */
enum {
    BEFORE_SYSCALL = 1,       /* A syscall surely follows the probe. */
    AFTER_SYSCALL = 2,        /* One comes just before it, and its result is still in the register. */
    IS_JUMP_TARGET = 4,       /* Other code jumps to between that syscall and the probe. */
    IS_32_BIT = 8,            /* The syscall is int 0x80. */
    UNMAPS_STACK = 16,        /* It is the munmap of the thread's own stack. */
    ENDS_IN_CALLER = 32,      /* It has no probe after it, but in the function's callers. */
};

/* A *source* says where a value that a syscall will get is to be found at the probe before it. It is a register, to which
 * an offset is added, plus SOURCE_REGISTERS times a form. A constant is an offset from no register. */
enum { NO_REGISTER = 38, IS_UNKNOWN = 39, SOURCE_REGISTERS = 40 };
/* The flags of a form: the value is in memory at that address, and its low half is extended with zeros or its sign. */
enum { IS_LOADED = 1, IS_HALF = 2, IS_SIGNED_HALF = 4 };
/* A stub has the source of the syscall's number, and then those of its arguments. */
enum { SYSCALL_NUMBER, FIRST_ARGUMENT, THIRD_ARGUMENT = 3, SOURCES = 7 };

/* What precedes a stub's code. But for `agent`, it is the same wherever its module and it are mapped together. */
struct stub {
    u64 agent;            /* The agent's entry, through which the stub calls. 0 marks a free slot. */
    s64 distance;         /* From here to the probed instruction. */
    u8 has_site;          /* That has a `site`, and is not only near a syscall. */
    u8 method;            /* The patch's `Method`. This and the next two let a later attach undo it. */
    u8 length;            /* How many bytes it has replaced. */
    signed char island;   /* For a short jump, the distance that it jumps. */
    u8 flags;
    u8 before_distance;   /* From the probe to the end of the syscall instruction that follows it. */
    u8 after_distance;    /* From the end of the one before it to the probe. */
    u8 sources[SOURCES];
    u16 return_offset;    /* With ENDS_IN_CALLER, how far above sp the return address is. */
    int offsets[SOURCES];
    u32 checksum;         /* Of the bytes that the patch has replaced. */
};

/* A place in a hash table. It is free while its key is 0. */
struct index_entry {
    u64 key;
    u64 number;
};

/* A mapping that holds stubs. */
struct area {
    u64 start;
    u64 size;
};

/* What the tracer has mapped for good. It is private and read-only, and a forked child inherits it. */
struct directory {
    u64 workspaces_end; /* The address after the last workspace. */
    u64 is_patched;     /* A tracer has put jumps in, and has not taken them out. */
    u64 version;        /* It changes with the code, so that a child shows which changes its fork has copied. */
    u64 area_count;
    struct area areas[MOST_AREAS];
};

/* The last reading of a thread's CPU clock. */
struct cpu_reading {
    u64 time;        /* When it was made. */
    u64 used;        /* What the clock said, or 0 if it could not be read. */
    u64 in_syscalls; /* For how long the thread has been in syscalls since. */
};

/* A thread's record. A binding leads to it by its number, or has one of these in place of a number. */
enum { UNBOUND = 0, NOBODY = MOST_THREADS, AMBIGUOUS = MOST_THREADS + 1 };
struct known_thread {
    u64 is_busy;     /* The thread is in the agent. */
    u64 stripe;      /* One more than the stripe in which it is counted, or 0. */
    u64 is_followed; /* It stops at each syscall, so it need not ask for that. */
    u64 noted_pc;    /* The end of the syscall that it is in, or 0. It is noted if that may need its first arguments... */
    u64 noted_sp;
    u64 noted_first; /* ...to name its file, or because the result takes the place of this one. */
    u64 noted_second;
    u64 noted_replacements; /* How often its descriptor had been replaced before. */
    u64 stretch;     /* The number of its present stretch of own code, or 0 if it is in none that is to be sampled. */
    u64 stretch_count;
    u64 is_awaited;  /* The tracer is about to interrupt that stretch. */
    struct cpu_reading cpu;
    u64 padding;
    struct thread thread;
};

/* The frames of a goroutine, or of a parked fiber. */
struct known_goroutine {
    u64 is_taken;
    struct stack stack;
};

struct known_site {
    u64 address;
    u64 next; /* The number of an older site in the same chain, or 0. */
    struct site site;
};

/* The threads whose thread pointers hash alike. While none is in a call, their syscalls need no look-up. */
struct stripe {
    u64 threads_in_calls;
    u64 padding[7];
};

struct line_slot {
    u64 is_ready; /* The thread has filled it in, and the tracer has yet to take it. */
    struct line line;
};

/* The sums of one epoch, as two hash tables. The tracer is given lists of the places taken, so it need not search. */
struct sums {
    u64 group_count;
    u16 used_groups[GROUP_INDEX];      /* The places of the groups' keys, in the order in which they came. */
    u16 group_ranks[GROUP_INDEX];      /* For each place, where it is in that order, which finds the group. */
    u16 used_latencies[LATENCY_INDEX]; /* The places of the buckets. */
    u64 group_keys[GROUP_INDEX];
    u64 latency_keys[LATENCY_INDEX];
    struct latency latencies[LATENCY_INDEX];
};

/* Shared with the tracer and with no other process, so that the counts outlive an exec or a SIGKILL. */
struct region {
    u32 tracer;                 /* A robust futex of the tracer's, which the kernel clears when the tracer dies. */
    u32 may_call;               /* No sandbox forbids the agent syscalls of its own. */
    u64 identifies_all;         /* Every thread needs a record at its first syscall, as in Go. */
    u64 bindings_version;       /* It changes whenever `bindings` does. */
    u64 go_offset;              /* Where runtime.m has the running goroutine, once that is known. */
    u64 has_counter;            /* The kernel keeps time by the CPU's counter, so the agent may too. */
    u64 follows_calls;          /* Some syscall instruction has no probes, so each call must ask to be followed. */
    u64 clock;                  /* The address of the vDSO's clock_gettime. */
    u64 clock_offset;           /* How far the process's time namespace is ahead of the tracer's. */
    volatile u64 sizes[TABLES]; /* How many records of each table are mapped. */
    u64 most_groups;            /* An epoch with more groups is crowded. */
    u64 watches_code;           /* The tracer must hear of each syscall that makes memory executable. */
    u64 is_go;                  /* The process has Go's runtime, which catches every signal. */
    u64 listed_count;           /* How many of `listed` are used. */
    /* Who may map code unannounced: a stub's address plus a return address, and how far above sp that stands. */
    struct index_entry trusted_callers[TRUSTED_CALLERS];
    u64 line_size;              /* Of a slot. */
    u64 line_head;              /* How many lines threads have begun. */
    u64 next_goroutine;         /* Where the search for a free one of `goroutines` goes on. */
    u64 explains;               /* Every syscall is explained. A `struct explaining` follows the region for this... */
    u64 slow_time;              /* ...and for explaining those that take this long, unless that is 0. */
    u64 surveys;                /* Every syscall counts, in no call. */
    u64 awaits_libraries;       /* The tracer must hear when the loader has mapped them, which is before it says so. */
    u64 wakes_tracer;           /* It has stopped looking for long stretches, until one begins. */
    u64 line_tail;              /* How many lines the tracer has taken. */
    u64 last_padding[5];
    struct stripe stripes[STRIPES];
    struct shared core;
    u32 listed[MOST_LISTED];      /* The ids that -e names, and that `is_listed` has no room for. */
    u32 site_chains[SITE_CHAINS]; /* By the hash of an address, the number of the newest site. */
    u8 is_listed[2048];           /* For 1,024 syscalls, and as many of 32 bits, whether -e names it. */
    u16 replacements[REPLACEMENT_COUNTS + 1]; /* How often each descriptor has been closed. The last counts for all. */
    struct recipe recipes[MOST_RECIPES];
    struct index_entry bindings[THREAD_INDEX];           /* From a thread pointer, or an id, to one of `threads`. */
    struct index_entry goroutine_index[MOST_GOROUTINES]; /* From a goroutine or a fiber to one of `goroutines`. */
    struct sums sums[2];
    /* Of each of these tables the target has only the start mapped, so that it needs little address space. */
    struct known_thread threads[MOST_THREADS] __attribute__((aligned(TABLE_ALIGNMENT)));
    struct call pool[POOL_SIZE];
    struct call groups[2 * GROUP_INDEX];
    struct known_goroutine goroutines[MOST_GOROUTINES];
    struct known_site sites[MOST_SITES];
    u8 lines[MOST_LINES * sizeof(struct line_slot)]; /* A slot has room only for as much of a label as is in use. */
};

/* The agent's switch. It is all zero in a forked child, whose agent does nothing until it has been given a region. */
struct control {
    u32 *tracer;           /* The region's futex, or NULL while the agent is off. */
    struct region *region; /* It stays set, for a thread that is still in the agent. */
};

/* A reading of both the clock and the CPU's counter, from which the time follows for a while. */
struct anchor {
    u64 time;
    u64 ticks;
    u64 doubt; /* How many ticks the reading took. */
    u64 valid; /* For how many more ticks it may be used. */
    u64 scale; /* Nanoseconds per tick, times 2^32. */
};

/* The result of a look-up in the region's bindings. */
struct binding {
    u64 key;     /* A thread pointer. */
    u64 version; /* The `bindings_version` for which it holds. */
    u64 number;  /* That of the thread's record. */
};

/* What a thread has to itself while it is in the agent. Its stack lies just below. */
struct workspace {
    u64 owner;                  /* The program's own sp, or 0 while the workspace is free. */
    u64 thread_pointer;
    u32 hold;                   /* The tracer is holding a signal back until the thread is done here. */
    u32 reason;                 /* The `reason` of an upcall, until the tracer clears it. */
    u64 key;                    /* What the upcall is about. */
    u64 answer;                 /* What the tracer has answered. For AT_SYSCALL it tells the tracer the stub. */
    u64 mask;                   /* The thread's own signal mask, during an upcall by a signal. */
    u64 held_mask;              /* The same, while a signal is held back. */
    u64 signal;                 /* The signal with which the upcall is made. */
    struct registers registers; /* The program's, at the probe. */
    struct upcall upcall;
    struct anchor anchor;
    struct binding last;        /* That of the thread which had this workspace last. */
    struct known_thread *known; /* The record of the one that has it now. */
    u64 stopped;                /* For how long upcalls have held the thread up since it entered the agent. */
    u64 left_out;               /* How much of that has been taken out of its calls already. */
    u64 explaining_since;       /* When it began work that must be taken out too, or 0. */
    u64 checked_page;           /* One that has been found readable for the syscall at hand. */
    u64 page_tag;               /* Where no unmapping is seen, this ties a readable page to the walk at hand. */
    u64 stack_end;              /* That walk's stack can be read from sp up to here, or this is 0. */
    u32 held_details[32];       /* The siginfo_t of the signal that is held back. */
};

/* In place of the pc of a syscall that the open calls did not make: another fiber's, or one from before they began. */
enum { BEFORE_SWITCH = 1 };
