/* The kernel as the core's host: state.h lists what that takes. */
#pragma once
#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>
#include "state.h"

#define SEPARATE __noinline
#define HOT __noinline
#define LOCAL static __noinline
#define RARE INLINE
#define PIN(value) asm volatile("" : "+r"(value))
#define RELEASE(word) do { volatile u64 ordered = __sync_lock_test_and_set(&(word), 0); (void)ordered; } while (0)

/* The few kernel structures that are read. libbpf finds their true layout when it loads the program. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common { unsigned int inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { unsigned int level; struct upid numbers[1]; };
struct thread_info { u32 status; };
typedef struct { unsigned long sig[1]; } sigset_t;
struct sigaction { void *sa_handler; };
struct k_sigaction { struct sigaction sa; };
struct sighand_struct { struct k_sigaction action[64]; };
struct task_struct {
    struct thread_info thread_info;
    int tgid;
    unsigned int ptrace;
    struct task_struct *group_leader, *parent;
    struct pid *thread_pid;
    char comm[16];
    struct sighand_struct *sighand;
    sigset_t blocked;
    u64 self_exec_id;
    struct thread_struct thread;
};
#pragma clang attribute pop

/* What is kept with a task. The upcall is only scratch, for which the 512 bytes of stack have no room. */
struct stored { struct thread thread; struct upcall upcall; };
struct site_key { u64 pid, address; };

#define MAP(name, kind, key_type, value_type, entries, flags) \
    struct {                                                  \
        __uint(type, BPF_MAP_TYPE_##kind);                    \
        __type(key, key_type);                                \
        __type(value, value_type);                            \
        __uint(max_entries, entries);                         \
        __uint(map_flags, flags);                             \
    } name SEC(".maps")

MAP(threads, TASK_STORAGE, int, struct stored, 0, BPF_F_NO_PREALLOC);
MAP(goroutines, HASH, struct goroutine_key, struct stack, 4096, 0);
MAP(go_offsets, LRU_HASH, u64, u64, 4096, 0);
MAP(pool, ARRAY, u32, struct call, POOL_SIZE, BPF_F_MMAPABLE);
MAP(sites, HASH, struct site_key, struct site, 1 << 17, BPF_F_NO_PREALLOC);
MAP(recipes, HASH, u32, struct recipe, 4096, BPF_F_NO_PREALLOC);
MAP(filter, HASH, u32, u32, 2048, BPF_F_NO_PREALLOC);
MAP(upcalls, HASH, u32, struct upcall, 4096, 0);
/* Threads whose interrupted syscall the tracer has taken over, so that the kernel will not run it again. */
MAP(taken_over, LRU_HASH, u32, u32, 4096, 0);
MAP(groups, HASH, struct group_key, struct call, MOST_GROUPS, 0);
MAP(latencies, HASH, struct latency_key, struct latency, LATENCY_INDEX, 0);
MAP(empty_stack, ARRAY, u32, struct stack, 1, 0);

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 23);
} lines SEC(".maps");

volatile struct shared shared;

#define host_now bpf_ktime_get_ns
#define host_quick_now bpf_ktime_get_ns
#define stack_word user_word

INLINE u64 user_word(u64 address)
{
    u64 word = 0;
    bpf_probe_read_user(&word, sizeof word, (void *)address);
    return word;
}

/* bpf_copy_from_user may sleep, so unlike the probe helpers it reaches pages that are not yet in memory. */
INLINE bool host_copy(void *to, u64 size, u64 address)
{
    return !bpf_copy_from_user(to, size, (void *)address);
}

INLINE bool host_copy_string(void *to, u64 longest, u64 address)
{
    u8 byte;
    if (!host_copy(&byte, 1, address)) return false;
    if (bpf_probe_read_user_str(to, longest + 1, (void *)address) > 0) return true;
    host_copy(&byte, 1, (address | 4095) + 1);
    return bpf_probe_read_user_str(to, longest + 1, (void *)address) > 0;
}

/* A uprobe's context starts as ptrace's register set does, so all engines number registers alike. */
INLINE u64 register_at(struct registers *registers, u32 index)
{
    u64 value = 0;
    bpf_probe_read_kernel(&value, sizeof value, (u64 *)registers + index);
    return value;
}

SEPARATE int host_bit_length(u64 value)
{
    int bits = 0;
    for (int step = 32; step; step /= 2)
        if (value >> (bits + step - 1)) bits += step;
    return bits;
}

INLINE u64 host_thread_pointer(void) { return USER_THREAD_POINTER((struct task_struct *)bpf_get_current_task_btf()); }
INLINE struct call *host_call(u32 index) { return bpf_map_lookup_elem(&pool, &index); }
INLINE u32 host_pool_size(void) { return POOL_SIZE; }
INLINE bool host_widen_pool(void) { return false; }
INLINE bool host_has_room_to_keep(void) { return (s64)(shared.kept_calls - shared.freed_calls) < POOL_SIZE / 2; }
INLINE u32 host_last_tries(void) { return 0; }
INLINE void host_spill(struct call *call) { /* A program in the kernel cannot wait for the tracer. */ }
INLINE struct recipe *host_recipe(u32 number) { return bpf_map_lookup_elem(&recipes, &number); }
INLINE void *host_is_listed(u32 id) { return bpf_map_lookup_elem(&filter, &id); }

INLINE void host_end_call(struct call *call, u64 now) {}
INLINE void host_sum_call(struct call *call, u32 epoch) {}

INLINE void host_begin_call(struct call *call)
{
    struct task_struct *task = bpf_get_current_task_btf();
    call->is_cpu_unknown = true;
    __builtin_memcpy(call->thread_name, task->comm, 16);
    __builtin_memcpy(call->command, task->group_leader->comm, 16);
}

INLINE struct site *host_site(struct thread *thread, u64 address)
{
    return bpf_map_lookup_elem(&sites, &(struct site_key){thread->pid, address});
}

INLINE struct stack *host_goroutine(struct thread *thread, u64 goroutine)
{
    return bpf_map_lookup_elem(&goroutines, &(struct goroutine_key){thread->goroutine.process, goroutine});
}

INLINE void host_add_goroutine(struct thread *thread, u64 goroutine)
{
    struct stack *empty = bpf_map_lookup_elem(&empty_stack, &(u32){0});
    struct goroutine_key key = {thread->goroutine.process, goroutine};
    if (empty) bpf_map_update_elem(&goroutines, &key, empty, BPF_NOEXIST);
}

INLINE void host_drop_goroutine(struct thread *thread, u64 goroutine)
{
    bpf_map_delete_elem(&goroutines, &(struct goroutine_key){thread->goroutine.process, goroutine});
}

INLINE u64 host_go_offset(u64 process)
{
    u64 *offset = bpf_map_lookup_elem(&go_offsets, &process);
    return offset ? *offset : 0;
}

INLINE void host_set_go_offset(u64 process, u64 offset) { bpf_map_update_elem(&go_offsets, &process, &offset, BPF_ANY); }
INLINE struct call *host_group(struct group_key *key) { return bpf_map_lookup_elem(&groups, key); }

INLINE bool host_add_group(struct group_key *key, struct call *call)
{
    return !bpf_map_update_elem(&groups, key, call, BPF_NOEXIST);
}

INLINE struct latency *host_latency(struct latency_key *key, u32 shard, bool may_add)
{
    struct latency *bucket = bpf_map_lookup_elem(&latencies, key);
    if (bucket || !may_add) return bucket;
    if (!bpf_map_update_elem(&latencies, key, &(struct latency){}, BPF_NOEXIST))
        __sync_fetch_and_add(&shared.buckets[key->epoch & 1], 1);
    return bpf_map_lookup_elem(&latencies, key);
}

INLINE struct line *host_reserve_line(void) { return bpf_ringbuf_reserve(&lines, sizeof(struct line), 0); }
INLINE void host_submit_line(struct line *line) { bpf_ringbuf_submit(line, BPF_RB_NO_WAKEUP); }
