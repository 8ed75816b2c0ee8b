/* A third host for the core, beside the kernel and the target: one thread whose stack is only numbers, and no sums. */
#pragma once

#include "state.h"

#define SEPARATE static
#define HOT static
#define LOCAL static
#define RARE static
#define PIN(value) (void)0
#define RELEASE(word) ((word) = 0)

enum { CALLER = 0x401000, CALLS = 1024 };
static struct shared shared;
static struct call pool[CALLS];
/* Every call returns to the one place, which has a probe. */
static struct site caller = {.returning = PROBED, .returns_to = CALLER, .landing = NATIVE_LANDING};

#define host_now() 1
#define host_quick_now() 1
#define stack_word(address) CALLER
#define user_word(address) 0
#define host_copy(to, size, address) false
#define host_copy_string(to, longest, address) false
#define register_at(registers, index) 0
#define host_thread_pointer() 0
#define host_call(index) ((u32)(index) < CALLS ? &pool[index] : NULL)
#define host_begin_call(call) (void)0
#define host_end_call(call, now) (void)0
#define host_sum_call(call, epoch) (void)0
#define host_pool_size() CALLS
#define host_widen_pool() false
#define host_last_tries() 0
#define host_has_room_to_keep() false
#define host_bit_length(value) 0
#define host_site(thread, address) (&caller)
#define host_recipe(number) NULL
#define host_goroutine(thread, goroutine) NULL
#define host_add_goroutine(thread, goroutine) (void)0
#define host_drop_goroutine(thread, goroutine) (void)0
#define host_go_offset(process) 0
#define host_set_go_offset(process, offset) (void)0
#define host_group(key) NULL
#define host_add_group(key, call) false
#define host_latency(key, shard, may_add) (struct latency *)NULL
#define host_reserve_line() NULL
#define host_submit_line(line) (void)0
