/* The few kernel structures that are read. libbpf finds their true layout when it loads the program. */
#pragma once
#include <linux/bpf.h>
#include <stdbool.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_core_read.h>

typedef __u8 u8;
typedef __u32 u32;
typedef __u64 u64;
typedef __s64 s64;

#define SIGSTOP 19

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common { unsigned int inum; };
struct pid_namespace { struct ns_common ns; };
struct upid { int nr; struct pid_namespace *ns; };
struct pid { unsigned int level; struct upid numbers[1]; };
struct thread_info { u32 status; };
struct task_struct {
    struct thread_info thread_info;
    int tgid;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    char comm[16];
    unsigned long sas_ss_sp, sas_ss_size;
    u64 self_exec_id;
};
#if defined(C2SYS_x86_64)
struct pt_regs { unsigned long r14, orig_ax, ip, sp; };
#else
struct pt_regs { u64 regs[31], sp, pc; int syscallno; };
#endif
#pragma clang attribute pop

/* A uprobe's context starts as ptrace's register set does, so both engines number registers alike. */
#if defined(C2SYS_x86_64)
enum { PC = 16, SP = 19, RESULT = 10, GOROUTINE = 1, ARGUMENT_0 = 14, ARGUMENT_1 = 13, ARGUMENT_2 = 12 };
enum { REGISTERS = 21, CALL_PUSH = 8, JUMP_BUFFER_PC = 56, JUMP_BUFFER_ROTATION = 17, SIGRETURN = 15 };
#define CODE_ADDRESS(value) (value)
#define USER_PC(regs) (regs)->ip
#define USER_GOROUTINE(regs) (regs)->r14
#define SYSCALL_NUMBER(regs) (regs)->orig_ax
#define IS_32_BIT(task) ((task)->thread_info.status & 2)
/* uretprobe and uprobe: the kernel's trampolines make these, not the program. */
#define IS_PROBE_SYSCALL(id) ((id) == 335 || (id) == 336)
#define IS_RESTART_SYSCALL(id) ((id) == 219)
#else
enum { PC = 32, SP = 31, LINK = 30, RESULT = 0, GOROUTINE = 28, ARGUMENT_0 = 0, ARGUMENT_1 = 1, ARGUMENT_2 = 2 };
enum { REGISTERS = 34, CALL_PUSH = 0, JUMP_BUFFER_PC = 88, JUMP_BUFFER_ROTATION = 0, SIGRETURN = 139 };
#define CODE_ADDRESS(value) ((value) & ((1ULL << 48) - 1))
#define USER_PC(regs) (regs)->pc
#define USER_GOROUTINE(regs) (regs)->regs[28]
#define SYSCALL_NUMBER(regs) (regs)->syscallno
#define IS_32_BIT(task) 0
#define IS_PROBE_SYSCALL(id) 0
#define IS_RESTART_SYSCALL(id) ((id) == 128)
#endif

/* Keeps the compiler from moving a bounds check away from the use that the verifier must see it guard. */
#define PIN(value) asm volatile("" : "+r"(value))

static __always_inline u64 user_word(u64 address)
{
    u64 word = 0;
    bpf_probe_read_user(&word, sizeof word, (void *)address);
    return word;
}
