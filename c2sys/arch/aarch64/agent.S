/* The agent's entry and exit on aarch64. It keeps every register and flag, and moves to a stack of its own.
 * `undo_agent_entry` in instructions.py takes a thread back out from any point, by the labels here.
 *
 * A stub has made a frame of 128 bytes that starts with x16 and x30. Then come x0, x1, x19, the way back and the flags.
 */
#include "offsets.h"
#define REGISTER(index) [x19, WORKSPACE_REGISTERS + 8 * index]

        .section .text.entry, "ax"
        .globl agent_entry, agent_lowered, agent_saved, agent_switched, agent_done, agent_leave, agent_raised, agent_end
agent_entry:
agent_lowered:
        stp x0, x1, [sp, 16]
        stp x19, x30, [sp, 32]
        mrs x0, nzcv
        str x0, [sp, 48]
agent_saved:
        adrp x0, control
        ldr x16, [x0, CONTROL_TRACER]
        cbz x16, agent_leave
        ldr w0, [x16]
        tst w0, TRACER_ID_MASK
        b.eq agent_leave
        mrs x1, tpidr_el0
        ldr x0, =THREAD_POINTER_MIX
        mul x0, x0, x1
        lsr x0, x0, 64 - FIRST_WORKSPACE_BITS
        add x19, x16, x0, lsl STRIPE_BITS /* From here to 5, an ordinary syscall outside any call is let pass. */
        ldr x19, [x19, REGION_STRIPES]
        cbnz x19, 5f
        ldr x19, [x16, REGION_IDENTIFIES_ALL]
        cbnz x19, 5f
        and x19, x30, STUB_MASK
        ldrb w16, [x19, STUB_HAS_SITE]
        cbnz w16, 5f
        ldrb w16, [x19, STUB_FLAGS]
        tst w16, FLAG_BEFORE_SYSCALL
        b.eq agent_leave
        ldr w16, [x19, STUB_NUMBER]
        ldrb w19, [x19, STUB_NUMBER_SOURCE]
        cmp w19, SOURCE_IS_CONSTANT
        b.eq 6f
        cmp w19, 8 /* The number is in x8 already. */
        b.ne 5f
        mov w16, w8
6:      and w16, w16, CONCERNS_SIZE - 1
        adr x19, is_notable
        ldrb w16, [x19, x16]
        cbz w16, agent_leave
5:      adrp x30, workspaces
        add x30, x30, WORKSPACE_OFFSET
        add x19, x30, x0, lsl WORKSPACE_BITS
        mov x16, sp
1:      ldaxr x0, [x19]
        cbnz x0, 3f
        stxr w0, x16, [x19]
        cbnz w0, 1b
        b 2f
3:      add x19, x19, 1 << WORKSPACE_BITS /* That workspace is taken. */
        adrp x0, directory
        ldr x0, [x0, DIRECTORY_WORKSPACES_END]
        cmp x19, x0
        csel x19, x19, x30, lo
        b 1b
2:      str x1, [x19, WORKSPACE_THREAD_POINTER]
        ldp x0, x1, [sp, 16]
        stp x0, x1, REGISTER(0)
        stp x2, x3, REGISTER(2)
        stp x4, x5, REGISTER(4)
        stp x6, x7, REGISTER(6)
        stp x8, x9, REGISTER(8)
        stp x10, x11, REGISTER(10)
        stp x12, x13, REGISTER(12)
        stp x14, x15, REGISTER(14)
        ldp x0, x30, [sp]
        stp x0, x17, REGISTER(16)
        ldp x0, x1, [sp, 32]
        stp x18, x0, REGISTER(18)
        stp x20, x21, REGISTER(20)
        stp x22, x23, REGISTER(22)
        stp x24, x25, REGISTER(24)
        stp x26, x27, REGISTER(26)
        stp x28, x29, REGISTER(28)
        add x16, x16, 128
        stp x30, x16, REGISTER(30)
        mov sp, x19
agent_switched:
        mov x0, x19
        bl agent_main
agent_done:
        ldr w0, [x19, WORKSPACE_HOLD]
        cbz w0, 4f
        mov x0, x19
        bl agent_hand_over
4:      ldp x2, x3, REGISTER(2)
        ldp x4, x5, REGISTER(4)
        ldp x6, x7, REGISTER(6)
        ldp x8, x9, REGISTER(8)
        ldp x10, x11, REGISTER(10)
        ldp x12, x13, REGISTER(12)
        ldp x14, x15, REGISTER(14)
        ldp x17, x18, REGISTER(17)
        ldr x0, [x19]
        mov sp, x0
        stlr xzr, [x19]
agent_leave:
        ldr x0, [sp, 48]
        msr nzcv, x0
        ldp x0, x1, [sp, 16]
        ldp x19, x30, [sp, 32]
        ret
agent_raised:
agent_end:
        .ltorg

        .text
        .globl agent_syscall, agent_long_syscall, agent_unblock, agent_unblocked, agent_trap, agent_trapped
        .globl agent_load_word, agent_load_byte, agent_load_failed
agent_syscall:
        mov w8, w4
        svc 0
        ret
agent_long_syscall:
        mov w8, w5
        svc 0
        ret
agent_unblock: /* As agent_syscall, at a place by which the tracer knows an upcall. */
        mov w8, w4
        svc 0
agent_unblocked:
        ret
agent_trap:
        brk 0
agent_trapped:
        ret
/* If the first instruction of either faults, the tracer moves the thread on to agent_load_failed. */
agent_load_word:
        ldr x0, [x0]
        mov w1, 1
        ret
agent_load_byte:
        ldrb w0, [x0]
        mov w1, 1
        ret
agent_load_failed:
        mov x0, 0
        mov w1, 0
        ret
