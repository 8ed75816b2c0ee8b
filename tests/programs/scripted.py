"""Calls getppid from each kind of Python frame. A comment names each line that a test looks for."""

import os
import signal
import sys
import threading


def leaf():
    os.getppid()  # leaf


class Störe:
    def __init__(self):
        leaf()

    def 保存(self):
        leaf()  # first
        leaf()  # second


def first():
    leaf()


def second():
    leaf()


def generator():
    yield leaf()


async def coroutine():
    leaf()


def by_way_of_c():
    sorted([1], key=lambda _: leaf())


def handler(*_):
    leaf()


def recursion(depth):
    return recursion(depth - 1) if depth else leaf()


def short_lived_code():
    """Each of these is freed before the next is made, most likely at the same address."""
    for number in range(3):
        variables = {"__name__": "made", "os": os}
        exec(compile(f"def f{number}(): os.getppid()\nf{number}()", "made.py", "exec"), variables)
        variables.clear()


def in_threads():
    together = threading.Barrier(2)
    threads = [threading.Thread(target=meet, args=(together, each)) for each in (first, second)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def meet(together, function):
    together.wait()
    function()
    together.wait()


def in_a_child():
    if not os.fork():
        leaf()
        os._exit(0)
    os.wait()


def serve():
    print("ready", flush=True)
    for _ in sys.stdin:
        first()
        print("done", flush=True)


def main():
    for _ in range(101):  # Often enough for the interpreter to specialise the call.
        store = Störe()
    store.保存()
    for _ in range(3):  # Their native stacks are the same.
        first()
        second()
    list(generator())
    next(coroutine().__await__(), None)
    by_way_of_c()
    signal.signal(signal.SIGUSR1, handler)
    signal.raise_signal(signal.SIGUSR1)
    recursion(500)
    short_lived_code()
    in_threads()
    in_a_child()


def look_for_files():
    """So many that they outweigh start-up, even if a busy machine stalls that."""
    for number in range(5000):
        os.access(f"missing-{number % 20}", os.F_OK)


globals()[sys.argv[1]]()
