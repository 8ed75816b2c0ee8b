"""Tracer processes that serve one block after another, since starting one takes longer than most tests."""

import os
from contextlib import suppress
from functools import partial
from posix import fstat  # Tests often replace the functions of os.

from c2sys.base.unpatched import new_lock
from c2sys.errors import Error
from c2sys.protocol.request import BLOCK
from c2sys.session.tracer import TracerLink, TracerProcess, start_failure

# pyfakefs replaces the function wherever a module has it by name.
_status_of = partial(fstat)


class KeptTracer(TracerLink):
    """Links to a tracer that changes no code, and so needs no watching. It ends when this process does.

    It is no child of this process, whose waits for its own children must be as they were.
    """

    def __init__(self) -> None:
        parent = TracerProcess(BLOCK)
        parent.journal.close()
        output, status = parent.wait()
        pid = output.rpartition(b"\n")[2]
        if not pid.isdigit():
            parent.channel.connection.close()
            raise start_failure(output, status)
        super().__init__(int(pid), parent.channel)
        self._identity = self._file_at_descriptor()

    def _file_at_descriptor(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = _status_of(self.descriptor)
            return status.st_dev, status.st_ino
        return None

    def is_linked(self) -> bool:
        """The program may have closed the descriptor. Its number is then left alone, since it may be a new file's."""
        if self._file_at_descriptor() != self._identity:
            self.channel.connection.detach()
            self.channel.is_closed = True
        return self.channel.connection.fileno() >= 0

    def _failure(self) -> Error:
        return Error("the tracer process has gone, so there is no report; try again")

    def close(self) -> None:
        """Keep it for the next block, unless this one was broken off."""
        if (self._has_answered or not self._was_asked) and not self.channel.is_closed:
            POOL.idle.append(self)
        else:
            POOL.discard(self)


class Pool:
    """Keeps the tracers of this process: as many as it has had blocks at once, in different threads."""

    def __init__(self) -> None:
        self.idle: list[KeptTracer] = []
        self._all: set[KeptTracer] = set()
        # Yama lets a process name one tracer at a time, so blocks start one after another.
        self.starting = new_lock()
        self._is_registered = False

    def take(self) -> KeptTracer:
        while self.idle:
            tracer = self.idle.pop()
            if tracer.is_linked():
                tracer.channel.receive()
            if not tracer.channel.is_closed:
                return tracer
            self.discard(tracer)
        if not self._is_registered:
            self._is_registered = True
            os.register_at_fork(after_in_child=self._forget)
        tracer = KeptTracer()
        self._all.add(tracer)
        return tracer

    def discard(self, tracer: KeptTracer) -> None:
        self._all.discard(tracer)
        if tracer.is_linked():
            tracer.channel.connection.close()

    def _forget(self) -> None:
        """A forked child must neither use its parent's tracers nor keep them alive."""
        for tracer in list(self._all):
            self.discard(tracer)
        self.idle = []
        self.starting = new_lock()


POOL = Pool()
