"""The names that a JIT writes to /tmp/perf-PID.map. The process, or anyone, may have put anything there."""

import os
import re
import stat
import time
from bisect import bisect_left, bisect_right
from contextlib import suppress
from typing import BinaryIO

from c2sys.base.text import decode
from c2sys.linux import procfs

_LINE = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) +(?:0x)?([0-9a-fA-F]{1,16}) +(\S.{0,299}).*\n", re.MULTILINE)
# V8 marks each name with the compiler that made the code, which would make several functions of one.
_TIER = re.compile(r"^(JS|LazyCompile|Function|Script|Eval|InterpretedFunction):[~^+*]'?")
_MOST_FUNCTIONS = 500_000
_LARGEST_READ = 64 << 20
_TAIL = 256
# A file's times come from a coarser clock than a process's.
_SLACK_SECONDS = 1


class PerfMap:
    """Reads one process's map, in its own /tmp and under its pid. It grows while the JIT works, and later lines win."""

    def __init__(self, pid: int) -> None:
        status = procfs.status(pid)
        inner = status.get("NSpid", str(pid)).split()[-1]
        self.path_in_process = f"/tmp/perf-{inner}.map"
        self._root = f"/proc/{pid}/root"
        # A sample may be named after its process has gone, and its view of the files with it.
        self._shares_our_files = inner == str(pid) and _has_our_tmp(self._root)
        self._owners = {0, *map(int, status.get("Uid", str(os.geteuid())).split())}
        self._born = _birth(pid) or _birth(os.getpid())
        self._version: tuple[int, ...] = ()
        self._consumed, self._tail = 0, b""
        self._starts: list[int] = []
        self._functions: list[tuple[int, str]] = []

    @property
    def has_names(self) -> bool:
        return bool(self._starts)

    def lookup(self, address: int) -> str | None:
        index = bisect_right(self._starts, address) - 1
        return self._functions[index][1] if index >= 0 and address < self._functions[index][0] else None

    def refresh(self) -> None:
        """Take in what has been written since the last time."""
        path = self.path_in_process if self._shares_our_files else self._root + self.path_in_process
        with suppress(OSError):
            details = os.lstat(path)
            version = (details.st_ino, details.st_size, details.st_mtime_ns)
            if version != self._version and self._is_its_own(details):
                with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    if os.path.samestat(details, os.fstat(file.fileno())):
                        self._read(file)
                        self._version = version

    def _is_its_own(self, details: os.stat_result) -> bool:
        """An earlier process with this pid may have left its map behind."""
        is_recent = details.st_mtime >= self._born - _SLACK_SECONDS
        return stat.S_ISREG(details.st_mode) and details.st_uid in self._owners and is_recent

    def _read(self, file: BinaryIO) -> None:
        file.seek(self._consumed - len(self._tail))
        if file.read(len(self._tail)) != self._tail:  # Java writes its map anew each time.
            self._consumed, self._tail = 0, b""
            self._starts, self._functions = [], []
            file.seek(0)
        text = file.read(_LARGEST_READ)
        text = text[: text.rfind(b"\n") + 1]
        self._consumed, self._tail = self._consumed + len(text), (self._tail + text[-_TAIL:])[-_TAIL:]
        for line in _LINE.finditer(text):
            self._add(int(line[1], 16), int(line[2], 16), _TIER.sub(r"\1:", decode(line[3].rstrip())))

    def _add(self, start: int, size: int, name: str) -> None:
        """Code that lay anywhere in this range has been freed."""
        first, end = bisect_right(self._starts, start), bisect_left(self._starts, start + size)
        if first and self._functions[first - 1][0] > start:
            first -= 1
        if size and (first < end or len(self._starts) < _MOST_FUNCTIONS):
            self._starts[first:end], self._functions[first:end] = [start], [(start + size, name)]


def _has_our_tmp(root: str) -> bool:
    try:
        return os.path.samefile(f"{root}/tmp", "/tmp")
    except OSError:
        return not os.path.exists(root)


def _birth(pid: int) -> float:
    """When a process began, by the wall clock; 0 if it has gone."""
    fields = procfs.statistics(pid)
    if not fields:
        return 0
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + int(fields[19]) / os.sysconf("SC_CLK_TCK")
