/* What the core keeps. layout.py mirrors each structure, and a test holds the two together field by field.
 *
 * The core runs in the kernel for the bpf engine, and in the target for the inline engine. Each is a host, and has
 * a host.h which includes this file and then defines:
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
 *   stack_word(address), user_word(address)   a word of the program's memory, or 0; the second may be wild
 *   host_copy(), host_copy_string()           more of it, for labels
 *   register_at(registers, index), host_thread_pointer()
 *   host_call(index), host_name_call(call)    a record of the pool; fills in its thread's names
 *   host_pool_size(), host_widen_pool()       how many records there are; makes that more, if it can
 *   host_spill(call), host_finish_spilled()   has the tracer take over a call's rows, if it can; and then its end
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
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long s64;

#define INLINE static inline __attribute__((always_inline))
#define BARRIER() __asm__ volatile("" ::: "memory")

#ifdef __bpf__
enum { MOST_FRAMES = 32 }; /* The kernel allocates every goroutine's stack of frames beforehand. */
#else
enum { MOST_FRAMES = 256 };
#endif
enum { MOST_ROWS = 80, MOST_NAMES = 8, MOST_LOADS = 8, MOST_INTERRUPTED = 8, MOST_HANDLERS = 8 };
enum { MOST_FAILURES = 16, LATENCY_INDEX = 1 << 15 };
enum { POOL_SIZE = 8192, MOST_GROUPS = 8192, LABEL_SIZE = 144, MOST_VALUES = 4, SHARDS = 8, COMPAT_FLAG = 0x80000000 };
enum outcome { RETURNED, UNWOUND, EXITED };
enum watch { NO_WATCH, UPCALL, UPCALL_IF, JUMP_TO_ADDRESS, JUMP_TO_BUFFER, UCONTEXT, FCONTEXT, SPAWN };
enum landing { NO_LANDING, NATIVE_LANDING, RECOVERED, ENDED };
/* What is known of a return address. A return to SIGRETURN is unseen too, but the tracer hears of each such call. */
enum returning { NOT_ASKED, PROBED, UNSEEN, NEVER, SIGRETURN, KNOWN_SIGRETURN };
enum label_state { UNAVAILABLE, NUMBER, TEXT, UNREADABLE, NULL_POINTER, NOT_RETURNED, LEFT_OUT, COMPLETE };
enum form { C_STRING = 5, COUNTED_STRING = 6 };
/* How far a call has got. A thread may be killed between any two. */
enum stage { RUNNING, ENDING, COUNTED };

struct registers { u64 values[REGISTERS]; };
/* `recipe` is that of its first value; those of the others follow. Each value has a state, and a slot in `words`. */
struct label { u32 state, recipe; u8 states[MOST_VALUES], lengths[MOST_VALUES]; u64 words[LABEL_SIZE / 8]; };
/* `results` sums those that are no error. For some syscalls, they are bytes. */
struct row { u32 id, errors; u64 count, time, results; };
/* How often one call got one error from one syscall. `kind` is the row's index, and then 16 bits of errno. */
struct failure { u32 kind, count; };
struct goroutine_key { u64 process, goroutine; };

/* An open call. As a group, the sum of calls that are alike. */
struct call {
    u64 ticket; /* Not 0 while it is in use. A frame with another ticket is stale. */
    u64 start, calls;
    u64 series; /* In a group, the series that its latencies go to. */
    u32 function, pid, tid, outcome, row_count, last_row, stage, has_spawned, failure_count;
    u32 needs_syscall; /* As in `Entry`. */
    u64 has_spilled; /* The tracer holds its earlier rows, for which there was no more room. */
    struct goroutine_key owner; /* Its goroutine, or its fiber while that is parked. */
    u64 thread_name[2], command[2];
    struct label label;
    struct failure failures[MOST_FAILURES];
    struct row rows[MOST_ROWS];
};

/* As `Frame` and `Stack` in rules.py. */
struct frame { s64 position; u64 return_address, ticket, address, fingerprint; u32 call, function, level, unused; };
struct stack {
    u32 depth, has_switched, handler_count, saved_depth;
    /* sp when the jump that is under way began, and the same for a forced unwinding, which has jumps within it. */
    s64 jump_start, forced_start, saved_sp, handlers[MOST_HANDLERS];
    struct frame frames[MOST_FRAMES];
};
/* As `StackSpan`. `new_sp` is a place in a call of `function` that the tracer has yet to look into. */
struct stack_span { s64 low, high, new_sp; u32 checks, function; };
struct syscall { u64 pc, sp, start; u32 id, is_counted; };

struct thread {
    u32 pid, tid, in_syscall, interrupted_count;
    /* Go's runtime.m, and the goroutine with open calls for which the thread makes its present syscall. */
    u64 machine;
    struct goroutine_key goroutine;
    struct syscall syscall, interrupted[MOST_INTERRUPTED];
    struct stack_span span;
    struct stack stack;
};

/* What a probed address is. A probe may lie a little after the entry or the return address that it stands for. */
struct site {
    u32 functions[MOST_NAMES];
    u32 function_count, is_go, recipe, watch, landing, returning;
    /* The register that a watch looks at. For UPCALL_IF, the value that matters; for SPAWN, a second register;
     * for a switch of fibers, whether the tracer has heard of one. */
    u32 watched_register, watched_value;
    s64 entry_growth, return_growth;
    u64 returns_to, needs_syscall;
    /* The key to a jmp_buf, whether a UCONTEXT saves, an FCONTEXT's frame size, or a SPAWN's `end_of_runtime`. */
    u64 watch_detail;
    /* Whether a forced unwinding begins or ends here; and whether a syscall's wrapper returns here, with its result. */
    u32 is_forced, ends_syscall;
    /* For each value of the label that starts from a global, where that is in this process. */
    u64 globals[MOST_VALUES];
};

struct recipe {
    s64 loads[MOST_LOADS], offset, length_distance;
    u32 load_count, first_register, length_register, form, size, longest, at_return, is_global, slot, is_last;
};

/* What a thread wants of the tracer. `ticket` is that of the calls which it has just begun. */
struct upcall { u64 ticket, new_return, is_watch, address, arguments[3], result, return_address, new_sp, function; };
struct group_key { u64 hash; u32 function, epoch; };
/* A series of latencies is a function's, with its number plus one, or that of one of its labels, with a hash. */
struct latency_key { u64 series; u32 bucket, epoch; };
struct latency { u64 count, sum, inverted_min, max; };
struct line { u32 function, pid, tid, outcome; u64 syscalls, start, latency; struct label label; };
/* Each counter has a cache line to itself. */
struct shard { u64 busy[2], padding[6]; };

struct shared {
    u64 pid_namespace, has_go, has_filter, is_filter_negated, has_label;
    u64 wants_lines, min_syscalls, min_latency, call_limit, own_threads[2];
    u64 epoch, groups[2], group_syscalls[2], buckets[2], lost_calls, lost_syscalls;
    u64 finished, next_call, dropped_lines, switched_function, tracer, untraced_children, padding[6];
    struct shard shards[SHARDS];
};
