/* The functions that are there only to be probed. With no probe they do nothing. lookup/watches.py says what each means. */
#pragma once
#include "objects.h"

/* An instruction that does nothing of use, and is long enough to become a jump. */
#ifdef __x86_64__
#define ROOM_FOR_PROBE() __asm__ volatile("mov $0, %%r11d" ::: "r11", "memory")
#define READ_SP "mov %%rsp, %0"
#define LONG_JUMP(target) ".byte 0xe9\n.long " target " - . - 4\n.byte 0xcc, 0xcc, 0xcc\n"
#else
#define ROOM_FOR_PROBE() __asm__ volatile("mov w9, 0" ::: "x9", "memory")
#define READ_SP "mov %0, sp"
#define LONG_JUMP(target) "b " target "\n.long 0\n"
#endif

/* Being weak, it keeps its arguments where C passes them, though it does not use them. */
#define EVENT(name, ...) __attribute__((noinline, weak)) void name(__VA_ARGS__) { ROOM_FOR_PROBE(); }

EVENT(hook_ask, struct question *question)
EVENT(hook_raise, u64 position)
EVENT(hook_suspend, u64 position, void *key, u64 is_over)
EVENT(hook_resume, u64 position, void *key)

/* Each traced function gets a slot, which is a native function to the engines. The unwind data comes in short pieces,
 * since a patch is planned by decoding all of one. */
__attribute__((visibility("hidden"))) extern const u8 hook_slots[];
_Static_assert(SLOTS == 512 * 32 && SLOT_SIZE == 8, "the slots below");
__asm__(".section .text.slots, \"ax\"\n.balign 8\n.globl hook_slots\n"
        "hook_slots:\n.rept 512\n.cfi_startproc\n.rept 32\n" LONG_JUMP("hook_run") ".endr\n.cfi_endproc\n.endr\n.text\n");

enum { TRACER_ID_MASK = 0x3fffffff };

/* A tracer takes its probes out when it leaves. If it is killed, breakpoints are taken out for it, but jumps stay. */
INLINE bool has_tracer(void)
{
    if (*(volatile u32 *)hook_ask == (u32)hook_settings.unprobed_code) return false;
    if (!hook_settings.heartbeat) return true;
    volatile u32 *futex = *(u32 *volatile *)hook_settings.heartbeat;
    return futex && *futex & TRACER_ID_MASK;
}

INLINE struct question question_on(enum topic topic, void *thread, void *frame)
{
    return (struct question){topic, FIELD(u64, thread, THREAD_INTERPRETER), (u64)code_of(frame), (u64)function_of(frame),
                             (u64)globals_of(frame), (u64)__builtin_thread_pointer()};
}
