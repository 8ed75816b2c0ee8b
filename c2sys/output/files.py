"""Where output goes: to a file, whose old contents a failed write does not cost, or to a stream."""

import errno
import fcntl
import mmap
import os
import posix
import re
import select
import signal
import stat
import sys
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from c2sys.base.text import from_system
from c2sys.base.threads import signals_blocked
from c2sys.errors import ReportError
from c2sys.linux import libc
from c2sys.output import replacing

STANDARD_OUTPUT = "-"
_MOST_LINKS = 40
# Each would leave a temporary file behind, or a file half overwritten.
_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_ADVICE = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
    errno.ENOENT: "create its folder",
    errno.EACCES: "check the permissions and owners of the file, its folder and any link to it",
    errno.EISDIR: "name a file in it",
    errno.ELOOP: "the kernel will not follow a link in it, so name the file itself",
}


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[posix.write(descriptor, view) :]
        except BlockingIOError:  # The command may have made a shared terminal non-blocking.
            select.select([], [descriptor], [])


def identity(path: str | os.PathLike[str]) -> Hashable:
    """Return what all the names of one file have in common, hard links and bind mounts included."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


class Destination:
    """Writes an export: to a file, which is replaced whole, or once to a stream (`-`, a pipe, a device)."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self._path = _anchored(self.name)
        link = f"/proc/{os.getpid()}/fd/1" if self.name == STANDARD_OUTPUT else _descriptor_link(self._path)
        # Opening one of these anew would give it an offset of its own, and fails if it is a socket.
        self._standard = {f"/proc/{os.getpid()}/fd/{number}": number for number in (1, 2)}.get(link or "")
        self.is_standard_output = self._standard == 1
        self.is_stream = link is not None or (os.path.exists(self._path) and not os.path.isfile(self._path))
        # The stream, or else a nameless file with what has been written so far.
        self._descriptor: int | None = None

    @property
    def identity(self) -> Hashable:
        return STANDARD_OUTPUT if self.is_standard_output else identity(self._path)

    def check(self) -> None:
        """Find out now, rather than after an hour of tracing."""
        with self._explaining():
            if self.name.endswith("/"):
                raise _failure(errno.EISDIR)
            if self.is_stream:
                self._check_stream()
            else:
                with signals_blocked(_ENDING_SIGNALS):
                    replacing.check_writable(self._path)

    def _check_stream(self) -> None:
        if self._standard:
            if fcntl.fcntl(self._standard, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                raise _failure(errno.EBADF)
        elif not stat.S_ISFIFO(os.stat(self._path).st_mode):
            posix.close(os.open(self._path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY))
        elif not os.access(self._path, os.W_OK):  # Its reader would take a trial for the end of the data.
            raise _failure(errno.EACCES)

    def replace(self, text: str) -> None:
        """Make this text all that the file holds, or send it to the stream."""
        if self.is_stream:
            self.write(text)
            self.commit()
        else:
            self._replace_file(_encoded(text))

    def write(self, text: str) -> None:
        """Add a piece. A stream gets it now, and a file at `commit`."""
        with self._explaining():
            if self._descriptor is None:
                self._descriptor = self.open() if self.is_stream else _nameless_file(os.path.dirname(self._path))
            write_all(self._descriptor, _encoded(text))

    def commit(self) -> None:
        if self._descriptor is not None and not self.is_stream:
            with self._explaining():
                self._replace_file(mmap.mmap(self._descriptor, 0, prot=mmap.PROT_READ))
        self.discard()

    def discard(self) -> None:
        if self._descriptor is not None:
            posix.close(self._descriptor)
        self._descriptor = None

    def open(self) -> int:
        """Return a new descriptor that writes straight to it. A file is emptied, as by a shell's `>`."""
        if self.is_standard_output and sys.stdout:
            sys.stdout.flush()
        if self._standard:
            return os.dup(self._standard)
        position = os.O_APPEND if self.is_stream else os.O_TRUNC
        return os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_NOCTTY | position, 0o666)

    def _replace_file(self, contents: bytes | mmap.mmap) -> None:
        with self._explaining(), signals_blocked(_ENDING_SIGNALS):
            replacing.replace(self._path, memoryview(contents))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.discard()
            raise _explained(self.name, error) from None


def _anchored(name: str) -> str:
    """A caller of the API may change its folder meanwhile. After sudo -u, the folder's own path may be barred."""
    with suppress(OSError):
        if os.access(folder := os.getcwd(), os.X_OK):
            return os.path.join(folder, name)
    return name


def _descriptor_link(path: str) -> str | None:
    """Return the entry of /proc/PID/fd to which the path leads, as /dev/stdout and a link to that do."""
    if not os.path.exists(path):  # Also if the kernel will not follow one of its links.
        return None
    with suppress(OSError):  # From readlink, at the first name that is no link.
        for _ in range(_MOST_LINKS):
            folder, name = os.path.split(path)
            path = os.path.join(folder, os.readlink(path))
            if process := re.fullmatch(r"(/proc/\d+)(/task/\d+)?/fd", os.path.realpath(folder)):
                return f"{process[1]}/fd/{name}"
    return None


def _nameless_file(near: str) -> int:
    """Open a file that nothing can remove or leave behind, on a disk if one will have it."""
    for folder in (near or ".", os.environ.get("TMPDIR", "/var/tmp")):
        with suppress(OSError):
            return os.open(folder, os.O_RDWR | os.O_TMPFILE, 0o600)
    return libc.memfd_create("c2sys-export")


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def _failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def _explained(name: str, cause: OSError) -> ReportError:
    advice = _ADVICE.get(cause.errno or 0)
    return ReportError(
        f"cannot write {from_system(name)}: {cause.strerror}; {advice + ', or ' if advice else ''}choose another path"
    )


class TextSink:
    """Writes text for people as it comes. It goes quiet when its reader has gone."""

    def __init__(self, target: "int | TextIO | Destination") -> None:
        self._target = target
        self._opened: int | None = None
        self.failure: OSError | None = None

    def write(self, text: str) -> None:
        if self.failure:
            return
        try:
            if isinstance(self._target, int | Destination):
                write_all(self._descriptor(self._target), text.encode(sys.getfilesystemencoding(), "backslashreplace"))
            else:
                self._target.write(text)
                self._target.flush()
        except OSError as error:
            self.failure = error

    def _descriptor(self, target: "int | Destination") -> int:
        if isinstance(target, int):
            return target
        if self._opened is None:
            self._opened = target.open()
        return self._opened

    def close(self) -> None:
        """A reader that left is its own business, but text lost to a full disk is a failure."""
        if self._opened is not None:
            posix.close(self._opened)
            self._opened = None
        if self.failure and self.failure.errno not in (errno.EPIPE, errno.EIO, errno.EBADF):
            raise _explained(self._target.name if isinstance(self._target, Destination) else "the text", self.failure)
