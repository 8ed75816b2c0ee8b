"""The structures of state.h, as the agent has them. A test holds each field and each constant to the C."""

import enum
from ctypes import Structure, c_char, c_int64, c_uint8, c_uint32, c_uint64
from typing import Any

MOST_FRAMES, MOST_ROWS, MOST_NAMES, MOST_LOADS, MOST_INTERRUPTED, MOST_HANDLERS = 256, 80, 8, 8, 8, 8
MOST_FAILURES, LATENCY_INDEX = 16, 1 << 15
POOL_SIZE, MOST_GROUPS, LABEL_SIZE, MOST_VALUES, SHARDS, COMPAT_FLAG = 8192, 8192, 144, 4, 8, 0x80000000

WatchKind = enum.IntEnum(
    "WatchKind",
    [
        "NO_WATCH",
        "UPCALL",
        "UPCALL_IF",
        "JUMP_TO_ADDRESS",
        "JUMP_TO_BUFFER",
        "UCONTEXT",
        "FCONTEXT",
        "SPAWN",
    ],
    start=0,
)
Returning = enum.IntEnum(
    "Returning", ["NOT_ASKED", "PROBED", "UNSEEN", "NEVER", "SIGRETURN", "KNOWN_SIGRETURN"], start=0
)
LabelState = enum.IntEnum(
    "LabelState",
    ["UNAVAILABLE", "NUMBER", "TEXT", "UNREADABLE", "NULL_POINTER", "NOT_RETURNED", "LEFT_OUT", "COMPLETE"],
    start=0,
)
Stage = enum.IntEnum("Stage", ["RUNNING", "ENDING", "COUNTED"], start=0)


def fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    """Each group is a type and the names that have it, as one line of C declares them."""
    return [(name, kind) for kind, names in groups for name in names.split()]


class Label(Structure):
    _fields_ = fields(
        (c_uint32, "state recipe"), (c_uint8 * MOST_VALUES, "states lengths"), (c_uint8 * LABEL_SIZE, "words")
    )


class Row(Structure):
    _fields_ = fields((c_uint32, "id errors"), (c_uint64, "count time results"))


class Failure(Structure):
    _fields_ = fields((c_uint32, "kind count"))


class GoroutineKey(Structure):
    _fields_ = fields((c_uint64, "process goroutine"))


class Call(Structure):
    _fields_ = fields(
        (c_uint64, "ticket start calls series"),
        (c_uint32, "function pid tid outcome row_count last_row stage has_spawned failure_count needs_syscall"),
        (c_uint64, "has_spilled"),
        (GoroutineKey, "owner"),
        (c_char * 16, "thread_name command"),
        (Label, "label"),
        (Failure * MOST_FAILURES, "failures"),
        (Row * MOST_ROWS, "rows"),
    )


class Frame(Structure):
    _fields_ = fields(
        (c_int64, "position"),
        (c_uint64, "return_address ticket address fingerprint"),
        (c_uint32, "call function level unused"),
    )


class Stack(Structure):
    _fields_ = fields(
        (c_uint32, "depth has_switched handler_count saved_depth"),
        (c_int64, "jump_start forced_start saved_sp"),
        (c_int64 * MOST_HANDLERS, "handlers"),
        (Frame * MOST_FRAMES, "frames"),
    )


class StackSpan(Structure):
    _fields_ = fields((c_int64, "low high new_sp"), (c_uint32, "checks function"))


class Syscall(Structure):
    _fields_ = fields((c_uint64, "pc sp start"), (c_uint32, "id is_counted"))


class Thread(Structure):
    _fields_ = fields(
        (c_uint32, "pid tid in_syscall interrupted_count"),
        (c_uint64, "machine"),
        (GoroutineKey, "goroutine"),
        (Syscall, "syscall"),
        (Syscall * MOST_INTERRUPTED, "interrupted"),
        (StackSpan, "reach"),
        (Stack, "stack"),
    )


class Site(Structure):
    _fields_ = fields(
        (c_uint32 * MOST_NAMES, "functions"),
        (c_uint32, "function_count is_go recipe watch landing returning watched_register watched_value"),
        (c_int64, "entry_growth return_growth"),
        (c_uint64, "returns_to needs_syscall watch_detail"),
        (c_uint32, "is_forced ends_syscall"),
        (c_uint64 * MOST_VALUES, "globals"),
    )


class Recipe(Structure):
    _fields_ = fields(
        (c_int64 * MOST_LOADS, "loads"),
        (c_int64, "offset length_distance"),
        (c_uint32, "load_count first_register length_register form size longest at_return is_global slot is_last"),
    )


class Upcall(Structure):
    _fields_ = fields(
        (c_uint64, "ticket new_return is_watch address"),
        (c_uint64 * 3, "arguments"),
        (c_uint64, "result return_address new_sp function"),
    )


class GroupKey(Structure):
    _fields_ = fields((c_uint64, "hash"), (c_uint32, "function epoch"))


class LatencyKey(Structure):
    _fields_ = fields((c_uint64, "series"), (c_uint32, "bucket epoch"))


class Latency(Structure):
    _fields_ = fields((c_uint64, "count sum inverted_min max"))


class Line(Structure):
    _fields_ = fields((c_uint32, "function pid tid outcome"), (c_uint64, "syscalls start latency"), (Label, "label"))


class Shard(Structure):
    _fields_ = fields((c_uint64 * 2, "busy"), (c_uint64 * 6, "padding"))


class Shared(Structure):
    _fields_ = fields(
        (c_uint64, "pid_namespace has_go has_filter is_filter_negated has_label"),
        (c_uint64, "wants_lines min_syscalls min_latency call_limit"),
        (c_uint64 * 2, "own_threads"),
        (c_uint64, "epoch"),
        (c_uint64 * 2, "groups group_syscalls buckets"),
        (c_uint64, "lost_calls lost_syscalls finished next_call dropped_lines switched_function"),
        (c_uint64, "tracer untraced_children"),
        (c_uint64 * 6, "padding"),
        (Shard * SHARDS, "shards"),
    )
