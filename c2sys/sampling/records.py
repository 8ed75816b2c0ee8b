"""The records in a perf ring buffer."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.text import decode
from c2sys.linux.procfs import Mapping

_LOST, _COMM, _EXIT, _FORK, _SAMPLE, _MMAP2, _LOST_SAMPLES = 2, 3, 4, 7, 9, 10, 13
_CONTEXT_KERNEL, _CONTEXT_USER, _FIRST_CONTEXT = 2**64 - 128, 2**64 - 512, 2**64 - 4095
_MODE_MASK = 7
_USER_MODE = 2
_BY_EXEC = 1 << 13
_REGISTERS_64 = 2
_REGISTER_COUNT = cpu.perf_register_mask.bit_count()


class Sample(NamedTuple):
    """Where one thread was when the timer fired."""

    time: int
    pid: int
    tid: int
    address: int
    in_kernel: bool
    # Both innermost first. The user part follows frame pointers, so it is only a fallback.
    kernel_chain: list[int]
    user_chain: list[int]
    registers: tuple[int, ...]
    stack: bytes


class Mapped(NamedTuple):
    """A process has mapped code."""

    time: int
    pid: int
    mapping: Mapping


class Named(NamedTuple):
    """A thread has a new name, of its own choice or by an exec."""

    time: int
    pid: int
    tid: int
    name: str
    by_exec: bool


class Forked(NamedTuple):
    """A thread or a process has started."""

    time: int
    pid: int
    parent_pid: int
    tid: int
    parent_tid: int


class Exited(NamedTuple):
    """A thread has exited."""

    time: int
    pid: int
    tid: int


class Lost(NamedTuple):
    """The kernel found a ring full, and dropped records."""

    time: int
    samples: int


Record = Sample | Mapped | Named | Forked | Exited | Lost


def parse(data: bytes) -> Iterator[Record]:
    offset = 0
    while offset < len(data):
        kind, flags, size = struct.unpack_from("IHH", data, offset)
        body = data[offset + 8 : offset + size]
        offset += max(size, 8)
        if record := _sample(body, flags) if kind == _SAMPLE else _side_band(kind, body, flags):
            yield record


def _sample(body: bytes, flags: int) -> Sample:
    address, pid, tid, time, depth = struct.unpack_from("QIIQQ", body)
    *chain, abi = struct.unpack_from(f"{depth + 1}Q", body, 32)
    chains: dict[int, list[int]] = {}
    part: list[int] = []
    for entry in chain:
        if entry >= _FIRST_CONTEXT:
            part = chains[entry] = []
        else:
            part.append(entry)
    registers, stack = _user_state(body, 40 + 8 * depth) if abi == _REGISTERS_64 else ((), b"")
    in_kernel = flags & _MODE_MASK != _USER_MODE
    kernel, user = chains.get(_CONTEXT_KERNEL, []), chains.get(_CONTEXT_USER, [])
    return Sample(time, pid, tid, address, in_kernel, kernel, user, registers, stack)


def _user_state(body: bytes, offset: int) -> tuple[tuple[int, ...], bytes]:
    *registers, size = struct.unpack_from(f"{_REGISTER_COUNT + 1}Q", body, offset)
    start = offset + 8 * (_REGISTER_COUNT + 1)
    used = int.from_bytes(body[start + size : start + size + 8], "little") if size else 0
    return tuple(registers), body[start : start + used]


def _side_band(kind: int, body: bytes, flags: int) -> Record | None:
    time = int.from_bytes(body[-8:], "little")
    if kind == _MMAP2:
        pid, _, start, size, offset, major, minor, inode = struct.unpack_from("IIQQQIIQ", body)
        path = os.fsdecode(body[64:].partition(b"\0")[0])
        device = f"{major:02x}:{minor:02x}"
        return Mapped(time, pid, Mapping(start, start + size, True, False, offset, device, inode, path))
    if kind == _COMM:
        pid, tid = struct.unpack_from("II", body)
        return Named(time, pid, tid, decode(body[8:].partition(b"\0")[0]), bool(flags & _BY_EXEC))
    if kind in (_FORK, _EXIT):
        pid, parent_pid, tid, parent_tid = struct.unpack_from("IIII", body)
        return Forked(time, pid, parent_pid, tid, parent_tid) if kind == _FORK else Exited(time, pid, tid)
    if kind in (_LOST, _LOST_SAMPLES):
        return Lost(time, struct.unpack_from("Q", body, 8 if kind == _LOST else 0)[0])
    return None
