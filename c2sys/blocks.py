"""`c2sys.block`: the syscalls that the calling thread makes in a with block, as one call."""

import inspect
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from functools import wraps
from posix import getpid  # Tests often replace the functions of os.
from typing import Any, TypeVar, cast, overload

from c2sys.api import Report, public, running
from c2sys.base.unpatched import ThreadLocal, thread_id
from c2sys.engines.catalog import AUTO, PTRACE
from c2sys.errors import UsageError
from c2sys.protocol.focus import Focus
from c2sys.protocol.request import LAST
from c2sys.session.keywords import make_options
from c2sys.session.options import Options
from c2sys.session.session import Session
from c2sys.session.tally import Seat, mark, own_seat, start_session

_NOT_FOR_BLOCKS = (
    "command",
    "children",
    "duration",
    "count",
    "label",
    "until",
    "overhead",
    "interval",
    "top",
    "profile",
)
# A block within another shares its tracer, which does these for both or for neither.
_SHARED = ("syscalls", "spawned")
_NEEDED_OUTSIDE = ("tree", "files")
_LONGEST_NAME = 1000
_UNNAMED = "block"
_NO_WAITING = "since other code runs while it waits; put a with block around a part that does not await or yield"

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _OpenBlocks(ThreadLocal):
    """Holds the blocks that each thread is in, the outermost first."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []


_open = _OpenBlocks()


@overload
def block(name: str | None = None, **options: Any) -> "Block": ...
@overload
def block(name: _Function, /) -> _Function: ...
def block(name: Any = None, **options: Any) -> Any:
    """Return a context manager that counts this thread's syscalls inside it, as one call of `name`.

    The keywords are those of `trace`. A broken budget raises BudgetError, which names the lines that broke it.
    As a decorator it makes a block of each call, named after the function unless it has a `name`.
    """
    if callable(name) or isinstance(name, classmethod | property):
        return block(**options)(name)
    return Block(block_options(_UNNAMED if name is None else name, options), has_name=name is not None)


def block_options(name: object, options: dict[str, Any]) -> Options:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
        raise UsageError('a block\'s name is one short line of text; try c2sys.block("load", max=10)')
    for keyword in _NOT_FOR_BLOCKS:
        if options.get(keyword) not in (None, False):
            raise UsageError(f"a block is one call in this thread, so it takes no {keyword}; drop that")
    if options.get("engine") not in (None, AUTO, PTRACE):
        raise UsageError("only the ptrace engine counts a block; drop engine")
    checked = make_options((name,), (), options)
    checked.follow = checked.spawned
    return checked


def _refuse_unless_plain(function: object) -> None:
    """A call of any of these returns before the work is done, so a budget would hold nothing."""
    if isinstance(function, type | classmethod | staticmethod | property) or not callable(function):
        raise UsageError("c2sys.block decorates a function; put it on a method, below any other decorator")
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(each) for test in tests for each in (function, inspect.unwrap(function))):
        raise UsageError(f"c2sys.block cannot decorate a coroutine or a generator, {_NO_WAITING}")


class Block:
    """Counts this thread's syscalls inside a with block. `report` is there once that has ended."""

    def __init__(self, options: Options, has_name: bool = True, focus: Focus | None = None) -> None:
        self._focus = focus
        self._options = options
        self._has_name = has_name
        self._name = options.functions[0]
        # The name under which the tracer counts it, which no other open block of the thread has.
        self._key = self._name
        self._session: Session | None = None
        # The open blocks of its thread, with itself.
        self._blocks: list[Block] = []
        self._cleanup = ExitStack()
        # Only the outermost has this.
        self._seat: Seat | None = None
        self._report: Report | None = None
        self._was_entered = False
        # Whether a block that began before it has ended before it.
        self._is_crossed = False

    @property
    def report(self) -> Report:
        if self._report is None:
            raise UsageError("there is no report yet; read it after the with block")
        return self._report

    @property
    def _is_here(self) -> bool:
        """Not in a child that was forked inside it."""
        return getpid() in self._options.pids

    def __call__(self, function: _Function) -> _Function:
        """Make a new block of each call. The function's `report` is that of the call that has ended last."""
        self._was_entered = True
        _refuse_unless_plain(function)
        options = copy(self._options)
        if not self._has_name:
            options.functions = (getattr(function, "__qualname__", _UNNAMED),)

        @wraps(function)
        def within_block(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            call = self._another(copy(options))
            try:
                with call:
                    result = function(*arguments, **keywords)
            finally:
                vars(within_block)["report"] = self._report = call._report
            if inspect.iscoroutine(result):
                result.close()
                raise UsageError(f"c2sys.block cannot decorate a function that returns a coroutine, {_NO_WAITING}")
            return result

        vars(within_block)["report"] = None
        return cast(_Function, within_block)

    def _another(self, options: Options) -> "Block":
        return Block(options)

    def __enter__(self) -> "Block":
        __tracebackhide__ = True
        self._was_entered = True
        if outer := _open.blocks:
            mark("pause")
        try:
            with ExitStack() as cleanup:
                self._start([each for each in outer if each._is_here], cleanup)
                self._cleanup = cleanup.pop_all()
        except BaseException:
            if outer:
                mark("resume")
            raise
        mark("begin", self._key, *([self._focus] if self._focus else []))
        return self

    def _start(self, outer: list["Block"], cleanup: ExitStack) -> None:
        if self._session:
            raise UsageError("this block has been used; call c2sys.block again")
        options = self._options
        options.thread = thread_id()
        options.pids = [getpid()]
        if outer:
            self._join(outer)
            self._session = cleanup.enter_context(Session(options))
        else:
            options.tree |= options.has_budgets
            cleanup.enter_context(running(options))
            self._seat = seat = own_seat()
            cleanup.enter_context(seat.vacated())
            self._session = start_session(options, cleanup)
            cleanup.callback(seat.set_host, None)
            seat.set_host(self._session)
        self._blocks = _open.blocks = outer[0]._blocks if outer else []
        self._blocks.append(self)

    def _join(self, outer: list["Block"]) -> None:
        own, outermost = self._options, outer[0]._options
        unlike = [name for name in _SHARED if getattr(own, name) != getattr(outermost, name)]
        for name in unlike + [name for name in _NEEDED_OUTSIDE if getattr(own, name) and not getattr(outermost, name)]:
            raise UsageError(f"a block within another shares its tracer; give both the same {name}")
        while any(each._key == self._key for each in outer):
            self._key += "'"

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        __tracebackhide__ = True
        mark(LAST * (self._blocks == [self]) + ("returned" if kind is None else "unwound"), self._key)
        if not self._is_here:
            return
        try:
            with self._cleanup:
                self._conclude()
            if kind is None:
                self._judge()
        except Exception:
            if kind is None:  # Otherwise the block's own exception is the one to see.
                raise
        finally:
            self._blocks.remove(self)
            if self._blocks:
                mark("resume")

    def _conclude(self) -> None:
        session, outermost = self._session, self._blocks[0]._session
        assert session and outermost
        if self._blocks[-1] is not self or thread_id() != self._options.thread or self._is_crossed:
            for each in self._blocks[self._blocks.index(self) :]:
                each._is_crossed = True
            advice = "do not await, yield or wait for a greenlet in one while another begins"
            raise UsageError(f"blocks must end in their own thread, the innermost first; {advice}")
        outermost.require_link()
        if self._seat:
            self._seat.set_host(None)
            session.stop()
            session.follow()
        else:
            session.adopt(outermost.take(self._key, self._name))
        self._report = public(session.conclude())

    def _judge(self) -> None:
        __tracebackhide__ = True
        self.report.check()
