"""`c2sys.block` as a decorator."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import c2sys


def ask(count):
    for _ in range(count):
        os.getppid()
    return count


def test_each_call_is_a_new_block():
    limited = c2sys.block(max="getppid=3")(ask)
    assert (limited.__name__, limited.report) == ("ask", None)
    assert (limited(3), limited(count=2)) == (3, 2)
    assert (limited.report["ask"].calls, limited.report["ask"].syscalls["getppid"].count) == (1, 2)
    with pytest.raises(c2sys.BudgetError, match=r"(?s)ask broke --max getppid=3.*test_decorator\.py"):
        limited(5)
    assert not limited.report.passed


def test_it_needs_no_parentheses_and_takes_methods():
    class Shop:
        @c2sys.block
        def sell(self, count):
            return ask(count)

        @classmethod
        @c2sys.block("open")
        def open(cls):
            ask(7)
            return cls()

    shop = Shop.open()
    assert shop.sell(5) == 5
    assert shop.sell.report[Shop.sell.__qualname__].syscalls["getppid"].count == 5
    assert Shop.open.report["open"].syscalls["getppid"].count == 7


def test_a_recursive_call_counts_for_those_around_it_too():
    seen = []

    @c2sys.block("descend", syscalls="getppid")
    def descend(depth):
        os.getppid()
        if depth:
            descend(depth - 1)
            seen.append(descend.report["descend"].syscall_count)

    descend(3)
    assert [*seen, descend.report["descend"].syscall_count] == [1, 2, 3, 4]


def test_calls_in_two_threads_have_a_budget_each():
    both = threading.Barrier(2)

    @c2sys.block(max="getppid=3")
    def work(count):
        both.wait()
        ask(count)
        both.wait()

    with ThreadPoolExecutor(2) as pool:
        within, over = pool.submit(work, 3), pool.submit(work, 5)
    assert (within.exception(), type(over.exception())) == (None, c2sys.BudgetError)


def test_the_functions_own_exception_goes_first():
    stat = c2sys.block("stat", max=0)(os.stat)
    with pytest.raises(FileNotFoundError):
        stat("/absent/file")
    assert stat.report["stat"].syscall_count == 1


async def coroutine():
    pass


def generator():
    yield


async def asynchronous_generator():
    yield


@pytest.mark.parametrize("waiter", [coroutine, generator, asynchronous_generator, contextlib.contextmanager(generator)])
def test_what_returns_before_its_work_is_refused(waiter):
    with pytest.raises(c2sys.UsageError, match="put a with block around"):
        c2sys.block(max=0)(waiter)


def test_a_coroutine_behind_a_plain_function_is_refused():
    with pytest.raises(c2sys.UsageError, match="returns a coroutine"):
        c2sys.block(max=0)(lambda: coroutine())()


@pytest.mark.parametrize("other", [int, classmethod(ask), staticmethod(ask), property(ask)])
def test_what_is_no_function_is_refused(other):
    with pytest.raises(c2sys.UsageError, match="decorates a function"):
        c2sys.block(other)
