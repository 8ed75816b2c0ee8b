"""The tracer process, as the front process sees it."""

import fcntl
import os
import posix
import signal
import sys
from abc import ABC, abstractmethod
from contextlib import ExitStack, closing, suppress
from typing import TYPE_CHECKING

from c2sys.base.debug import log
from c2sys.base.resources import advice_on
from c2sys.base.threads import Thread
from c2sys.base.unpatched import socket_pair
from c2sys.errors import Error

if TYPE_CHECKING:
    from c2sys.protocol.channel import Channel
    from c2sys.protocol.messages import Message
    from c2sys.protocol.request import Request

# The tracer's descriptor for its channel.
_LINK = 3
# It takes a session of its own, where nothing typed at the terminal or sent to the job reaches it, and keeps no other
# descriptor. It imports from the same places as this process, without the time that site and collections take.
_BOOTSTRAP = (
    "import gc, posix, sys; gc.disable(); posix.setsid(); "
    f"posix.closerange({_LINK + 1}, max(map(int, posix.listdir('/proc/self/fd'))) + 1); "
    "sys.path[:] = sys.argv[3:]; from c2sys.tracer.__main__ import main; main()"
)
_DETACH_PATIENCE_SECONDS = 10
_EXIT_PATIENCE_SECONDS = 0.5
_TAIL_BYTES = 4096


class TracerProcess:
    """Starts a tracer and reaps it. gevent and eventlet patch `subprocess`, and tests mock it, so it is not used."""

    def __init__(self, purpose: str) -> None:
        with ExitStack() as undo:
            try:
                connection, theirs = socket_pair()
                undo.callback(connection.close)
                with closing(theirs):
                    self._output, writer = posix.pipe()
                    undo.callback(posix.close, self._output)
                    try:
                        self.pid = _spawn(purpose, theirs.fileno(), writer)
                    finally:
                        posix.close(writer)
            except OSError as error:
                advice = advice_on(error, f"check that this process may run {sys.executable}")
                raise Error(f"cannot start the tracer process: {error.strerror}; {advice}") from None
            undo.callback(self._reap)
            undo.callback(posix.kill, self.pid, signal.SIGKILL)
            from c2sys.protocol import channel, journal  # Here, for start-up time: the tracer is importing meanwhile.

            self.channel = channel.Channel(connection)
            self.journal = journal.create_and_send(connection)
            undo.pop_all()

    def wait(self) -> tuple[bytes, int | None]:
        """Return the last that it has printed, and its status unless the caller's own code has reaped it."""
        tail = b""
        try:
            while text := posix.read(self._output, _TAIL_BYTES):
                tail = (tail + text)[-_TAIL_BYTES:]
        finally:
            posix.close(self._output)
        return tail, self._reap()

    def _reap(self) -> int | None:
        with suppress(ChildProcessError):
            return posix.waitstatus_to_exitcode(posix.waitpid(self.pid, 0)[1])
        return None


def _spawn(purpose: str, link: int, output: int) -> int:
    installed_in = __file__.rsplit(os.sep, 3)[0]
    paths = [*(path for path in sys.path if path and isinstance(path, str)), installed_in]
    arguments = [sys.executable, "-S", "-P", "-c", _BOOTSTRAP, str(_LINK), purpose, *paths]
    actions: list[tuple[object, ...]] = []
    with ExitStack() as copies:
        for source, number in ((output, 1), (output, 2), (link, _LINK)):
            # A source may itself have one of these numbers.
            copy = fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, _LINK + 1)
            copies.callback(posix.close, copy)
            actions.append((posix.POSIX_SPAWN_DUP2, copy, number))
        actions.append((posix.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
        mask = signal.valid_signals()
        return posix.posix_spawn(sys.executable, arguments, os.environ, file_actions=actions, setsigmask=mask)


def start_failure(stderr: bytes, status: int | None) -> Error:
    cause = stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {status}"
    return Error(f"the tracer process failed ({cause}); check that c2sys is installed whole")


class TracerLink(ABC):
    """Passes messages between a session and a tracer process."""

    def __init__(self, pid: int, channel: "Channel") -> None:
        self.pid = pid
        self.channel = channel
        self.descriptor = channel.connection.fileno()
        self._was_asked = self._has_answered = False

    def ask(self, request: "Request") -> None:
        """Tell the tracer what to trace. Until then it touches no process."""
        self._was_asked = True
        self._has_answered = False
        self.channel.post(request)
        self.channel.flush(wait=True)

    def receive(self) -> "list[Message]":
        """Return the messages that have come, without waiting. The last is a Finished, even if the tracer dies."""
        from c2sys.protocol.messages import Finished  # Here, for start-up time.

        messages: list[Message] = self.channel.receive()
        self._has_answered |= any(isinstance(message, Finished) for message in messages)
        if self.channel.is_closed and not self._has_answered:
            messages.append(Finished(None, self._failure()))
        return messages

    def is_linked(self) -> bool:
        """Say whether the descriptor is still that of the channel."""
        return True

    @abstractmethod
    def _failure(self) -> Error:
        """Say why the channel has closed without a result."""

    @abstractmethod
    def close(self) -> None:
        """End the session's use of the tracer."""


class Tracer(TracerLink):
    """Starts the tracer process, passes its messages on, and removes its breakpoints if it is killed."""

    def __init__(self, engine: str, leaves_nothing: bool = False) -> None:
        """`engine` is only what to prepare for; the request decides. `leaves_nothing` has `close` await its exit."""
        self._process = TracerProcess(engine)
        super().__init__(self._process.pid, self._process.channel)
        self._exit_patience = _DETACH_PATIENCE_SECONDS if leaves_nothing else _EXIT_PATIENCE_SECONDS
        self._stderr_tail = b""
        self._status: int | None = None
        self._is_closed = False
        try:
            self._watchdog = Thread(self._watch)
        except RuntimeError:
            self.channel.connection.close()
            self._watch()
            raise

    def _watch(self) -> None:
        """This runs in a thread, because the main one may be stuck on a pipe when the tracer is killed."""
        with closing(self._process.journal) as journal:
            self._stderr_tail, self._status = self._process.wait()
            if self._status != 0:
                journal.undo()

    def _failure(self) -> Error:
        self._watchdog.join()
        for line in self._stderr_tail.decode(errors="replace").splitlines():
            log("the tracer said: %s", line)
        status = self._status
        if status < 0 if status is not None else not self._stderr_tail:
            cause = f" ({signal.strsignal(-status)})" if status else ""
            return Error(
                f"the tracer process was killed{cause}, so there is no report; its "
                "breakpoints were removed, but check that the target still runs"
            )
        return start_failure(self._stderr_tail, status)

    def close(self) -> None:
        """Hang up, at which the tracer detaches and exits. Once it has answered, it is not waited for long."""
        if self._is_closed:
            return
        self._is_closed = True
        if not self._was_asked and self._watchdog.is_alive:
            with suppress(ProcessLookupError):
                posix.kill(self.pid, signal.SIGKILL)
        self.channel.connection.close()
        self._watchdog.join(self._exit_patience if self._has_answered else _DETACH_PATIENCE_SECONDS)
