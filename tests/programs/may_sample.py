"""Prints the most that the kernel lets this user sample: "kernel", "user" or "nothing"."""

import ctypes
import os
import struct

PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}[os.uname().machine]
SOFTWARE, CPU_CLOCK, DISABLED, EXCLUDE_KERNEL = 1, 0, 1, 1 << 5


def may_sample(flags):
    event = struct.pack("IIQQ16xQ16x", SOFTWARE, 64, CPU_CLOCK, 1_000_000, DISABLED | flags)
    return ctypes.CDLL(None).syscall(PERF_EVENT_OPEN, event, *map(ctypes.c_long, (0, -1, -1, 0))) >= 0


print("kernel" if may_sample(0) else "user" if may_sample(EXCLUDE_KERNEL) else "nothing")
