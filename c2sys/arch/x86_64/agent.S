/* The agent's entry and exit on x86-64. It keeps every register and flag, and moves to a stack of its own.
 * `undo_agent_entry` in instructions.py takes a thread back out from any point, by the labels here.
 *
 * A stub has lowered sp past the red zone, and called. The frame is rax, rbx, rcx and the flags.
 */
#include "offsets.h"
#define REGISTER(index) (WORKSPACE_REGISTERS + 8 * index)(%rbx)

        .section .text.entry, "ax"
        .globl agent_entry, agent_lowered, agent_saved, agent_switched, agent_done, agent_leave, agent_raised, agent_end
agent_entry:
        lea -32(%rsp), %rsp
agent_lowered:
        mov %rax, (%rsp)
        mov %rbx, 8(%rsp)
        mov %rcx, 16(%rsp)
        lahf /* popf would cost more than all the rest. */
        seto %al
        mov %rax, 24(%rsp)
agent_saved:
        mov control+CONTROL_TRACER(%rip), %rax
        test %rax, %rax
        jz agent_leave
        testl $TRACER_ID_MASK, (%rax)
        jz agent_leave
        rdfsbase %rcx
        movabs $THREAD_POINTER_MIX, %rbx
        imul %rcx, %rbx
        shr $(64 - FIRST_WORKSPACE_BITS), %rbx
        shl $STRIPE_BITS, %rbx /* From here to 4, an ordinary syscall outside any call is let pass. */
        cmpq $0, REGION_STRIPES(%rax, %rbx)
        jnz 4f
        cmpq $0, REGION_IDENTIFIES_ALL(%rax)
        jnz 4f
        mov 32(%rsp), %rax
        and $STUB_MASK, %rax
        cmpb $0, STUB_HAS_SITE(%rax)
        jnz 4f
        testb $FLAG_BEFORE_SYSCALL, STUB_FLAGS(%rax)
        jz agent_leave
        cmpb $SOURCE_IS_CONSTANT, STUB_NUMBER_SOURCE(%rax)
        jne 5f
        mov STUB_NUMBER(%rax), %eax
        jmp 6f
5:      cmpb $10, STUB_NUMBER_SOURCE(%rax) /* The number is in rax already. */
        jne 4f
        mov (%rsp), %eax
6:      and $(CONCERNS_SIZE - 1), %eax
        lea is_notable(%rip), %rcx
        cmpb $0, (%rcx, %rax)
        jz agent_leave
        rdfsbase %rcx
4:      shl $(WORKSPACE_BITS - STRIPE_BITS), %rbx
        lea workspaces+WORKSPACE_OFFSET(%rip), %rax
        add %rax, %rbx
1:      xor %eax, %eax
        lock cmpxchg %rsp, (%rbx)
        jz 2f
        add $(1 << WORKSPACE_BITS), %rbx /* That workspace is taken. */
        cmp directory+DIRECTORY_WORKSPACES_END(%rip), %rbx
        jb 1b
        lea workspaces+WORKSPACE_OFFSET(%rip), %rbx
        jmp 1b
2:      mov %rcx, WORKSPACE_THREAD_POINTER(%rbx)
        mov %r15, REGISTER(0)
        mov %r14, REGISTER(1)
        mov %r13, REGISTER(2)
        mov %r12, REGISTER(3)
        mov %rbp, REGISTER(4)
        mov 8(%rsp), %rax
        mov %rax, REGISTER(5)
        mov %r11, REGISTER(6)
        mov %r10, REGISTER(7)
        mov %r9, REGISTER(8)
        mov %r8, REGISTER(9)
        mov (%rsp), %rax
        mov %rax, REGISTER(10)
        mov 16(%rsp), %rax
        mov %rax, REGISTER(11)
        mov %rdx, REGISTER(12)
        mov %rsi, REGISTER(13)
        mov %rdi, REGISTER(14)
        lea 168(%rsp), %rax
        mov %rax, REGISTER(19)
        mov 32(%rsp), %rax
        mov %rbx, %rsp
agent_switched:
        mov %rbx, %rdi
        mov %rax, %rsi
        call agent_main
agent_done:
        cmpl $0, WORKSPACE_HOLD(%rbx)
        jz 3f
        mov %rbx, %rdi
        call agent_hand_over
3:      mov REGISTER(6), %r11
        mov REGISTER(7), %r10
        mov REGISTER(8), %r9
        mov REGISTER(9), %r8
        mov REGISTER(12), %rdx
        mov REGISTER(13), %rsi
        mov REGISTER(14), %rdi
        mov (%rbx), %rsp
        movq $0, (%rbx)
agent_leave:
        mov 24(%rsp), %rax
        add $127, %al
        sahf
        mov (%rsp), %rax
        mov 8(%rsp), %rbx
        mov 16(%rsp), %rcx
        lea 32(%rsp), %rsp
agent_raised:
        ret $128
agent_end:

        .text
        .globl agent_syscall, agent_long_syscall, agent_unblock, agent_unblocked, agent_trap, agent_trapped
        .globl agent_load_word, agent_load_byte, agent_load_failed
agent_syscall:
        mov %rcx, %r10
        mov %r8d, %eax
        syscall
        ret
agent_long_syscall:
        mov %rcx, %r10
        mov %r9d, %eax
        syscall
        ret
agent_unblock: /* As agent_syscall, at a place by which the tracer knows an upcall. */
        mov %rcx, %r10
        mov %r8d, %eax
        syscall
agent_unblocked:
        ret
agent_trap:
        int3
agent_trapped:
        ret
/* If the first instruction of either faults, the tracer moves the thread on to agent_load_failed. */
agent_load_word:
        mov (%rdi), %rax
        mov $1, %edx
        ret
agent_load_byte:
        movzbl (%rdi), %eax
        mov $1, %edx
        ret
agent_load_failed:
        xor %eax, %eax
        xor %edx, %edx
        ret
