/* aarch64, for the C core. Registers are numbered as in cpu.py. */
#pragma once

enum { PC = 32, SP = 31, FRAME_POINTER = 29, LINK = 30, RESULT = 0, GOROUTINE = 28, ARGUMENT_0 = 0, ARGUMENT_1 = 1, ARGUMENT_2 = 2 };
enum { REGISTERS = 34, CALL_PUSH = 0, JUMP_BUFFER_PC = 88, JUMP_BUFFER_ROTATION = 0, CONTEXT_SP_FROM_MASK = 432 - 40 };
enum {
    SYS_RESTART = 128, SYS_TGKILL = 131, SYS_SIGPROCMASK = 135, SYS_SIGRETURN = 139, SYS_PRCTL = 167,
    SYS_GETPID = 172, SYS_GETTID = 178, SYS_CLONE = 220, SYS_MMAP = 222, SYS_MPROTECT = 226, SYS_SECCOMP = 277,
    SYS_PKEY_MPROTECT = 288, SYS_CLONE3 = 435, SYS_EXIT = 93, SYS_EXIT_GROUP = 94,
    SYS_SIGACTION = 134, SYS_SIGPENDING = 136, SYS_TGSIGQUEUEINFO = 240, SYS_SHMAT = 196,
    SYS_SETRLIMIT = 164, SYS_PRLIMIT = 261, SYS_MLOCKALL = 230, SYS_PERSONALITY = 92,
    SYS_CLOSE = 57, SYS_DUP3 = 24, SYS_DUP2 = SYS_DUP3, SYS_CLOSE_RANGE = 436, SYS_CHDIR = 49, SYS_FCHDIR = 50,
    SYS_FSTAT = 80, SYS_FSTATAT = 79, SYS_FCNTL = 25, SYS_READLINKAT = 78, SYS_CLOCK_GETTIME = 113,
    SYS_GETSOCKNAME = 204, SYS_GETPEERNAME = 205, SYS_GETSOCKOPT = 209, SYS_SET_TID_ADDRESS = 96,
};

#define IS_FORK(id) 0
/* The bits above may hold a pointer's signature. */
#define CODE_ADDRESS(value) ((value) & ((1ULL << 48) - 1))
#define RETURN_ADDRESS(values, growth) CODE_ADDRESS((values)[LINK])
#define EACH_CALLEE_SAVED(action) \
    action(19) action(20) action(21) action(22) action(23) action(24) action(25) action(26) action(27) action(28) action(29)

#ifdef __bpf__
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct pt_regs { unsigned long regs[31], sp, pc; int syscallno; };
struct thread_struct { struct { unsigned long tp_value; } uw; };
#pragma clang attribute pop
#define USER_THREAD_POINTER(task) (task)->thread.uw.tp_value
#define USER_PC(regs) (regs)->pc
#define USER_GOROUTINE(regs) (regs)->regs[28]
#define SYSCALL_NUMBER(regs) (regs)->syscallno
#define IS_32_BIT(task) 0
#define IS_PROBE_SYSCALL(id) 0
#else
static inline unsigned long read_counter(void)
{
    unsigned long ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}
#endif
