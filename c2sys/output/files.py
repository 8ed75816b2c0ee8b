"""Where output goes. A reader never sees half a file, and a failed write costs no earlier one."""

import errno
import os
import select
import signal
import stat
import sys
from contextlib import AbstractContextManager, suppress
from typing import TextIO

from c2sys.base.text import from_system
from c2sys.base.threads import signals_blocked
from c2sys.errors import ReportError

STANDARD_OUTPUT = "-"
_ADVICE = {
    errno.ENOSPC: "free some space",
    errno.EDQUOT: "free some space",
    errno.ENOENT: "create its folder",
    errno.EACCES: "check the permissions of the file and its folder",
    errno.EISDIR: "name a file in it",
}


def write_all(descriptor: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:  # The command may have made a shared terminal non-blocking.
            select.select([], [descriptor], [])


class Destination:
    """A file that is replaced whole, or a stream (`-`, a pipe, a device) that is written once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.is_standard_output = self.name in (STANDARD_OUTPUT, "/dev/stdout")
        self.path = os.path.realpath(self.name)
        self.is_stream = (
            self.is_standard_output
            or self.name.startswith(("/dev/fd/", "/dev/std", "/proc/"))
            or (os.path.exists(self.path) and not os.path.isfile(self.path))
        )
        self._descriptor: int | None = None
        self._temporary: str | None = None

    def check(self) -> None:
        """Find out now, rather than after an hour of tracing."""
        if os.path.isdir(self.path) or self.name.endswith("/"):
            raise self.error(OSError(errno.EISDIR, os.strerror(errno.EISDIR)))
        if not self.is_standard_output and os.path.exists(self.name) and not os.access(self.name, os.W_OK):
            raise self.error(OSError(errno.EACCES, os.strerror(errno.EACCES)))
        if not self.is_stream or not (self.is_standard_output or os.path.exists(self.name)):
            with self._uninterrupted():
                self.write("")
                self.discard()

    def replace(self, text: str) -> None:
        with self._uninterrupted():
            self.write(text)
            self.commit()

    def _uninterrupted(self) -> AbstractContextManager[object]:
        """Ctrl-C would leave the temporary file behind. A stream has none, and may block for ever."""
        return signals_blocked([] if self.is_stream else [signal.SIGINT])

    def write(self, text: str) -> None:
        try:
            if self._descriptor is None:
                self._descriptor = self._open()
            write_all(self._descriptor, text.encode("utf-8", "backslashreplace"))
        except OSError as error:
            self.discard()
            raise self.error(error) from None

    def commit(self) -> None:
        try:
            if self._temporary and self._descriptor is not None:
                os.fsync(self._descriptor)
                os.replace(self._temporary, self.path)
                self._temporary = None
        except OSError as error:
            raise self.error(error) from None
        finally:
            self.discard()

    def discard(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        if self._temporary:
            with suppress(OSError):
                os.unlink(self._temporary)
        self._descriptor = self._temporary = None

    def error(self, cause: OSError) -> ReportError:
        advice = _ADVICE.get(cause.errno or 0)
        return ReportError(
            f"cannot write {from_system(self.name)}: {cause.strerror}; "
            f"{advice + ', or ' if advice else ''}choose another path"
        )

    def _open(self) -> int:
        if self.is_standard_output:
            if sys.stdout:
                sys.stdout.flush()
            return os.dup(1)
        if self.is_stream:
            return os.open(self.name, os.O_WRONLY | os.O_APPEND)
        temporary = os.path.join(os.path.dirname(self.path), f".c2sys-{os.urandom(6).hex()}.tmp")
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        self._temporary = temporary
        with suppress(OSError):
            os.fchmod(descriptor, stat.S_IMODE(os.stat(self.path).st_mode))
        return descriptor


class TextSink:
    """Text for people, written as it comes. It goes quiet when its reader has gone."""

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
            mode = os.O_APPEND if target.is_stream else os.O_CREAT | os.O_TRUNC
            self._opened = os.dup(1) if target.is_standard_output else os.open(target.name, os.O_WRONLY | mode, 0o666)
        return self._opened

    def close(self) -> None:
        """A reader that left is its own business, but text lost to a full disk is a failure."""
        if self._opened is not None:
            os.close(self._opened)
            self._opened = None
        if self.failure and self.failure.errno not in (errno.EPIPE, errno.EIO, errno.EBADF):
            target = self._target if isinstance(self._target, Destination) else Destination("the text")
            raise target.error(self.failure)
