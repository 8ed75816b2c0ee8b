"""perf_event_open(2), which gives both the profiler its samples and the bpf engine its older kind of uprobe."""

import ctypes

from c2sys.linux import libc

_CLOSE_ON_EXEC = 8


def open_event(attributes: bytes, tid: int, processor: int) -> int:
    """Return a descriptor for the event that a packed `struct perf_event_attr` describes."""
    buffer = ctypes.create_string_buffer(attributes)
    return libc.syscall("perf_event_open", buffer, tid, processor, -1, _CLOSE_ON_EXEC)
