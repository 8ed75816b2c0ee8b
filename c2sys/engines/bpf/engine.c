/* The programs that the kernel runs: one at every uprobe, and one each at syscalls' entries, exits, signals and forks.
 * Every task on the machine passes through the last four, so the way out comes first.
 */
#include "sites.h"
#include "syscalls.h"

/* The kernel lends its tracing helpers only to programs that declare a GPL-compatible licence. */
char program_license[] SEC("license") = "GPL";
const char source_digest[] SEC(".rodata.digest") = SOURCE_DIGEST;

enum { SIGPIPE = 13, SIGCHLD = 17, SIGSTOP = 19, SIGURG = 23, SIGWINCH = 28, SIG_DFL = 0, SIG_IGN = 1 };
enum { CLONE_VM = 0x100, CLONE_UNTRACED = 0x800000 };

/* Returns the id that the tracer knows the task by: the one in the tracer's pid namespace. */
LOCAL u32 id_for_tracer(struct pid *pid)
{
    u32 deepest = BPF_CORE_READ(pid, level);
    for (u32 level = 0; level <= deepest && level < 32; level++) {
        struct upid *number = (void *)pid + bpf_core_field_offset(pid->numbers) + level * bpf_core_type_size(struct upid);
        if (BPF_CORE_READ(number, ns, ns.inum) == shared.pid_namespace) return BPF_CORE_READ(number, nr);
    }
    return 0;
}

/* Returns a key that stands for one program in one process. */
INLINE u64 process_of(struct task_struct *task)
{
    return (u64)task->tgid << 32 | (u32)task->self_exec_id;
}

/* Set up a thread's state if it is new, or is left from before an exec. */
INLINE void refresh(struct thread *thread, struct task_struct *task)
{
    if (thread->goroutine.process == process_of(task)) return;
    thread->tid = id_for_tracer(BPF_CORE_READ(task, thread_pid));
    thread->pid = id_for_tracer(BPF_CORE_READ(task, group_leader, thread_pid));
    thread->goroutine = (struct goroutine_key){process_of(task)};
    thread->machine = thread->stack.depth = thread->stack.handler_count = thread->interrupted_count = 0;
    thread->stack.saved_depth = 0;
    thread->span = (struct stack_span){};
}

/* Returns whether the thread would take the signal at once, and have no handler beyond the given one for it. */
#define IS_UNHANDLED(task, signal, handler) \
    (!((task)->blocked.sig[0] >> ((signal) - 1) & 1) && \
     (u64)BPF_CORE_READ(task, sighand, action[(signal) - 1].sa.sa_handler) - (handler) <= SIG_IGN - (handler))

/* Choose the signal for an upcall. The program never sees it, but should the tracer die first, it must do nothing. Of
 * those that a program catches, a needless SIGURG is the most harmless. SIGSTOP would leave the process stopped. */
INLINE u32 harmless_signal(struct task_struct *task)
{
    if (IS_UNHANDLED(task, SIGWINCH, SIG_DFL)) return SIGWINCH;
    if (IS_UNHANDLED(task, SIGURG, SIG_DFL)) return SIGURG;
    if (IS_UNHANDLED(task, SIGCHLD, SIG_DFL)) return SIGCHLD;
    if (IS_UNHANDLED(task, SIGPIPE, SIG_IGN)) return SIGPIPE;
    return task->blocked.sig[0] >> (SIGURG - 1) & 1 ? SIGSTOP : SIGURG;
}

INLINE void make_upcall(struct thread *thread, struct task_struct *task, struct upcall *upcall)
{
    if (!task->ptrace) return;
    u32 signal = harmless_signal(task);
    if (bpf_map_update_elem(&upcalls, &thread->tid, upcall, BPF_ANY) || bpf_send_signal_thread(signal))
        __sync_fetch_and_add(&shared.lost_calls, 1);
}

SEC("uprobe.s")
int on_probe(struct registers *registers)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!thread) return __sync_fetch_and_add(&shared.lost_calls, 1) & 0;
    refresh(thread, task);
    struct site *site = host_site(thread, registers->values[PC]);
    struct upcall *upcall = &((struct stored *)thread)->upcall;
    if (site && at_site(thread, site, registers, upcall)) make_upcall(thread, task, upcall);
    return 0;
}

INLINE void begin(struct thread *thread, struct task_struct *task, struct pt_regs *regs, u32 id)
{
    if (thread->interrupted_count && !bpf_map_delete_elem(&taken_over, &thread->tid)) thread->interrupted_count--;
    u32 identity = IS_32_BIT(task) ? id | COMPAT_FLAG : id;
    if (!IS_PROBE_SYSCALL(id)) begin_syscall(thread, identity, USER_PC(regs), regs->sp, is_selected(identity));
}

SEC("tp_btf/sys_enter")
int on_syscall_entry(u64 *context)
{
    struct pt_regs *regs = (void *)context[0];
    struct task_struct *task = bpf_get_current_task_btf();
    u64 go_offset = shared.has_go ? host_go_offset(process_of(task)) : 0;
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, go_offset ? BPF_LOCAL_STORAGE_GET_F_CREATE : 0);
    if (!thread) return 0;
    refresh(thread, task);
    if (go_offset) find_goroutine(thread, go_offset, USER_GOROUTINE(regs), regs->sp);
    if (is_in_call(thread)) begin(thread, task, regs, context[1]);
    return 0;
}

SEC("tp_btf/sys_exit")
int on_syscall_exit(u64 *context)
{
    struct pt_regs *regs = (void *)context[0];
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread) return 0;
    /* A seccomp filter has refused it, which skips the tracepoint at entry. */
    if (!thread->in_syscall && is_in_call(thread)) begin(thread, task, regs, SYSCALL_NUMBER(regs));
    if (thread->in_syscall) end_syscall(thread, context[1], USER_PC(regs), regs->sp);
    return 0;
}

SEC("tp_btf/signal_deliver")
int on_signal(u64 *context)
{
    struct k_sigaction *action = (void *)context[2];
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = bpf_task_storage_get(&threads, task, 0, 0);
    if (!thread || (u64)BPF_CORE_READ(action, sa.sa_handler) <= 1) return 0;
    enter_handler(&thread->stack, ((struct pt_regs *)bpf_task_pt_regs(task))->sp);
    return 0;
}

/* Note a child that no tracer hears of. Those that share memory are the kernel's workers, or a leak check. */
SEC("tp_btf/task_newtask")
int on_new_task(u64 *context)
{
    if ((context[1] & (CLONE_UNTRACED | CLONE_VM)) != CLONE_UNTRACED) return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    u32 tracer = task->ptrace ? id_for_tracer(BPF_CORE_READ(task, parent, group_leader, thread_pid)) : 0;
    if (tracer && tracer == shared.tracer) /* Both are 0 until the tracer has written its settings. */
        shared.untraced_children = 1;
    return 0;
}
