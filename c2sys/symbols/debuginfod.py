"""--debuginfod: having elfutils' client download debug files into its cache, where debug_files.py looks."""

import ctypes
import errno
import os
import time
from collections.abc import Callable
from functools import cache, partial

from c2sys.base.debug import log
from c2sys.base.text import from_system
from c2sys.base.threads import Thread
from c2sys.errors import Error, UsageError
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import Library

_POLL_SECONDS = 0.05
# How long a download may hold a stopped thread: one of a command that c2sys started, and one of a live process.
_COMMAND_PATIENCE, _LIVE_PATIENCE = 5.0, 0.2


class Fetcher:
    """Downloads one file at a time, in a thread, so that whoever asks can give up waiting while that goes on."""

    def __init__(self) -> None:
        if not os.environ.get("DEBUGINFOD_URLS", "").strip():
            raise UsageError("--debuginfod has no server to ask; set DEBUGINFOD_URLS to your distribution's debuginfod")
        self._client = _client()
        self._asked: set[str] = set()
        self._download: Thread | None = None
        # Why the servers are of no use, once that is known. They are then asked no more.
        self.failure: str | None = None

    @property
    def is_busy(self) -> bool:
        return self._download is not None and self._download.is_alive

    def complete(self, binary: Binary, keep_waiting: Callable[[], bool]) -> Binary:
        """Return the binary with as much of its debugging information as could be had in time."""
        # The debug file may name a supplement, which takes a second round.
        while (wanted := binary.missing_build_id) and not (wanted in self._asked or self.failure or self.is_busy):
            self._asked.add(wanted)
            self._download = Thread(partial(self._fetch, wanted))
            while self.is_busy and keep_waiting():
                self._download.join(_POLL_SECONDS)
            if not self.is_busy:
                binary = binary.reread()
        return binary

    def _fetch(self, build_id: str) -> None:
        session = ctypes.c_void_p(self._client.debuginfod_begin())
        if not session:
            self.failure = "the client cannot start"
            return
        # A length of 0 says that the id is in hexadecimal.
        result = self._client.debuginfod_find_debuginfo(session, build_id.encode(), 0, None)
        self._client.debuginfod_end(session)
        log("debuginfod, for %s: %s", build_id, os.strerror(max(-result, 0)))
        if result >= 0:
            os.close(result)
        elif result != -errno.ENOENT:
            self.failure = os.strerror(-result)


def fetching_library(is_command: bool, warn: Callable[[str], None] = lambda message: None) -> Library:
    """Make a library that fetches for modules that turn up in a run. The target may be waiting, so it waits little."""
    fetcher = Fetcher()

    def complete(binary: Binary) -> Binary:
        deadline = time.monotonic() + (_COMMAND_PATIENCE if is_command else _LIVE_PATIENCE)
        binary = fetcher.complete(binary, lambda: time.monotonic() < deadline)
        if fetcher.is_busy and binary.missing_build_id:
            path = from_system(binary.path)
            warn(f"debuginfod was too slow with {path}; to wait for its symbols, run debuginfod-find debuginfo {path}")
        return binary

    return Library(complete)


@cache
def _client() -> ctypes.CDLL:
    try:
        client = ctypes.CDLL("libdebuginfod.so.1")
    except OSError:
        advice = "install libdebuginfod1 (Debian, Ubuntu) or elfutils-debuginfod-client"
        raise Error(f"cannot use --debuginfod: libdebuginfod.so.1 is missing; {advice}") from None
    client.debuginfod_begin.restype = ctypes.c_void_p
    return client
