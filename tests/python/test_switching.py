"""Calls that wait and go on: those of coroutines, and those in greenlets."""

import sys

import pytest
from pythons import MARKS, app, caveats, counts, each_python, oldest_and_newest
from support import outcomes, per_call, totals

pytestmark = pytest.mark.explains

REQUESTS = """
import asyncio

async def query():
    try:
        await asyncio.sleep(0.02)
    finally:
        os.getppid()

async def view(depth=0):
    os.getppid()
    if depth:
        return await view(depth - 1)
    await query()
    await query()

async def housekeeping():
    while True:
        os.getuid()
        await asyncio.sleep(0.002)

async def serve(tasks):
    other = asyncio.create_task(housekeeping())
    await asyncio.gather(*tasks(), return_exceptions=True)
    other.cancel()

def main(tasks):
    asyncio.run(serve(tasks))
"""


@each_python
def test_a_coroutine_is_one_call_with_its_own_steps(lab, python):
    command = app(lab, REQUESTS + "main(lambda: [view(n % 2) for n in range(20)])", python)
    report = lab.trace(*MARKS, "py:app.view", "py:app.query", "py:app.main", command=command)
    view, query, main = report["functions"]
    assert (per_call(view), per_call(query), caveats(report)) == ({3: 10, 4: 10}, {1: 40}, set())
    assert view["latency_ns"]["min"] >= 40e6 and outcomes(view) == {"returned": 20}
    assert "own code includes the time for which a call awaited" in lab.text
    assert totals(main)["getppid"] == 70 and totals(main)["getuid"] > 0


@each_python
def test_a_cancelled_coroutine_has_the_cleanup_of_those_it_awaits(lab, python):
    source = """
async def cancel():
    task = asyncio.create_task(view())
    await asyncio.sleep(0)
    task.cancel()
main(lambda: [cancel()])
"""
    report = lab.trace(*MARKS, "--tree", "py:app.view", command=app(lab, REQUESTS + source, python))
    (view,) = report["functions"]
    assert (per_call(view), outcomes(view), caveats(report)) == ({2: 1}, {"unwound": 1}, set())
    frames = sorted(row["frames"] for row in view["stacks"])
    assert frames == [["py:app.view", "getppid"], ["py:app.view", "py:app.query", "getppid"]]


@oldest_and_newest
def test_a_coroutine_that_moves_is_closed_or_never_ends(lab, python):
    source = """
    import threading, types
    @types.coroutine
    def pause(): yield
    async def job():
        os.getppid(); await pause(); os.getppid()
    def finish(coroutine):
        for _ in coroutine.__await__(): pass
    moved, closed, kept = job(), job(), job()
    thread = threading.Thread(target=moved.send, args=[None])
    thread.start(); thread.join(); finish(moved)
    closed.send(None); closed.close()
    kept.send(None); os.getuid(); os._exit(0)
    """
    job = lab.function(*MARKS, "py:app.job", command=app(lab, source, python))
    assert (outcomes(job), totals(job)) == ({"returned": 1, "unwound": 1, "exited": 1}, {"getppid": 4})


def test_thousands_of_coroutines_wait_at_once(lab):
    report = lab.trace(
        *MARKS, "py:app.query", command=app(lab, REQUESTS + "main(lambda: [query() for _ in range(3000)])")
    )
    assert (counts(report), caveats(report)) == ({"py:app.query": (3000, 3000)}, set())


def test_each_greenlet_has_its_own_calls(lab):
    source = """
    import gevent
    from greenlet import greenlet
    def view(n):
        for _ in range(n):
            os.getppid(); gevent.sleep(0.001)
        if n == 3: raise gevent.GreenletExit
    def stuck():
        os.getppid(); greenlet.getcurrent().parent.switch()
    def main():
        os.getuid()
        gevent.joinall([gevent.spawn(view, n) for n in (1, 2, 3, 4) * 5])
        greenlet(os.getppid).switch()
        greenlet(stuck).switch()
        os.getuid()
    main()
    """
    report = lab.trace(*MARKS, "py:app.view", "py:app.stuck", "py:app.main", command=app(lab, source, sys.executable))
    view, stuck, main = report["functions"]
    assert (per_call(view), outcomes(view)) == ({1: 5, 2: 5, 3: 5, 4: 5}, {"returned": 15, "unwound": 5})
    assert (per_call(stuck), outcomes(stuck)) == ({1: 1}, {"unwound": 1})
    assert (totals(main), caveats(report)) == ({"getuid": 2}, set())


def test_a_switch_that_fails_leaves_the_call_running(lab):
    source = """
    import threading, greenlet
    def main():
        foreign = []
        thread = threading.Thread(target=lambda: foreign.append(greenlet.greenlet(print)))
        thread.start(); thread.join()
        try: foreign[0].switch()
        except greenlet.error: pass
    main(); os.getuid(); main()
    """
    main = lab.function(*MARKS, "py:app.main", command=app(lab, source, sys.executable))
    assert (outcomes(main), totals(main)) == ({"returned": 2}, {})


@each_python
@pytest.mark.parametrize("ending", ["throw(KeyError)", "close()"])
def test_cleanup_counts_through_whatever_is_awaited(lab, python, ending):
    source = f"""
    class Pause:
        def __await__(self):
            try: yield
            finally: os.getppid()
    async def rows():
        yield await Pause()
    async def direct(): await Pause()
    async def through_a_generator():
        async for _ in rows(): pass
    async def outer(inner): await inner()
    bystander = direct(); bystander.send(None)
    for inner in (direct, through_a_generator)[: 1 if "close" in "{ending}" else 2]:
        coroutine = outer(inner); coroutine.send(None)
        try: coroutine.{ending}
        except KeyError: print(inner.__name__, flush=True)
    os._exit(0)
    """
    report = lab.trace(*MARKS, "py:app.outer", "py:app.direct", command=app(lab, source, python))
    calls = 1 if "close" in ending else 2
    assert counts(report) == {"py:app.outer": (calls, calls), "py:app.direct": (2, 1)}
