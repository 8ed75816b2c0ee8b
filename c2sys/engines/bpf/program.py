"""Loading the compiled program through the system's libbpf, and reaching its maps."""

import ctypes
import errno
import mmap
import os
import struct
import threading
from collections.abc import Callable, Iterator
from ctypes import Structure, addressof, c_char_p, c_int, c_void_p
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from c2sys.arch import cpu
from c2sys.errors import Error
from c2sys.linux import libc, procfs
from c2sys.linux.memory import PAGE_SIZE

_LOOKUP, _UPDATE, _DELETE, _NEXT_KEY, _LINK_CREATE = 1, 2, 3, 4, 28
_UPROBE_MULTI = 48
_CAP_SYS_ADMIN, _CAP_PERFMON, _CAP_BPF = 21, 38, 39
_UPROBE_SOURCE = "/sys/bus/event_source/devices/uprobe/type"
_TRACEPOINTS = (b"on_syscall_entry", b"on_syscall_exit", b"on_signal", b"on_new_task")
_BUSY, _DISCARDED = 1 << 31, 1 << 30

Value = TypeVar("Value", bound=Structure)
Key = Structure | ctypes.c_uint32


def bpf(command: int, attributes: bytes) -> int:
    return libc.syscall("bpf", command, attributes, len(attributes))


def link_many(program: int, path: str, offsets: list[int], pid: int) -> int:
    """Make one link for many uprobes in a file, from Linux 6.6 on. With pid 0 it would reach every process."""
    name = ctypes.create_string_buffer(os.fsencode(path))
    places = (ctypes.c_uint64 * len(offsets))(*offsets)
    details = (program, _UPROBE_MULTI, addressof(name), addressof(places), len(offsets), pid)
    return bpf(_LINK_CREATE, struct.pack("I4xI4xQQ16xI4xI4x", *details))


@dataclass
class Map:
    """Reads and writes a BPF map, with ctypes structures for its keys and values."""

    descriptor: int

    def _call(self, command: int, key: Key | None, value: Key | None = None) -> bool:
        addresses = (0 if each is None else addressof(each) for each in (key, value))
        try:
            bpf(command, struct.pack("I4xQQQ", self.descriptor, *addresses, 0))
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.E2BIG, errno.ENOMEM):
                raise
            return False
        return True

    def get(self, key: Key, kind: type[Value]) -> Value | None:
        value = kind()
        return value if self._call(_LOOKUP, key, value) else None

    def put(self, key: Key, value: Key) -> bool:
        return self._call(_UPDATE, key, value)

    def delete(self, key: Key) -> None:
        self._call(_DELETE, key)

    def keys(self, kind: type[Value]) -> Iterator[Value]:
        last = None
        while self._call(_NEXT_KEY, last, key := kind()):
            yield (last := key)

    def view(self, size: int, offset: int = 0, is_writable: bool = True) -> mmap.mmap:
        access = mmap.PROT_READ | (mmap.PROT_WRITE if is_writable else 0)
        return mmap.mmap(self.descriptor, size + -size % PAGE_SIZE, prot=access, offset=offset)


class RingBuffer:
    """Reads a BPF ring buffer. libbpf's own reader does not return while the writer keeps up with it."""

    def __init__(self, ring: Map, size: int) -> None:
        self._size = size
        self._consumer = memoryview(ring.view(8)).cast("Q")
        self._data = ring.view(PAGE_SIZE + 2 * size, PAGE_SIZE, is_writable=False)

    def take(self, kind: type[Value]) -> Iterator[Value]:
        position, (end,) = self._consumer[0], struct.unpack_from("Q", self._data)
        while position < end:
            offset = PAGE_SIZE + position % self._size
            (header,) = struct.unpack_from("I", self._data, offset)
            if header & _BUSY:
                break
            if not header & _DISCARDED:
                yield kind.from_buffer_copy(self._data, offset + 8)
            position += 8 + (header & ~_DISCARDED) + -header % 8
        self._consumer[0] = position


class Program:
    """Loads the program and its maps. Nothing is pinned, so all leaves the kernel however this process ends."""

    def __init__(self) -> None:
        if not (procfs.has_capability(_CAP_SYS_ADMIN) or all(map(procfs.has_capability, (_CAP_BPF, _CAP_PERFMON)))):
            raise _refusal("it needs CAP_BPF and CAP_PERFMON; run c2sys as root")
        try:
            self._libbpf = ctypes.CDLL("libbpf.so.1", use_errno=True)
        except OSError:
            raise _refusal("libbpf.so.1 is missing; install libbpf1 (Debian, Ubuntu) or libbpf") from None
        self.uprobe_source = int(procfs.read(_UPROBE_SOURCE) or 0)
        for feature, is_there in (
            ("uprobes (CONFIG_UPROBE_EVENTS)", self.uprobe_source),
            ("BTF (CONFIG_DEBUG_INFO_BTF)", os.path.exists("/sys/kernel/btf/vmlinux")),
        ):
            if not is_there:
                raise _refusal(f"this kernel has no {feature}; boot one that has")
        self.has_multi_links = not os.environ.get("C2SYS_PERF_UPROBES")
        self._object = self._load_all()
        if self.has_multi_links and not self._links_work():
            self._libbpf.bpf_object__close(c_void_p(self._object))
            self.has_multi_links = False
            self._object = self._load_all()
        for name in _TRACEPOINTS:
            if not self._pointer("bpf_program__attach", self._program(self._object, name)):
                raise _rejection(ctypes.get_errno())

    def _pointer(self, function: str, owner: int | bytes, *arguments: object) -> int:
        call = self._libbpf[function]
        call.restype = c_void_p
        return int(call(c_void_p(owner) if isinstance(owner, int) else c_char_p(owner), *arguments) or 0)

    def _number(self, function: str, owner: int, *arguments: object) -> int:
        return int(self._libbpf[function](c_void_p(owner), *arguments))

    def _program(self, owner: int, name: bytes) -> int:
        return self._pointer("bpf_object__find_program_by_name", owner, name)

    def _open(self) -> int:
        path = Path(__file__).with_name(f"engine.{cpu.name}.o")
        opened = self._pointer("bpf_object__open_file", os.fsencode(path), None)
        if not opened:
            raise Error(f"cannot use --engine bpf: libbpf cannot open {path}; reinstall c2sys")
        return opened

    def _load(self, opened: int) -> int:
        if failure := self._number("bpf_object__load", opened):
            raise _rejection(-failure)
        return opened

    def _load_all(self) -> int:
        opened = self._open()
        if self.has_multi_links:
            probe = self._program(opened, b"on_probe")
            self._number("bpf_program__set_expected_attach_type", probe, c_int(_UPROBE_MULTI))
        return self._load(opened)

    @cached_property
    def perf_probe(self) -> int:
        """Return a probe program for perf events. One loaded for links will not do, so a second shares its maps."""
        if not self.has_multi_links:
            return self.probe
        opened = self._open()
        each = 0
        while each := self._pointer("bpf_object__next_map", opened, c_void_p(each)):
            map_name = c_void_p(self._pointer("bpf_map__name", each))
            twin = self._pointer("bpf_object__find_map_by_name", self._object, map_name)
            self._number("bpf_map__reuse_fd", each, c_int(self._number("bpf_map__fd", twin)))
        for name in _TRACEPOINTS:
            self._number("bpf_program__set_autoload", self._program(opened, name), c_int(0))
        return self._number("bpf_program__fd", self._program(self._load(opened), b"on_probe"))

    def _links_work(self) -> bool:
        """Say whether the kernel has links of many uprobes, and filters them by process. If so, it refuses pid -1."""
        failures = []
        for pid in (os.getpid(), 2**32 - 1):
            try:
                os.close(link_many(self.probe, "/", [0], pid))
            except OSError as error:
                failures.append(error.errno)
        return failures == [errno.EBADF, errno.EINVAL]

    @property
    def probe(self) -> int:
        return self._number("bpf_program__fd", self._program(self._object, b"on_probe"))

    def map(self, name: str) -> Map:
        return Map(self._number("bpf_map__fd", self._find_map(name)))

    def ring(self, name: str) -> RingBuffer:
        return RingBuffer(self.map(name), self._number("bpf_map__max_entries", self._find_map(name)))

    def _find_map(self, name: str) -> int:
        return self._pointer("bpf_object__find_map_by_name", self._object, name.encode())


@cache
def start_loading() -> Callable[[], Program]:
    """Have the kernel verify the program while Python goes on importing. Call the result to wait for it."""
    outcome: list[Program | Exception] = []

    def load() -> None:
        try:
            outcome.append(Program())
        except Exception as error:
            outcome.append(error)

    def result() -> Program:
        loader.join()
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    loader = threading.Thread(target=load)
    loader.start()
    return result


def _refusal(cause: str) -> Error:
    return Error(f"cannot use --engine bpf: {cause}, or use the ptrace engine")


def _rejection(number: int) -> Error:
    if number == errno.EPERM:
        return _refusal("a user namespace, lockdown or a security policy forbids BPF; run c2sys as root on the host")
    needs = "it needs sleepable uprobes, task storage and syscall tracepoints, so try Linux 6.1 or later"
    return _refusal(f"the kernel refused the program ({os.strerror(number)}); {needs}")
