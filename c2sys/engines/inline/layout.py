"""The structures of agent.h. A test holds each field and each constant to the C."""

import enum
from ctypes import Structure, c_uint8, c_uint32, c_uint64

from c2sys.arch import cpu
from c2sys.engines.core import layout as core
from c2sys.engines.core.layout import fields

MOST_SITES, SITE_INDEX, MOST_AREAS, MOST_RECIPES, MOST_LISTED = 1 << 15, 1 << 16, 4096, 1024, 64
MOST_THREADS, THREAD_INDEX, MOST_GOROUTINES, GROUP_INDEX = 8192, 1 << 15, 8192, 4096
SERIES_SHIFT, MOST_LINES, SEARCHED, STUB_SIZE, LANES = 19, 8192, 32, 128, 256
UNBOUND, NOBODY, AMBIGUOUS = 0, MOST_THREADS, MOST_THREADS + 1
BEFORE_SYSCALL, AFTER_SYSCALL, HAS_OTHER_WAY_IN, IS_32_BIT, UNMAPS_STACK = 1, 2, 4, 8, 16
ENDS_IN_CALLER, RETURN_OFFSET_SHIFT = 32, 16
IS_CONSTANT, IS_UNKNOWN = 254, 255
CONTEXTS, CONTEXT_BITS, THREAD_POINTER_MIX = 2048, 12, 0x9E3779B97F4A7C15

Reason = enum.IntEnum(
    "Reason",
    ["NO_REASON", "AT_SITE", "IDENTIFY", "COLLISION", "AT_SYSCALL", "CROWDED", "HAND_OVER", "NEW_CALLER"],
    start=0,
)


def home_of(key: int) -> int:
    """Where the search for a key begins, in an index of any size."""
    return (key * THREAD_POINTER_MIX & (1 << 64) - 1) >> 40


class Source(Structure):
    _fields_ = fields((c_uint32, "constant from_register"))


class Stub(Structure):
    _fields_ = fields(
        (c_uint64, "agent address"),
        (c_uint32, "site flags before_distance after_distance"),
        (Source, "number first third"),
        (c_uint8, "length"),
        (c_uint8 * 7, "original"),
    )


class IndexEntry(Structure):
    _fields_ = fields((c_uint64, "key number"))


class Area(Structure):
    _fields_ = fields((c_uint64, "start size"))


class Tables(Structure):
    _fields_ = fields(
        (c_uint64, "area_count listed_count"),
        (Area * MOST_AREAS, "areas"),
        (c_uint32 * MOST_LISTED, "listed"),
        (c_uint8 * 2048, "is_listed"),
        (core.Recipe * MOST_RECIPES, "recipes"),
        (IndexEntry * SITE_INDEX, "site_index"),
        (core.Site * MOST_SITES, "sites"),
    )


class KnownThread(Structure):
    _fields_ = fields((c_uint64, "is_busy lane"), (c_uint64 * 6, "padding"), (core.Thread, "thread"))


class LineSlot(Structure):
    _fields_ = fields((c_uint64, "is_ready"), (core.Line, "line"))


class Sums(Structure):
    _fields_ = fields(
        (c_uint64, "group_count"),
        (c_uint32 * GROUP_INDEX, "used_groups"),
        (c_uint32 * core.LATENCY_INDEX, "used_latencies"),
        (c_uint64 * GROUP_INDEX, "group_keys"),
        (c_uint64 * core.LATENCY_INDEX, "latency_keys"),
        (core.Latency * core.LATENCY_INDEX, "latencies"),
        (core.Call * GROUP_INDEX, "groups"),
    )


class Region(Structure):
    _fields_ = fields(
        (c_uint32, "tracer may_call"),
        (c_uint64, "identifies_all bindings_version go_offset has_counter audits clock clock_offset"),
        (c_uint64, "watches_code line_head"),
        (c_uint64 * 6, "more_padding"),
        (c_uint64, "line_tail"),
        (c_uint64 * 7, "last_padding"),
        (c_uint64 * (8 * LANES), "lanes"),
        (core.Shared, "core"),
        (IndexEntry * THREAD_INDEX, "bindings"),
        (c_uint64 * MOST_GOROUTINES, "goroutine_keys"),
        (LineSlot * MOST_LINES, "lines"),
        (KnownThread * MOST_THREADS, "threads"),
        (core.Stack * MOST_GOROUTINES, "goroutines"),
        (core.Call * core.POOL_SIZE, "pool"),
        (Sums * 2, "sums"),
    )


class Control(Structure):
    _fields_ = fields((c_uint64, "tracer region"))


class Context(Structure):
    _fields_ = fields(
        (c_uint64, "owner thread_pointer"),
        (c_uint32, "hold reason"),
        (c_uint64, "key answer mask held_mask padding"),
        (c_uint64 * cpu.probe_register_count, "registers"),
        (core.Summons, "summons"),
        (c_uint64 * 5, "anchor"),
        (c_uint64 * 3, "last"),
    )
