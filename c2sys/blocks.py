"""`c2sys.block`: the syscalls that the calling thread makes in a with block, as one call."""

import threading
from contextlib import ExitStack
from posix import getpid, readlink  # Tests often replace the functions of os.
from typing import Any

from c2sys.api import Report, public, running
from c2sys.engines.catalog import AUTO, PTRACE
from c2sys.errors import UsageError
from c2sys.protocol.request import MARK_DESCRIPTOR
from c2sys.session.kept_tracer import POOL
from c2sys.session.keywords import make_options
from c2sys.session.options import Options
from c2sys.session.session import Session

_NOT_FOR_BLOCKS = ("command", "children", "duration", "count", "label", "overhead", "interval", "top", "profile")
# A block within another shares its tracer, which does these for both or for neither.
_SHARED = ("syscalls", "spawned")
_NEEDED_OUTSIDE = ("tree", "files")
_LONGEST_NAME = 1000


class _OpenBlocks(threading.local):
    """Holds the blocks that each thread is in, the outermost first."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []


_open = _OpenBlocks()


def block(name: str = "block", **options: Any) -> "Block":
    """Return a context manager that counts this thread's syscalls inside it, as one call of `name`.

    The keywords are those of `trace`. A broken budget raises BudgetError, which names the lines that broke it.
    """
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise UsageError('a block\'s name is one short line of text; try c2sys.block("load", max=10)')
    for keyword in _NOT_FOR_BLOCKS:
        if options.get(keyword) not in (None, False):
            raise UsageError(f"a block is one call in this thread, so it takes no {keyword}; drop that")
    if options.get("engine") not in (None, AUTO, PTRACE):
        raise UsageError("only the ptrace engine counts a block; drop engine")
    checked = make_options((name,), (), options)
    checked.follow = checked.spawned
    return Block(checked)


def _mark(*words: str) -> None:
    """A syscall that the tracer knows by its descriptor, and that fails for the same reason."""
    try:  # noqa: SIM105
        readlink("\t".join(("c2sys:" + words[0], *words[1:])).encode(), dir_fd=MARK_DESCRIPTOR)
    except OSError:
        pass


class Block:
    """Counts this thread's syscalls inside a with block. `report` is there once that has ended."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._name = options.functions[0]
        # The name under which the tracer counts it, which no other open block of the thread has.
        self._key = self._name
        self._session: Session | None = None
        # The open blocks of its thread, with itself.
        self._blocks: list[Block] = []
        self._cleanup = ExitStack()
        self._report: Report | None = None
        self._was_entered = False

    @property
    def report(self) -> Report:
        if self._report is None:
            raise UsageError("there is no report yet; read it after the with block")
        return self._report

    @property
    def _is_here(self) -> bool:
        """Not in a child that was forked inside it."""
        return getpid() in self._options.pids

    def __enter__(self) -> "Block":
        __tracebackhide__ = True
        self._was_entered = True
        if outer := _open.blocks:
            _mark("pause")
        try:
            self._start([each for each in outer if each._is_here])
        except BaseException:
            self._cleanup.close()
            if outer:
                _mark("resume")
            raise
        _mark("begin", self._key)
        return self

    def _start(self, outer: list["Block"]) -> None:
        if self._session:
            raise UsageError("this block has been used; call c2sys.block again")
        options = self._options
        options.thread = threading.get_native_id()
        options.pids = [getpid()]
        if outer:
            self._join(outer)
        else:
            options.tree |= options.has_budgets
            self._cleanup.enter_context(running(options))
            with POOL.starting:
                self._session = self._cleanup.enter_context(Session(options, tracer=POOL.take))
                self._session.start()
        self._blocks = _open.blocks = outer[0]._blocks if outer else []
        self._blocks.append(self)

    def _join(self, outer: list["Block"]) -> None:
        own, outermost = self._options, outer[0]._options
        unlike = [name for name in _SHARED if getattr(own, name) != getattr(outermost, name)]
        for name in unlike + [name for name in _NEEDED_OUTSIDE if getattr(own, name) and not getattr(outermost, name)]:
            raise UsageError(f"a block within another shares its tracer; give both the same {name}")
        while any(each._key == self._key for each in outer):
            self._key += "'"
        self._session = self._cleanup.enter_context(Session(own))

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        _mark("returned" if kind is None else "unwound", self._key)
        if not self._is_here:
            return
        try:
            with self._cleanup:
                self._conclude()
            if kind is None:
                self.report.check()
        except Exception:
            if kind is None:  # Otherwise the block's own exception is the one to see.
                raise
        finally:
            self._blocks.remove(self)
            if self._blocks:
                _mark("resume")

    def _conclude(self) -> None:
        session, outermost = self._session, self._blocks[0]._session
        assert session and outermost
        if self._blocks[-1] is not self or threading.get_native_id() != self._options.thread:
            raise UsageError("blocks must end in their own thread, the innermost first; do not await or yield in one")
        if session is outermost:
            session.stop()
            session.follow()
        else:
            session.adopt(outermost.take(self._key, self._name))
        self._report = public(session.conclude())
