"""Syscalls on a test's surroundings, which depend on how pytest was run or on which test first used a C library."""

import os
import re
import stat
from contextlib import suppress

from c2sys.linux import ptrace
from c2sys.tracee.tasks import Thread

_LONGEST_PATH = 4096
# Whether a print makes any of these depends on how output is captured, and on whether there is a terminal.
_ON_STREAMS = frozenset({"write", "writev", "ioctl", "lseek", "fstat", "newfstatat"})
_ON_DESCRIPTORS = _ON_STREAMS | {"read", "pread64", "fcntl", "getdents64", "sendto", "recvmsg", "close"}
# The argument that holds each one's path.
_PATHS = {
    **dict.fromkeys(("open", "stat", "lstat", "access", "readlink"), 0),
    **dict.fromkeys(("openat", "newfstatat", "statx", "faccessat", "readlinkat"), 1),
}
_SOCKET_PATH_OFFSET = 2
# libcap asks this of prctl when it is loaded, as it is with systemd's name service.
_PR_CAPBSET_READ = 23
_NAME_SERVICE = re.compile(rb"/(var/)?run/(nscd|systemd/userdb)/")
_LIBRARY = re.compile(rb"/.*\.so(\.\d+)*")
_SURROUNDING = re.compile(
    rb"""
    /dev/u?random | /sys/devices/system/cpu.* | /proc/sys/vm/.*
    | /etc/(nsswitch\.conf | host\.conf | resolv\.conf | gai\.conf | ld\.so\.\w+ | localtime)
    | /usr/(lib|share)/(locale|zoneinfo)/.* | /.*/gconv/.* | /.*/openssl\.cnf
    | .*/popen-gw\d+  # Under xdist, tmp_path has this part more.
    """,
    re.VERBOSE,
)


class Surroundings:
    """Tells those syscalls of one thread, by their files."""

    def __init__(self, thread: Thread) -> None:
        self._thread = thread
        # The descriptors of such files.
        self._open: set[int] = set()
        # Whether the last path that was looked at is one of theirs.
        self._has_path = False
        self._last_path = b""

    def have(self, name: str, descriptor: int) -> bool:
        """Say whether the syscall that the thread is entering is one. `descriptor` is its first argument."""
        if name in _ON_DESCRIPTORS and descriptor in self._open:
            if name == "close":
                self._open.remove(descriptor)
            return True
        if name == "connect" and _NAME_SERVICE.match(self._text(1, _SOCKET_PATH_OFFSET)):
            self._open.add(descriptor)
            return True
        if name == "prctl":
            return descriptor == _PR_CAPBSET_READ
        if name in _ON_STREAMS and self._is_standard_stream(descriptor):
            return True
        self._has_path = name in _PATHS and self._is_their_path(self._text(_PATHS[name]))
        return self._has_path

    def _is_their_path(self, path: bytes) -> bool:
        """glibc looks at / after the name service's settings, and at a folder after a library that is not in it."""
        last, self._last_path = self._last_path, path
        if path == b"/":
            return last == b"/etc/nsswitch.conf"
        if path and _LIBRARY.fullmatch(last) and path.rstrip(b"/") == os.path.dirname(last):
            return True
        return bool(_SURROUNDING.fullmatch(path) or _LIBRARY.fullmatch(path))

    def on_result(self, name: str, result: int) -> None:
        if name in ("open", "openat") and result >= 0:
            (self._open.add if self._has_path else self._open.discard)(result)

    def is_peer(self, descriptor: int) -> bool:
        """Say whether a descriptor is a pipe or a socket."""
        file = self._file(descriptor)
        return file is not None and (stat.S_ISFIFO(file.st_mode) or stat.S_ISSOCK(file.st_mode))

    def _is_standard_stream(self, descriptor: int) -> bool:
        """pytest captures output in a file with no name, which sys.stdout has open under another number."""
        if descriptor <= 2:
            return descriptor >= 0
        file = self._file(descriptor)
        if file is None or file.st_nlink or not stat.S_ISREG(file.st_mode):
            return False
        return any(stream and os.path.samestat(file, stream) for stream in map(self._file, (1, 2)))

    def _file(self, descriptor: int) -> os.stat_result | None:
        with suppress(OSError):
            return os.stat(f"/proc/{self._thread.tid}/fd/{descriptor}")
        return None

    def _text(self, argument: int, offset: int = 0) -> bytes:
        address = ptrace.syscall_arguments(self._thread.tid)[argument]
        return self._thread.space.memory.string(address + offset, _LONGEST_PATH) or b""
