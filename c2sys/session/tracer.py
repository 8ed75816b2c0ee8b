"""The tracer process, as the front process sees it."""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

from c2sys.errors import Error
from c2sys.protocol import journal
from c2sys.protocol.channel import Channel

# The tracer imports from the same places as this process, without the time that site takes.
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[4:]; import c2sys.tracer.__main__"
_EXIT_PATIENCE_SECONDS = 10


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """With every signal blocked, so that signals still wake the threads of the caller."""
    thread = threading.Thread(target=work, name="c2sys", daemon=True)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


class Tracer:
    def __init__(self, engine: str) -> None:
        """`engine` is only what to prepare for; the request decides."""
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        descriptors = (theirs.fileno(), journal.create())
        paths = [*(path for path in sys.path if path and isinstance(path, str)), str(Path(__file__).parents[2])]
        with theirs, open(descriptors[1], "rb"):
            self._journal = journal.Journal(descriptors[1])
            # In a session of its own, nothing that is typed at the terminal or sent to the job reaches it.
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-c", _BOOTSTRAP, *map(str, descriptors), engine, *paths],
                pass_fds=descriptors,
                start_new_session=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            )
        self.pid = self._process.pid
        self._last_words = b""
        self._watchdog = start_thread(self._watch)

    def _watch(self) -> None:
        """A thread, because the main one may be stuck on a pipe when the tracer is killed."""
        assert self._process.stderr is not None
        with self._process.stderr:
            while text := os.read(self._process.stderr.fileno(), 4096):
                self._last_words = (self._last_words + text)[-4096:]
        if self._process.wait():
            self._journal.undo()

    def failure(self) -> Error:
        """Once the channel has closed without a result."""
        self._watchdog.join()
        status = self._process.returncode
        if status < 0:
            return Error(
                f"the tracer process was killed ({signal.strsignal(-status)}), so there is no report; its "
                "breakpoints were removed, but check that the target still runs"
            )
        cause = self._last_words.decode(errors="replace").strip().rpartition("\n")[2] or f"status {status}"
        return Error(f"the tracer process failed ({cause}); check that c2sys is installed whole")

    def close(self, wait: bool = True) -> None:
        self.channel.connection.close()
        if wait:
            self._watchdog.join(_EXIT_PATIENCE_SECONDS)
