/* x86-64, for the C core. Registers are numbered as in cpu.py. */
#pragma once

enum { PC = 16, SP = 19, FRAME_POINTER = 4, RESULT = 10, GOROUTINE = 1, ARGUMENT_0 = 14, ARGUMENT_1 = 13, ARGUMENT_2 = 12 };
enum { REGISTERS = 21, CALL_PUSH = 8, JUMP_BUFFER_PC = 56, JUMP_BUFFER_ROTATION = 17, CONTEXT_SP_FROM_MASK = 160 - 296 };
enum {
    SYS_MMAP = 9, SYS_MPROTECT = 10, SYS_SIGPROCMASK = 14, SYS_SIGRETURN = 15, SYS_GETPID = 39, SYS_CLONE = 56,
    SYS_PRCTL = 157, SYS_GETTID = 186, SYS_RESTART = 219, SYS_TGKILL = 234, SYS_SECCOMP = 317,
    SYS_PKEY_MPROTECT = 329, SYS_CLONE3 = 435, SYS_EXIT = 60, SYS_EXIT_GROUP = 231,
    SYS_SIGACTION = 13, SYS_SIGPENDING = 127, SYS_TGSIGQUEUEINFO = 297, SYS_SHMAT = 30,
    SYS_SETRLIMIT = 160, SYS_PRLIMIT = 302, SYS_MLOCKALL = 151, SYS_PERSONALITY = 135,
    SYS_CLOSE = 3, SYS_DUP2 = 33, SYS_DUP3 = 292, SYS_CLOSE_RANGE = 436, SYS_CHDIR = 80, SYS_FCHDIR = 81,
    SYS_FSTAT = 5, SYS_FSTATAT = 262, SYS_FCNTL = 72, SYS_READLINKAT = 267, SYS_CLOCK_GETTIME = 228,
    SYS_GETSOCKNAME = 51, SYS_GETPEERNAME = 52, SYS_GETSOCKOPT = 55, SYS_SET_TID_ADDRESS = 218,
};

#define IS_FORK(id) ((id) == 57 || (id) == 58)
#define CODE_ADDRESS(value) (value)
/* At a function's start, `growth` bytes of stack later. */
#define RETURN_ADDRESS(values, growth) stack_word((values)[SP] + (growth))
#define EACH_CALLEE_SAVED(action) action(0) action(1) action(2) action(3) action(4) action(5)

#ifdef __bpf__
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct pt_regs { unsigned long r14, orig_ax, ip, sp; };
struct thread_struct { unsigned long fsbase; };
#pragma clang attribute pop
#define USER_THREAD_POINTER(task) (task)->thread.fsbase
#define USER_PC(regs) (regs)->ip
#define USER_GOROUTINE(regs) (regs)->r14
#define SYSCALL_NUMBER(regs) (regs)->orig_ax
#define IS_32_BIT(task) ((task)->thread_info.status & 2)
/* uretprobe and uprobe: the kernel's trampolines make these, not the program. */
#define IS_PROBE_SYSCALL(id) ((id) == 335 || (id) == 336)
#else
static inline unsigned long read_counter(void) { return __builtin_ia32_rdtsc(); }
#endif
