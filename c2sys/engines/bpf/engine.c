/* The uprobe handler. Every probed address has one probe, and `sites` says what the address is.
 *
 * No return address is ever rewritten. When a call will return to an address that has no probe yet, the
 * thread summons the tracer with a SIGSTOP, which the tracer takes and the program never sees.
 */
#include "label.h"
#include "syscalls.h"

/* The kernel lends its tracing helpers only to programs that declare a GPL-compatible licence. */
char program_license[] SEC("license") = "GPL";
const char source_digest[] SEC(".rodata.digest") = SOURCE_DIGEST;

struct place { struct stack *stack; s64 position; };

static __always_inline u64 return_address(struct registers *registers, s64 growth)
{
#if defined(C2SYS_x86_64)
    return user_word(registers->values[SP] + growth);
#else
    return CODE_ADDRESS(registers->values[LINK]);
#endif
}

/* The stack of the goroutine in the register, if it has open calls, and where sp is on it. */
static __always_inline struct place go_place(struct thread *thread, u64 goroutine, u64 sp)
{
    struct goroutine_key key = {thread->goroutine.tgid, thread->exec_id, goroutine};
    struct stack *stack = shared.has_go ? bpf_map_lookup_elem(&goroutines, &key) : NULL;
    return (struct place){stack, stack ? sp - user_word(goroutine + STACK_TOP_OFFSET) : 0};
}

/* False on the scheduler's stack and in signal handlers, where calls belong to the thread. */
__noinline int adopt_goroutine(struct thread *thread, u64 goroutine)
{
    if (!thread) return 0;
    u64 process = (u64)thread->goroutine.tgid << 32 | thread->exec_id;
    u64 machine = user_word(goroutine + MACHINE_OFFSET), *known = bpf_map_lookup_elem(&go_offsets, &process);
    u64 offset = known ? *known : find_current_offset(machine, goroutine);
    if (!offset || user_word(machine + offset) != goroutine) return 0;
    if (!known) bpf_map_update_elem(&go_offsets, &process, &offset, BPF_ANY);
    thread->machine = machine;
    struct goroutine_key key = {thread->goroutine.tgid, thread->exec_id, goroutine};
    struct stack *empty = bpf_map_lookup_elem(&empty_stack, &(u32){0});
    if (empty && !bpf_map_lookup_elem(&goroutines, &key)) bpf_map_update_elem(&goroutines, &key, empty, BPF_NOEXIST);
    return 1;
}

static __always_inline void enter(struct thread *thread, struct site *site, struct registers *registers,
                                  struct summons *summons)
{
    u64 goroutine = registers->values[GOROUTINE], address = return_address(registers, site->entry_growth);
    struct place place = {&thread->stack, registers->values[SP] + site->entry_growth + CALL_PUSH};
    if (site->is_go && adopt_goroutine(thread, goroutine))
        place = go_place(thread, goroutine, place.position);
    else
        goroutine = 0;
    if (!place.stack) {
        __sync_fetch_and_add(&shared.lost_calls, 1);
        return;
    }
    end_abandoned(thread, place.stack, place.position, address);
    struct frame frame = {place.position, address, bpf_ktime_get_ns()};
    for (u32 name = 0; name < MOST_NAMES && name < site->function_count; name++) {
        frame.function = site->functions[name];
        struct call *call = bpf_map_lookup_elem(&pool, &(int){open_frame(thread, place.stack, &frame)});
        if (!call) continue;
        call->owner = (struct goroutine_key){thread->goroutine.tgid, thread->exec_id, goroutine};
        if (shared.has_label) read_label(&call->label, site->recipe, registers, false);
        summons->time = frame.ticket;
    }
    if (summons->time && returning_of(thread, address) == NOT_ASKED) summons->new_return = address;
}

static __noinline void leave(struct thread *thread, struct place *place, struct site *site, struct registers *registers)
{
    struct stack *stack = place->stack;
    if (!stack || !stack->depth) return;
    s64 position = place->position + site->return_growth;
    u32 remaining = depth_after_return(stack, position, site->returns_to);
    u64 now = bpf_ktime_get_ns();
    for (int frames = 0; frames < MOST_FRAMES && stack->depth > remaining; frames++) {
        struct frame *frame = frame_at(stack, stack->depth - 1);
        struct call *call = shared.has_label && frame->position == position ? call_of(frame) : NULL;
        if (call && call->label.state == NOT_RETURNED) read_label(&call->label, call->label.recipe, registers, true);
        end_frame(thread, stack, frame->position == position ? RETURNED : UNWOUND, now);
    }
}

static __always_inline void land(struct thread *thread, struct stack *stack, s64 position, u32 landing)
{
    for (int frames = 0; frames < MOST_FRAMES && end_if_jumped_over(thread, stack, position, landing); frames++) {}
}

static __always_inline bool is_landing(struct thread *thread, u64 address)
{
    struct site *site = bpf_map_lookup_elem(&sites, &(struct site_key){thread->pid, CODE_ADDRESS(address)});
    return site && site->landing;
}

/* Whether the tracer must see this hit: an escape matters only until its destination has a probe. */
static __always_inline bool needs_tracer(struct thread *thread, struct site *site, struct registers *registers)
{
    u64 first = registers->values[ARGUMENT_0], second = registers->values[ARGUMENT_1];
    u64 third = registers->values[ARGUMENT_2];
    PIN(first);
    PIN(third);
    if (site->watch == SUMMON) return true;
    if (!site->watch || !thread->stack.depth) return false;
    if (site->watch == STACK_SWITCH) {
        thread->stack.has_switched = 1;
        shared.switched_function = thread->stack.frames[0].function + 1;
        return false;
    }
    if (site->watch == LANDING_PAD) return !is_landing(thread, second);
    u64 saved = user_word((site->watch == FORCED_UNWIND ? third : first) + JUMP_BUFFER_PC);
    u64 rotated = saved >> JUMP_BUFFER_ROTATION | saved << (-JUMP_BUFFER_ROTATION & 63);
    return !is_landing(thread, rotated ^ site->pointer_guard) && !is_landing(thread, saved);
}

static __always_inline void summon(struct thread *thread, struct summons *summons, struct registers *registers)
{
    summons->address = registers->values[PC];
    summons->arguments[0] = registers->values[ARGUMENT_0];
    summons->arguments[1] = registers->values[ARGUMENT_1];
    summons->arguments[2] = registers->values[ARGUMENT_2];
    summons->result = registers->values[RESULT];
    summons->return_address = return_address(registers, 0);
    if (bpf_map_update_elem(&summoned, &thread->tid, summons, BPF_ANY) || bpf_send_signal_thread(SIGSTOP))
        __sync_fetch_and_add(&shared.lost_calls, 1);
}

SEC("uprobe.s")
int on_probe(struct registers *registers)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!thread) return __sync_fetch_and_add(&shared.lost_calls, 1) & 0;
    refresh(thread, task);
    struct site *site = bpf_map_lookup_elem(&sites, &(struct site_key){thread->pid, registers->values[PC]});
    if (!site) return 0;
    struct place own = {&thread->stack, registers->values[SP]};
    struct place go = go_place(thread, registers->values[GOROUTINE], own.position);
    if (site->returns_to) {
        leave(thread, &own, site, registers);
        leave(thread, &go, site, registers);
    }
    if (site->landing == NATIVE_LANDING) land(thread, own.stack, own.position, site->landing);
    if (site->landing > NATIVE_LANDING) land(thread, go.stack, go.position + CALL_PUSH, site->landing);
    if (go.stack && !go.stack->depth)
        bpf_map_delete_elem(&goroutines, &(struct goroutine_key){thread->goroutine.tgid, thread->exec_id,
                                                                 registers->values[GOROUTINE]});
    struct summons summons = {};
    if (site->function_count) enter(thread, site, registers, &summons);
    summons.is_watch = needs_tracer(thread, site, registers);
    if (summons.is_watch || summons.new_return) summon(thread, &summons, registers);
    return 0;
}
