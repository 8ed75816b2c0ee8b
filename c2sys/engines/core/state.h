/* What the core keeps. layout.py is generated from this file.
 *
 * The core runs in the kernel for the bpf engine, and in the target for the inline engine. Each is a host, and has
 * a host.h which includes this file and then defines what follows. This list is closed: what only the agent does
 * goes into its own folder, where the BPF verifier does not shape it.
 *
 * Times are nanoseconds of CLOCK_MONOTONIC.
 *
 *   shared                                    the one `struct shared`
 *   SEPARATE                                  marks a function that the BPF verifier is to check by itself
 *   HOT                                       marks one of those that runs at every syscall
 *   LOCAL                                     marks one that is only kept out of line
 *   RARE                                      marks one that most syscalls do not need
 *   RELEASE(word)                             clears a word, after all that the thread has written before
 *   PIN(value)                                keeps a bounds check next to the use that it guards
 *   host_now()                                CLOCK_MONOTONIC, in nanoseconds
 *   host_quick_now()                          the same, but it may be off by a microsecond
 *   host_bit_length(value)                    how many bits a value has
 *   stack_word(address), user_word(address)   a word of the program's memory, or 0; the second may be wild
 *   host_copy(), host_copy_string()           more of it, for labels
 *   register_at(registers, index), host_thread_pointer()
 *   host_call(index)                          a record of the pool
 *   host_begin_call(), host_end_call(), host_sum_call()   do the host's own part as a call begins, ends and is summed
 *   host_pool_size(), host_widen_pool()       how many records there are; makes that more, if it can
 *   host_last_tries()                         how many of them to try once it cannot
 *   host_has_room_to_keep()                   whether one more record may stay in the pool after its call
 *   host_spill(call)                          has the tracer take over a call's rows, if it can, to make room
 *   host_site(), host_recipe(), host_is_listed()   the tables that the tracer fills
 *   host_goroutine(), host_add_goroutine(), host_drop_goroutine(), host_go_offset(), host_set_go_offset()
 *                                             stacks of frames that belong to no thread: goroutines', and fibers'
 *   host_group(), host_add_group(), host_latency()   the sums that the tracer empties
 *   host_reserve_line(), host_submit_line()
 */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include "cpu.h"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

#define INLINE static inline __attribute__((always_inline))
#define BARRIER() __asm__ volatile("" ::: "memory")

#ifdef __bpf__
enum { MOST_FRAMES = 32 }; /* The kernel allocates every goroutine's stack of frames beforehand. */
enum { CAN_CARRY = false }; /* It has no --until, so the verifier never sees the loops of until.h. */
#else
enum { CAN_CARRY = true };
enum { MOST_FRAMES = 256 }; /* Open frames on one stack. */
#endif
enum {
    MOST_ROWS = 80,          /* Kinds of syscall in one call. */
    MOST_FAILURES = 16,      /* Pairs of a syscall and an errno in one call. */
    MOST_NAMES = 8,          /* Traced functions that share one entry. */
    MOST_INTERRUPTED = 8,    /* Syscalls of one thread that wait to be run again. */
    MOST_HANDLERS = 8,       /* Nested signal handlers. */
    MOST_VALUES = 4,         /* Values in one label. */
    MOST_LOADS = 8,          /* Pointers that are followed to one value. */
    LABEL_SIZE = 528,        /* Bytes for all the values of a label. Only one that is to be masked uses them all. */
    MOST_LONGEST = 4,        /* Syscalls of one call that are kept singly... */
    MOST_TIMED = 12,         /* ...and how many pile up before those are picked out. */
    MOST_SLOWEST = 1000,     /* Calls of one function, likewise. */
    RANKING_WORDS = 1 << 14, /* For the latencies of those, in all functions together. */
    RANKING_TRIES = 16,      /* How many rows of those a function may be in. */
    MOST_LINE_ROWS = 6,      /* Kinds of syscall that a call's line names. */
    POOL_SIZE = 8192,        /* Calls that are open at once. */
    MOST_GROUPS = 8192,      /* Sums of like calls, in both epochs together. */
    LATENCY_INDEX = 1 << 15, /* Buckets of latency. */
    SHARDS = 8,              /* Threads are spread over so many copies of what they would all write. */
    COMPAT_FLAG = 0x80000000 /* Set in the id of a 32-bit syscall. Otherwise an id is the syscall's number. */
};

/* These three are as `OUTCOMES`, `Landing` and `Form` in Python. */
enum { RETURNED, UNWOUND, EXITED };
enum { NO_LANDING, NATIVE_LANDING, RECOVERED, ENDED };
enum { C_STRING = 5, COUNTED_STRING = 6 };

/* A thread's registers, numbered as ptrace has them. */
struct registers { u64 values[REGISTERS]; };

enum label_state { UNAVAILABLE, NUMBER, TEXT, UNREADABLE, NULL_POINTER, NOT_RETURNED, LEFT_OUT, COMPLETE };

/* The raw values of --label for one call. The tracer turns them into text. */
struct label {
    u32 state;                 /* A `label_state`, for all the values together. */
    u32 recipe;                /* The number of the first value's recipe. Those of the others follow. */
    u8 states[MOST_VALUES];    /* A `label_state` for each value. */
    u32 padding;
    u16 lengths[MOST_VALUES];  /* For each string, how many bytes were asked for. */
    u64 words[LABEL_SIZE / 8]; /* The values, each at its recipe's slot. */
};

/* How to get one value of a label. It is `Recipe` in labels/recipe.py. */
struct recipe {
    s64 loads[MOST_LOADS]; /* Each is added to the value so far, and the word at that address is the next value. */
    s64 offset;            /* Added after the last load. */
    s64 length_distance;   /* From a counted string's pointer to its length, in memory. */
    u32 load_count;        /* How many of `loads` are used. */
    u32 first_register;    /* The register that the value starts from. */
    u32 length_register;   /* One more than the register that has a counted string's length, or 0. */
    u32 form;              /* A kind of number, or C_STRING or COUNTED_STRING. */
    u32 size;              /* The bytes of the last load. */
    u32 longest;           /* The most bytes to read of a string. */
    u32 at_return;         /* It is read when the call returns, and not at its entry. */
    u32 is_global;         /* It starts from the site's `globals`, and not from a register. */
    u32 slot;              /* Where it goes in the label's words, in bytes. */
    u32 is_last;           /* It is the label's last value. */
};

/* One kind of syscall in one call. */
struct row {
    u32 id;      /* Which syscall. */
    u32 errors;  /* How many failed. */
    u64 count;   /* How many were made. */
    u64 time;    /* How long they took. */
    u64 results; /* The sum of the results that are no error. For some syscalls, these are bytes. */
};

/* One error from one kind of syscall in one call. */
struct failure {
    u32 kind;  /* The index of the syscall's row, and then 16 bits of errno. */
    u32 count; /* How often it came. */
};

/* A syscall that may be among its call's longest. */
struct timed_syscall {
    u64 time;   /* How long it took. */
    s64 offset; /* From the call's start to its own. */
    s64 result;
    u64 id;
    u64 stack;  /* If it was slow, the host may give hashes for these two. */
    u64 file;
};

/* Names a stack of frames that belongs to no thread. */
struct goroutine_key {
    u64 process;   /* Stands for one program in one process, where a host serves several. */
    u64 goroutine; /* The address of Go's runtime.g, or the key of a parked fiber; or 0. */
};

/* How far a call has got. A thread may be killed between any two. One that is KEPT is counted, and among the slowest. */
enum stage { RUNNING, ENDING, COUNTED, LEFT_FOR_TRACER, KEPT };

/* An open call. The same structure is a *group*: the sum of finished calls that were alike. */
struct call {
    u64 ticket;                 /* Not 0 while the record is in use. A frame with another ticket is stale. */
    u64 start;                  /* When it began, plus the time for which the tracer has held it up. */
    u64 end;                    /* When it ended, once it is LEFT_FOR_TRACER or KEPT. */
    u64 calls;                  /* How many calls a group sums. */
    u64 series;                 /* In a group, the series that its latencies go to. */
    u64 latency_bits;           /* In a group, how many bits each of those has. */
    u32 function;               /* The tracer's number for the traced function. */
    u32 pid;                    /* Its process, as the tracer knows that. */
    u32 tid;                    /* The thread that ran it last. */
    u32 outcome;                /* RETURNED, UNWOUND or EXITED, from ENDING on. */
    u32 row_count;              /* How many of `rows` are used. */
    u32 last_row;               /* The row that was charged last, and is tried first. */
    u32 stage;                  /* A `stage`. */
    u32 has_spawned;            /* It has started a thread, a process or a goroutine. */
    u32 failure_count;          /* How many of `failures` are used. */
    u32 needs_syscall;          /* It counts as a call only if it makes one, as in `Entry`. */
    u64 has_tracer_rows;        /* The tracer has some of its syscalls, so it is left for that, not summed. */
    u64 is_being_freed;         /* It is KEPT, and a thread is about to free it, unless it is `being_read`. */
    u64 on_cpu;                 /* How much of its own time it has been on a CPU, if the host can tell. */
    u32 is_cpu_unknown;         /* It has been parked, or the host has failed to tell. */
    u32 timed_count;            /* How many of `timed` are used. */
    u64 too_short;              /* A syscall that takes no longer than this cannot be among the longest. */
    struct goroutine_key owner; /* Its goroutine, or its fiber while that is parked. */
    u64 thread_name[2];         /* The thread's name, where the host knows it. */
    u64 command[2];             /* The same for its process. */
    struct timed_syscall timed[MOST_TIMED];
    struct label label;
    struct failure failures[MOST_FAILURES];
    struct row rows[MOST_ROWS];
};

/* What a frame is for. until.h explains all but the first. */
enum frame_role { PLAIN, CARRIER, OPENING, CLOSING };

/* One entry into a traced function. It is `TracedFrame` in rules.py. */
struct frame {
    s64 position;       /* sp once it has returned. In Go, that is counted from the top of the stack. */
    u64 return_address; /* Where it will return to. */
    u64 ticket;         /* That of its call. */
    u64 address;        /* The probe by which it was entered. */
    u64 fingerprint;    /* A hash of the callee-saved registers at its start, or 0. */
    u32 call;           /* The index of its call in the pool. */
    u32 function;       /* As in the call. */
    u32 level;          /* How many signal handlers were running when it began. */
    u32 role;           /* A `frame_role`. */
};

/* The open frames of a thread, a goroutine or a parked fiber. It is `FrameStack` in rules.py. */
struct stack {
    u32 depth;                        /* How many of `frames` are open. */
    u32 has_switched;                 /* The program has moved to a stack of its own, so positions do not compare. */
    u32 handler_count;                /* How many of `handlers` are running. */
    u32 saved_depth;                  /* How many of the frames were open when the fiber was last saved. */
    s64 jump_start;                   /* sp when the jump that is under way began, or 0. */
    s64 forced_start;                 /* The same for a forced unwinding, which has other jumps within it. */
    s64 saved_sp;                     /* The sp with which the fiber was last saved. */
    s64 handlers[MOST_HANDLERS];      /* For each signal handler, sp when its signal came. */
    struct frame frames[MOST_FRAMES]; /* The outermost first. */
};

/* Where sp has been in a thread's calls. It is `StackSpan` in rules.py. */
struct stack_span {
    s64 low;      /* The lowest such place. */
    s64 high;     /* The highest. */
    s64 new_sp;   /* A place far outside them, which the tracer has yet to look into; or 0. */
    u32 checks;   /* How many it has been asked about. */
    u32 function; /* The function that was running at `new_sp`. */
};

/* A syscall that has begun. */
struct syscall {
    u64 pc;         /* The instruction after it. With `sp`, this shows when the kernel runs it again. */
    u64 sp;
    u64 start;      /* When this attempt at it began. */
    u64 earlier;    /* The time of the attempts before... */
    u64 began;      /* ...and when the first of those began. */
    u32 id;         /* Which syscall. */
    u32 is_counted; /* -e and -P select it. */
};

/* A thread that has had a call. */
struct thread {
    u32 pid;                        /* Its process, as the tracer knows that. */
    u32 tid;                        /* Its own id. 0 marks the record that stands for all threads with none. */
    u32 in_syscall;                 /* `syscall` has begun and not ended. */
    u32 interrupted_count;          /* How many of `interrupted` are used. Only the kernel as host sees any. */
    u64 knows_ends;                 /* It is in no call of --until's function but those that have frames. */
    u64 machine;                    /* Go's runtime.m for the thread, once that is known. */
    struct goroutine_key goroutine; /* The goroutine with open calls for which it makes its present syscall. */
    struct syscall syscall;         /* The one that it is in, or was in last. */
    struct syscall interrupted[MOST_INTERRUPTED];
    struct stack_span span;
    struct stack stack;
};

/* What the core does at a watch. UPCALL leaves it all to the tracer, and each kind up to SPAWN has a `watch_detail`.
 * The rest are the events of lookup/watches.py, which only the agent has. */
enum watch_kind { NO_WATCH, UPCALL, UPCALL_IF, JUMP_TO_ADDRESS, JUMP_TO_BUFFER, UCONTEXT, FCONTEXT, SPAWN, RAISE, SUSPEND, RESUME };

/* For UPCALL_IF. */
struct condition {
    u32 in_register; /* The tracer is wanted only if this register... */
    u32 value;       /* ...has this value. */
};

/* For JUMP_TO_ADDRESS and JUMP_TO_BUFFER. */
struct jump {
    u32 in_register; /* It holds the destination, or points to a jmp_buf that does. */
    u64 key;         /* What the jmp_buf is scrambled with. */
};

/* For UCONTEXT and FCONTEXT. */
struct fiber_switch {
    u32 is_reported; /* The tracer has heard of a switch here, and needs to hear of no more. */
    u32 saves;       /* A UCONTEXT function saves the present fiber, as swapcontext does and setcontext does not. */
    u64 frame_size;  /* How far an FCONTEXT function lowers sp before it saves that. */
};

/* For SPAWN. */
struct spawn {
    u32 parent_register; /* It holds the goroutine that starts the new one. */
    u32 place_register;  /* It holds the address of the go statement. */
    u64 end_of_runtime;  /* A statement below this address is the runtime's own, and does no work for a call. */
};

union watch_detail {
    struct condition condition;
    struct jump jump;
    struct fiber_switch fiber_switch;
    struct spawn spawn;
};

/* What is known of a return address. A return to SIGRETURN is unseen too, but the tracer hears of each such call. */
enum returning { NOT_ASKED, PROBED, UNSEEN, NEVER, SIGRETURN, KNOWN_SIGRETURN };

/* What an address is to the core. A probe may lie a little after the entry or the return address that it stands for. */
struct site {
    u32 functions[MOST_NAMES]; /* The traced functions that start here. */
    u32 function_count;        /* How many there are. */
    u16 is_end;                /* The function of --until starts here. */
    u16 is_go;                 /* They run in goroutines. */
    u32 recipe;                /* The first recipe of their label, or 0. */
    u32 needs_syscall;         /* As in their calls. */
    u32 watch;                 /* A `watch_kind`, which says which member of `detail` holds. */
    u16 landing;               /* What it means when a jump lands here, or NO_LANDING. */
    u16 is_known_destination;  /* The probe for a jump to this very address is in place. */
    u32 returning;             /* A `returning`, for this very address as a return address. */
    u32 is_forced;             /* A forced unwinding begins or lands here. */
    u32 ends_syscall;          /* A syscall's wrapper returns here, with its result. */
    u32 entry;                 /* The tracer's number for the function that starts here, at which stacks are rooted. */
    s64 entry_growth;          /* How far sp has been lowered between the function's start and the probe. */
    s64 return_growth;         /* The same from the return address, or from where a jump lands. */
    u64 returns_to;            /* The return address that this probe stands for, or 0. */
    union watch_detail detail;
    u64 globals[MOST_VALUES];  /* For each value of the label that starts from a global, where that is. */
};

/* What a thread wants of the tracer at a site. */
struct upcall {
    u64 ticket;         /* That of the calls which it has just begun, or 0. */
    u64 new_return;     /* A return address that needs a probe, or 0. */
    u64 may_miss_end;   /* The tracer is to look whether those lie within a call of --until's function that has no frame. */
    u64 is_watch;       /* It has hit a watch that the tracer must see. The next four describe that hit. */
    u64 address;        /* The probe. */
    u64 arguments[3];   /* The first arguments, as C passes them. */
    u64 result;         /* The register for a result. */
    u64 return_address; /* That of the watched function. */
    u64 new_sp;         /* These two are as in `stack_span`. */
    u64 function;
};

/* Finds a group. */
struct group_key {
    u64 hash;     /* Of the thread, the outcome, the label, the syscalls, the failures and the bits of latency. */
    u32 function; /* As in the call. */
    u32 epoch;    /* 0 or 1. The tracer empties the sums of one epoch while threads add to the other's. */
};

/* Finds a bucket of latencies. */
struct latency_key {
    u64 series; /* A function's number plus one, or a hash for one of its labels. */
    u32 bucket; /* HdrHistogram's index. */
    u32 epoch;
};

/* The latencies in one bucket. */
struct latency {
    u64 count;
    u64 sum;
    u64 inverted_min; /* The least, with its bits inverted, so that it starts as 0 and only grows. */
    u64 max;
};

/* One kind of syscall in a line. */
struct line_row {
    u32 id;
    u32 count; /* 0 if the row is not used. */
    u64 time;
};

/* A single call that is to get a line of text. It is in a group too. The first four are as in the call. */
struct line {
    u32 function;
    u32 pid;
    u32 tid;
    u32 outcome;
    u64 syscalls;     /* How many it made... */
    u64 syscall_time; /* ...and how long they took. */
    u64 start;
    u64 latency;
    struct line_row rows[MOST_LINE_ROWS]; /* Those that took the longest. */
    struct label label;                   /* A host needs room only for the words that are in use. */
};

/* The threads whose ids fall to one shard. It has a cache line to itself. */
struct shard {
    u64 busy[2]; /* For each epoch, how many of them are adding to its sums just now. */
    u64 padding[6];
};

/* The settings and the counters of one instance of the core. The tracer writes the first part, up to `epoch`. */
struct shared {
    u64 pid_namespace;     /* For bpf: the inode of the tracer's, in which ids are given. */
    u64 has_go;            /* Some traced function runs in goroutines. */
    u64 has_filter;        /* -e has listed syscalls. */
    u64 is_filter_negated; /* They are those to leave out. */
    u64 label_words;       /* How many words a label has, or 0 if --label is not given. */
    u64 slowest;           /* How many of each function's slowest calls are wanted. */
    u64 ranking_size;      /* The words in a row of `rankings`, which is a power of two. */
    u64 has_until;         /* Calls end with the function of --until. */
    u64 knows_ends;        /* For goroutines, as in `thread`. */
    u64 wants_lines;       /* Calls get lines, if they reach both of the next two. */
    u64 min_syscalls;
    u64 min_latency;
    u64 call_limit;        /* One more than the calls that -n wants, or 0. */
    u64 is_closed;         /* Probes are being taken out, so a call that ends may have missed syscalls. */
    u64 own_threads[2];    /* Threads that work for c2sys, whose calls are not counted. */
    u64 epoch;             /* The one to add to. */
    u64 groups[2];         /* For each epoch, how many groups it has... */
    u64 group_syscalls[2]; /* ...the syscalls in one call of each, summed, by which a label is judged heavy... */
    u64 buckets[2];        /* ...and how many buckets of latency. */
    u64 lost_calls;        /* Calls that found no room, or whose upcall failed. */
    u64 lost_syscalls;     /* Syscalls that found no row, or got past one of their probes. */
    u64 finished;          /* How many calls have ended, if there is a limit. */
    u64 next_call;         /* Where the search for a free record of the pool goes on. */
    u64 dropped_lines;     /* Lines that found no room. */
    u64 switched_function; /* One more than a function whose frame has gone in a way that no probe saw, or 0. */
    u64 reentered_function; /* One more than a function that was called again, after its return and before its end, or 0. */
    u64 skipped_function;  /* One more than a function that was entered again in a call that the tracer had cancelled, or 0. */
    u64 tracer;            /* For bpf: the tracer's pid. */
    u64 untraced_children; /* For bpf: a target has made a child with CLONE_UNTRACED. */
    u64 kept_calls;        /* How many calls have been KEPT, less those that the core has freed... */
    u64 freed_calls;       /* ...and how many of those the tracer has taken. */
    u64 being_read;        /* One more than the index of the one that it is about to take, or 0. */
    u64 has_lost_slowest;  /* One that might have been among the slowest has found no room. */
    struct shard shards[SHARDS];
    u64 rankings[RANKING_WORDS]; /* For each function that has had a call, its slowest calls' ranks. See slowest.h. */
};
