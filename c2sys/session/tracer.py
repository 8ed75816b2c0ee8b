"""The tracer process, as the front process sees it."""

import os
import signal
import socket
import subprocess
import sys
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from c2sys.base.debug import log
from c2sys.base.threads import start_thread
from c2sys.errors import Error

if TYPE_CHECKING:
    from c2sys.protocol.channel import Channel
    from c2sys.protocol.journal import Journal
    from c2sys.protocol.messages import Message
    from c2sys.protocol.request import Request

# The tracer imports from the same places as this process, without the time that site and collections take.
_BOOTSTRAP = "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; from c2sys.tracer.__main__ import main; main()"
_DETACH_PATIENCE_SECONDS = 10
_EXIT_PATIENCE_SECONDS = 0.5


def spawn_tracer(purpose: str, stdout: int) -> "tuple[subprocess.Popen[bytes], Channel, Journal]":
    """Start a tracer in a session of its own, where nothing typed at the terminal or sent to the job reaches it."""
    installed_in = __file__.rsplit(os.sep, 3)[0]
    paths = [*(path for path in sys.path if path and isinstance(path, str)), installed_in]
    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", _BOOTSTRAP, str(theirs.fileno()), purpose, *paths],
            pass_fds=[theirs.fileno()],
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
        )
        try:
            from c2sys.protocol import channel, journal  # Here, for start-up time: the tracer is importing meanwhile.

            return process, channel.Channel(ours), journal.create_and_send(ours)
        except BaseException:
            ours.close()
            process.kill()
            process.communicate()
            raise


def start_failure(stderr: bytes, status: int) -> Error:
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

    @abstractmethod
    def _failure(self) -> Error:
        """Say why the channel has closed without a result."""

    @abstractmethod
    def close(self) -> None:
        """End the session's use of the tracer."""


class Tracer(TracerLink):
    """Starts the tracer process, passes its messages on, and removes its breakpoints if it is killed."""

    def __init__(self, engine: str) -> None:
        """`engine` is only what to prepare for; the request decides."""
        self._process, channel, self._journal = spawn_tracer(engine, subprocess.DEVNULL)
        super().__init__(self._process.pid, channel)
        self._stderr_tail = b""
        self._is_closed = False
        self._watchdog = start_thread(self._watch)

    def _watch(self) -> None:
        """This runs in a thread, because the main one may be stuck on a pipe when the tracer is killed."""
        assert self._process.stderr is not None
        with self._process.stderr:
            while text := os.read(self._process.stderr.fileno(), 4096):
                self._stderr_tail = (self._stderr_tail + text)[-4096:]
        if self._process.wait():
            self._journal.undo()

    def _failure(self) -> Error:
        self._watchdog.join()
        for line in self._stderr_tail.decode(errors="replace").splitlines():
            log("the tracer said: %s", line)
        status = self._process.returncode
        if status < 0:
            return Error(
                f"the tracer process was killed ({signal.strsignal(-status)}), so there is no report; its "
                "breakpoints were removed, but check that the target still runs"
            )
        return start_failure(self._stderr_tail, status)

    def close(self) -> None:
        """Hang up, at which the tracer detaches and exits. Once it has answered, it is not waited for long."""
        if self._is_closed:
            return
        self._is_closed = True
        self.channel.connection.close()
        if not self._was_asked:
            self._process.kill()
        self._watchdog.join(_EXIT_PATIENCE_SECONDS if self._has_answered else _DETACH_PATIENCE_SECONDS)
