"""The structures of state.h that the tracer shares. Their sizes are checked when the program is loaded."""

import enum
from ctypes import Structure, c_char, c_int64, c_uint8, c_uint32, c_uint64
from typing import Any

MOST_FRAMES, MOST_ROWS, MOST_NAMES, MOST_LOADS = 32, 80, 8, 8
POOL_SIZE, LABEL_SIZE, COMPAT_FLAG = 8192, 72, 0x80000000

Watch = enum.IntEnum("Watch", ["NONE", "SUMMON", "LONGJMP", "FORCED_UNWIND", "LANDING_PAD", "STACK_SWITCH"], start=0)
Landing = enum.IntEnum("Landing", ["NONE", "NATIVE", "GO_RECOVERED", "GO_ENDED"], start=0)
Returning = enum.IntEnum("Returning", ["NOT_ASKED", "PROBED", "UNSEEN", "NEVER"], start=0)
LabelState = enum.IntEnum(
    "LabelState", ["UNAVAILABLE", "NUMBER", "TEXT", "UNREADABLE", "NULL", "NOT_RETURNED", "LEFT_OUT"], start=0
)


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class Label(Structure):
    _fields_ = _fields((c_uint32, "state recipe length unused"), (c_uint8 * LABEL_SIZE, "data"))


class Row(Structure):
    _fields_ = _fields((c_uint32, "id errors"), (c_uint64, "count time"))


class GoroutineKey(Structure):
    _fields_ = _fields((c_uint32, "tgid exec_id"), (c_uint64, "goroutine"))


class Call(Structure):
    _fields_ = _fields(
        (c_uint64, "ticket start calls"),
        (c_uint32, "function pid tid outcome row_count last_row"),
        (GoroutineKey, "owner"),
        (c_char * 16, "thread_name command"),
        (Label, "label"),
        (Row * MOST_ROWS, "rows"),
    )


class SiteKey(Structure):
    _fields_ = _fields((c_uint64, "pid address"))


class Site(Structure):
    _fields_ = _fields(
        (c_uint32 * MOST_NAMES, "functions"),
        (c_uint32, "function_count is_go recipe watch landing returning"),
        (c_int64, "entry_growth return_growth"),
        (c_uint64, "returns_to pointer_guard"),
    )


class Recipe(Structure):
    _fields_ = _fields(
        (c_int64 * MOST_LOADS, "loads"),
        (c_int64, "offset length_distance"),
        (c_uint32, "load_count first_register length_register form size longest at_return unused"),
    )


class Summons(Structure):
    _fields_ = _fields(
        (c_uint64, "time new_return is_watch address"), (c_uint64 * 3, "arguments"), (c_uint64, "result return_address")
    )


class GroupKey(Structure):
    _fields_ = _fields((c_uint64, "hash"), (c_uint32, "function epoch"))


class Latency(Structure):
    _fields_ = _fields((c_uint64, "count sum inverted_min max"))


class Line(Structure):
    _fields_ = _fields((c_uint32, "function pid tid outcome"), (c_uint64, "syscalls start latency"), (Label, "label"))


class Shared(Structure):
    _fields_ = _fields(
        (c_uint64, "pid_namespace has_go has_filter is_filter_negated has_label"),
        (c_uint64, "wants_lines min_syscalls min_latency call_limit"),
        (c_uint64 * 2, "own_threads"),
        (c_uint64, "epoch"),
        (c_uint64 * 2, "busy groups"),
        (c_uint64, "finished next_call lost_calls lost_syscalls dropped_lines switched_function"),
    )


MAP_VALUES: dict[str, type[Structure]] = {
    "pool": Call,
    "sites": Site,
    "recipes": Recipe,
    "summoned": Summons,
    "groups": Call,
    "latencies": Latency,
    ".bss": Shared,
}
