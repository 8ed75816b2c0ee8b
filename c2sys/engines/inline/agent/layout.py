"""The structures of agent.h. A test holds each field and each constant to the C."""

import enum
from ctypes import Structure, c_int8, c_int64, c_uint8, c_uint32, c_uint64, sizeof

from c2sys.arch import cpu
from c2sys.engines.core import layout as core
from c2sys.engines.core.layout import fields

MOST_SITES, SITE_CHAINS, MOST_AREAS, MOST_RECIPES, MOST_LISTED = 1 << 17, 4096, 4000, 1024, 64
MOST_THREADS, THREAD_INDEX, MOST_GOROUTINES, GROUP_INDEX = 8192, 1 << 14, 8192, 4096
SERIES_SHIFT, MOST_LINES, SEARCHED, STUB_SIZE, STRIPES = 19, 8192, 32, 128, 256
UNBOUND, NOBODY, AMBIGUOUS = 0, MOST_THREADS, MOST_THREADS + 1
BEFORE_SYSCALL, AFTER_SYSCALL, IS_JUMP_TARGET, IS_32_BIT, UNMAPS_STACK = 1, 2, 4, 8, 16
ENDS_IN_CALLER, RETURN_OFFSET_SHIFT = 32, 16
IS_CONSTANT, IS_UNKNOWN = 254, 255
SPARE_WORKSPACES, WORKSPACE_BITS, WORKSPACE_OFFSET = 16, 12, 3072
THREAD_POINTER_MIX = 0x9E3779B97F4A7C15
TABLE_ALIGNMENT = 1 << 16
TRUSTED_CALLERS = 8


class Reason(enum.IntEnum):
    """Why the agent has called up the tracer."""

    NO_REASON = 0
    AT_SITE = 1
    IDENTIFY = 2
    COLLISION = 3
    AT_SYSCALL = 4
    CROWDED = 5
    HAND_OVER = 6
    NEW_CALLER = 7
    WIDEN = 8
    SPILL = 9
    FINISH = 10
    AUDIT = 11


class Table(enum.IntEnum):
    """The parts of a region of which the target has only the start mapped."""

    THREADS = 0
    CALLS = 1
    GROUPS = 2
    GOROUTINES = 3
    SITES = 4
    LINES = 5


def home_of(key: int) -> int:
    """Where the search for a key begins, in an index of any size."""
    return (key * THREAD_POINTER_MIX & (1 << 64) - 1) >> 40


class Source(Structure):
    _fields_ = fields((c_uint32, "constant from_register"))


class Stub(Structure):
    _fields_ = fields(
        (c_uint64, "agent"),
        (c_int64, "distance"),
        (c_uint8, "has_site method length"),
        (c_int8, "island"),
        (c_uint32, "flags before_distance after_distance"),
        (Source, "number first third"),
        (c_uint32, "checksum padding"),
    )


class IndexEntry(Structure):
    _fields_ = fields((c_uint64, "key number"))


class Area(Structure):
    _fields_ = fields((c_uint64, "start size"))


class Directory(Structure):
    _fields_ = fields((c_uint64, "workspaces_end is_patched version area_count"), (Area * MOST_AREAS, "areas"))


class KnownThread(Structure):
    _fields_ = fields((c_uint64, "is_busy stripe is_audited"), (c_uint64 * 5, "padding"), (core.Thread, "thread"))


class KnownGoroutine(Structure):
    _fields_ = fields((c_uint64, "is_taken"), (core.Stack, "stack"))


class KnownSite(Structure):
    _fields_ = fields((c_uint64, "address next"), (core.Site, "site"))


class LineSlot(Structure):
    _fields_ = fields((c_uint64, "is_ready"), (core.Line, "line"))


class Sums(Structure):
    _fields_ = fields(
        (c_uint64, "group_count"),
        (c_uint32 * GROUP_INDEX, "used_groups group_ranks"),
        (c_uint32 * core.LATENCY_INDEX, "used_latencies"),
        (c_uint64 * GROUP_INDEX, "group_keys"),
        (c_uint64 * core.LATENCY_INDEX, "latency_keys"),
        (core.Latency * core.LATENCY_INDEX, "latencies"),
    )


_head = fields(
    (c_uint32, "tracer may_call"),
    (c_uint64, "identifies_all bindings_version go_offset has_counter audits clock clock_offset"),
    (c_uint64 * len(Table), "sizes"),
    (c_uint64, "most_groups watches_code is_go listed_count"),
    (IndexEntry * TRUSTED_CALLERS, "trusted_callers"),
    (c_uint64, "line_head next_goroutine"),
    (c_uint64 * 4, "more_padding"),
    (c_uint64, "line_tail"),
    (c_uint64 * 7, "last_padding"),
    (c_uint64 * (8 * STRIPES), "stripes"),
    (core.Shared, "core"),
    (c_uint32 * MOST_LISTED, "listed"),
    (c_uint32 * SITE_CHAINS, "site_chains"),
    (c_uint8 * 2048, "is_listed"),
    (core.Recipe * MOST_RECIPES, "recipes"),
    (IndexEntry * THREAD_INDEX, "bindings"),
    (IndexEntry * MOST_GOROUTINES, "goroutine_index"),
    (Sums * 2, "sums"),
)


class Region(Structure):
    _fields_ = _head + fields(
        (c_uint8 * (-sum(sizeof(kind) for _, kind in _head) % TABLE_ALIGNMENT), "_alignment"),
        (KnownThread * MOST_THREADS, "threads"),
        (core.Call * core.POOL_SIZE, "pool"),
        (core.Call * (2 * GROUP_INDEX), "groups"),
        (KnownGoroutine * MOST_GOROUTINES, "goroutines"),
        (KnownSite * MOST_SITES, "sites"),
        (LineSlot * MOST_LINES, "lines"),
    )


class Control(Structure):
    _fields_ = fields((c_uint64, "tracer region"))


class Workspace(Structure):
    _fields_ = fields(
        (c_uint64, "owner thread_pointer"),
        (c_uint32, "hold reason"),
        (c_uint64, "key answer mask held_mask signal"),
        (c_uint64 * cpu.probe_register_count, "registers"),
        (core.Upcall, "upcall"),
        (c_uint64 * 5, "anchor"),
        (c_uint64 * 3, "last"),
        (c_uint64, "stopped"),
        (c_uint32 * 32, "held_details"),
    )
