"""Python functions with known syscalls: getppid is made only inside a traced call, getuid only outside."""

import asyncio
import cProfile
import os
import sys
import threading


def mark(times=1):
    for _ in range(times):
        os.getppid()


class Store:
    def save(self, fails):
        mark(2)
        if fails:
            raise ValueError

    @staticmethod
    def unused():
        pass


def descend(depth):
    mark()
    return depth and descend(depth - 1)


def numbers():
    try:
        for number in range(3):
            mark()
            yield number
    finally:
        mark(2)


async def fetch():
    mark()
    await asyncio.sleep(0)
    mark(2)


def save_five():
    for turn in range(5):
        try:  # noqa: SIM105
            Store().save(turn < 2)
        except ValueError:
            pass
        os.getuid()


def resume_all():
    for _ in numbers():
        os.getuid()
    thrown_into = numbers()
    next(thrown_into)
    thrown_into.close()
    asyncio.run(fetch())


def in_threads_and_a_child():
    threads = [threading.Thread(target=save_five) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if not os.fork():
        save_five()
        os._exit(0)
    os.wait()


def under_a_profiler_and_then_a_tracer():
    with cProfile.Profile() as profile:
        save_five()
    print("profiled", sum(row.callcount for row in profile.getstats() if row.code is mark.__code__))
    traced = []
    sys.settrace(lambda frame, event, argument: traced.append(frame.f_code) and None)
    save_five()
    sys.settrace(None)
    print("traced", traced.count(mark.__code__))


def recursively():
    descend(4)
    os.getuid()
    descend(4)


def past_the_recursion_limit():
    sys.setrecursionlimit(60)
    try:  # noqa: SIM105
        descend(100)
    except RecursionError:
        pass
    save_five()


def show_surroundings():
    print(sys.path, getattr(sys.modules.get("sitecustomize"), "OWNER", None))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
