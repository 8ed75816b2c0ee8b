"""A test's body: its own function, without what pytest, unittest and plugins do around it and within it."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from types import CodeType, MethodType
from typing import Any

import pytest

from c2sys.protocol.focus import Focus

# Frames of the machinery that a body calls, by the start of their names.
_MACHINERY = [
    "py:_pytest.fixtures.",
    "py:_pytest.subtests.",
    "py:pytest_subtests.",
    "py:unittest.case.TestCase.subTest",
    "py:unittest.mock._patch.decoration_helper",
    "py:doctest._OutputRedirectingPdb.",
    "py:doctest.DocTestRunner.run > py:pdb.",
    "py:_pytest.doctest._get_checker",
    "py:_pytest.assertion.util.",
    "py:coverage.",
]
# Those with which an event loop waits and is woken, and with which its debug mode reads sources and logs.
_EVENT_LOOP = [
    "py:selectors.EpollSelector.select",
    "py:asyncio.selector_events.BaseSelectorEventLoop._read_from_self",
    "py:asyncio.selector_events.BaseSelectorEventLoop._write_to_self",
    "py:asyncio.base_events.BaseEventLoop._run_once > py:logging.",
    "py:linecache.",
    "py:trio._core._io_epoll.EpollIOManager.get_events",
    "py:trio._core._wakeup_socketpair.",
]
_thread_state = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", ctypes.pythonapi))

Around = Callable[[Focus], AbstractContextManager[object]]
Whole = Callable[[], AbstractContextManager[object]]


class Body:
    """Has each call of a test's own function made within a context. Hypothesis calls it once for each example."""

    def __init__(self, item: pytest.Item, around: Around) -> None:
        self._item = item
        self._around = around
        self.calls = 0
        # The contexts of calls that have returned something to be awaited, and so go on until the test ends.
        self._held = ExitStack()

    @property
    def is_random(self) -> bool:
        return bool(getattr(getattr(self._item, "obj", None), "is_hypothesis_test", False))

    @contextmanager
    def wrapped(self, whole: Whole) -> Iterator[None]:
        """Put the wrappers in place. `whole` is as for `run_within`."""
        item = self._item
        with ExitStack() as undo:
            if not self._wrap_function(undo):
                _replace(item, "runtest", self._wrap(item.runtest), undo)
            with run_within(item, lambda: self._held), run_within(item, whole):
                yield

    def _wrap_function(self, undo: ExitStack) -> bool:
        """Say whether the test has a function that can be wrapped. A doctest has none."""
        item = self._item
        if not isinstance(item, pytest.Function):
            return False
        function, instance = item.obj, getattr(item.obj, "__self__", None)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            return False
        if handle := getattr(function, "hypothesis", None):
            undo.callback(setattr, handle, "inner_test", handle.inner_test)
            handle.inner_test = self._wrap(handle.inner_test)
            return True
        undo.callback(setattr, item, "obj", function)
        is_method = isinstance(function, MethodType)
        item.obj = MethodType(self._wrap(function.__func__), instance) if is_method else self._wrap(function)
        if getattr(instance, "_testMethodName", None) == item.name:  # unittest looks the method up by its name.
            _replace(instance, item.name, item.obj, undo)
        return True

    def _wrap(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            self.calls += 1
            context = self._around(focus())
            context.__enter__()  # An ExitStack would put its own frames in the traceback of a broken budget.
            try:
                result = function(*arguments, **keywords)
            except BaseException as error:
                context.__exit__(type(error), error, error.__traceback__)
                raise
            if inspect.isawaitable(result):
                self._held.push(context)
            else:
                context.__exit__(None, None, None)
            return result

        @wraps(function)
        async def call_async(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            self.calls += 1
            with self._around(focus(is_async=True)):
                return await function(*arguments, **keywords)

        return call_async if inspect.iscoroutinefunction(function) else call


@contextmanager
def run_within(item: pytest.Item, whole: Whole) -> Iterator[None]:
    """Have all that pytest calls the test run within a context, which may raise to fail it."""
    run_test = item.runtest

    def run() -> None:
        __tracebackhide__ = True
        with whole():
            run_test()

    with ExitStack() as undo:
        _replace(item, "runtest", run, undo)
        yield


# The wrappers' code. All that lies further out on a stack is pytest's.
_BOUNDARIES = [
    id(code)
    for method in (inspect.unwrap(run_within), Body._wrap)
    for code in method.__code__.co_consts
    if isinstance(code, CodeType)
]


def focus(is_async: bool = False) -> Focus:
    """Return what tells a body's syscalls in the calling thread. A loop that an async one runs in is not its own."""
    return Focus(_thread_state(), _BOUNDARIES, _MACHINERY + _EVENT_LOOP * is_async)


def _replace(owner: object, name: str, value: object, undo: ExitStack) -> None:
    """Hide an attribute of the owner's class, or replace one of its own."""
    attributes = vars(owner)
    if name in attributes:
        undo.callback(attributes.__setitem__, name, attributes[name])
    else:
        undo.callback(attributes.pop, name, None)
    attributes[name] = value
