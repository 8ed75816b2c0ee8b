"""The tally of a test's syscalls, which blocks within the test or around it must not notice.

A thread has one tracer at a time. So a tally counts in the session of the outermost open block, and in one of its own
while there is none.
"""

import ctypes
import gc
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from posix import getpid, readlink  # Tests often replace the functions of os.

from c2sys.base.unpatched import ThreadLocal, thread_id, thread_ident
from c2sys.errors import Error
from c2sys.protocol.focus import Focus, Tallied
from c2sys.protocol.request import LAST, MARK_DESCRIPTOR
from c2sys.session.kept_tracer import POOL
from c2sys.session.options import Options
from c2sys.session.session import Session

_encode, _Word, _address_of = json.JSONEncoder().encode, ctypes.c_int64, ctypes.addressof
# pyfakefs replaces the function wherever a module has it by name.
_read_mark = partial(readlink, dir_fd=MARK_DESCRIPTOR)


def mark(kind: str, *words: str | Focus) -> None:
    """Make a syscall that the tracer knows by its descriptor, and that fails for the same reason."""
    texts = [word if isinstance(word, str) else _encode(word) for word in words]
    try:  # noqa: SIM105
        _read_mark("\t".join(("c2sys:" + kind, *texts)).encode())
    except OSError:
        pass


@contextmanager
def unseen() -> Iterator[None]:
    """Keep c2sys's own work out of any blocks that are open."""
    mark("pause")
    try:
        yield
    finally:
        mark("resume")


def start_session(options: Options, cleanup: ExitStack) -> Session:
    """Have a kept tracer seize the calling thread."""
    with POOL.starting:
        session = cleanup.enter_context(Session(options, tracer=POOL.take))
        session.start()
    return session


class Tally:
    """Counts the syscalls of the thread that calls `tracing`, while it is `counting`, but not the garbage collector's.

    It raises nothing into the test. If tracing fails, its `result` has a gap.
    """

    def __init__(self) -> None:
        self.result = Tallied()
        self._focus: Focus | None = None
        # The tracer reads this word at each syscall, so a change of it costs no stop. Syscalls count while it is 0.
        self._gate = _Word(1)
        self._ident = self.pid = 0
        self._session: Session | None = None
        self._own: ExitStack | None = None

    @contextmanager
    def tracing(self, focus: Focus) -> Iterator[None]:
        if self._focus:
            yield
            return
        self._focus = focus._replace(gate=_address_of(self._gate))
        mark("pause")  # For any blocks that are open.
        self._ident, self.pid = thread_ident(), getpid()
        seat = own_seat()
        with ExitStack() as undo:
            undo.callback(mark, "resume")
            undo.enter_context(seat.vacated())
            undo.callback(self._end, seat, seat.tally)
            seat.tally = self
            gc.callbacks.append(self._on_collection)
            self.join(seat.host)
            if not self._session:
                mark("resume")
            yield

    def _end(self, seat: "Seat", outer: "Tally | None") -> None:
        if not self._session:
            mark("pause")
        self.leave()
        self._focus, seat.tally = None, outer
        gc.callbacks[:] = [each for each in gc.callbacks if each != self._on_collection]

    @contextmanager
    def counting(self) -> Iterator[None]:
        self._gate.value -= 1
        try:
            yield
        finally:
            self._gate.value += 1

    def _on_collection(self, phase: str, details: object) -> None:
        if thread_ident() == self._ident:
            self._gate.value += 1 if phase == "start" else -1

    def join(self, host: Session | None) -> None:
        """Count in a block's session, or with none in its own."""
        if self._focus is None or self._session or getpid() != self.pid:
            return
        with self._noting_failure(), ExitStack() as cleanup:
            if thread_ident() != self._ident:
                raise Error("a block has ended in another thread than its own")
            self._session = host or start_session(self._own_options(), cleanup)
            self._own = None if host else cleanup.pop_all()
            mark("tally", self._focus)

    def _own_options(self) -> Options:
        return Options(("tally",), [self.pid], thread=thread_id(), follow=False, slowest=0)

    def leave(self) -> None:
        """Stop counting, and leave any open blocks paused."""
        session, own, self._session, self._own = self._session, self._own, None, None
        if session is None:
            return
        mark(LAST * (own is not None) + "tallied")
        if getpid() != self.pid:
            return
        with self._noting_failure(), own or ExitStack():
            session.require_link()
            self.result.absorb(session.take_tally())
            if own:
                session.stop()
                session.follow()

    def give_up(self, reason: str) -> None:
        """Leave the thread to another tracer for good."""
        self.leave()
        self.pid, self.result.gap = 0, reason

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (Error, OSError) as error:
            self.result.gap = str(error)


class Seat:
    """Holds a thread's tally and the session of its outermost block, if it has them."""

    def __init__(self) -> None:
        self.pid = getpid()
        self.tally: Tally | None = None
        self.host: Session | None = None

    @contextmanager
    def vacated(self) -> Iterator[None]:
        """Keep the tally out of the way, so that another session can have the thread."""
        if self.tally:
            self.tally.leave()
        try:
            yield
        finally:
            if self.tally:
                self.tally.join(self.host)

    def set_host(self, host: Session | None) -> None:
        if self.tally:
            self.tally.leave()
        self.host = host
        if self.tally and host:
            self.tally.join(host)


_seats = ThreadLocal()


def own_seat() -> Seat:
    """Return the calling thread's. A forked child has none of its parent's tracers."""
    seat: Seat | None = getattr(_seats, "seat", None)
    if seat is None or seat.pid != getpid():
        seat = _seats.seat = Seat()
    return seat
