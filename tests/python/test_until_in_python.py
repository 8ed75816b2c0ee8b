"""--until with Python functions at either end."""

import sys

import pytest
from pythons import MARKS, app, caveats, counts, each_python, oldest_and_newest
from support import ask, outcomes, totals

TRANSACTIONS = """
    def begin(fails=False):
        os.getppid()
        if fails:
            raise KeyError
    def commit(fails=False):
        os.getppid()
        if fails:
            raise KeyError
"""
BEGIN_TO_COMMIT = (*MARKS, "--until", "py:app.commit", "py:app.begin")


@pytest.mark.explains
@each_python
def test_a_call_outlasts_an_exception_at_its_start_and_is_unwound_by_one_at_its_end(lab, python):
    source = """
    from contextlib import suppress
    for number in range(9):
        with suppress(KeyError):
            begin(number % 3 == 1)
        os.getppid()
        with suppress(KeyError):
            commit(number % 3 == 2)
        os.getuid()
    """
    report = lab.trace("--tree", *BEGIN_TO_COMMIT, command=app(lab, TRANSACTIONS + source, python))
    (function,) = report["functions"]
    assert (totals(function), outcomes(function)) == ({"getppid": 27}, {"returned": 6, "unwound": 3})
    assert caveats(report) == set()
    paths = {tuple(name for name in row["frames"] if name.startswith(("py:", "["))) for row in function["stacks"]}
    after = ("py:app.begin", "[after]", "py:app.<module>")
    assert paths == {("py:app.begin",), after, (*after, "py:app.commit")}


@pytest.mark.explains
@pytest.mark.parametrize(("start", "end"), [("py:app.begin", "libc:getcwd"), ("libc:getlogin", "py:app.commit")])
def test_one_end_may_be_native(lab, start, end):
    source = """
    import ctypes
    for _ in range(5):
        begin() if sys.argv[1].startswith("py:") else (ctypes.CDLL(None).getlogin(), os.getppid())
        (os.getppid(), os.getcwd()) if sys.argv[1].startswith("py:") else commit()
        os.getppid()
    """
    report = lab.trace("-e", "getppid", "--until", end, start, command=[*app(lab, TRANSACTIONS + source), start])
    assert counts(report) == {start: (5, 10)}


@pytest.mark.explains
@pytest.mark.parametrize(("last", "outcome"), [("commit", "returned"), ("os.getppid", "exited")])
def test_a_call_stays_with_its_greenlet_and_ends_with_it_at_the_latest(lab, last, outcome):
    source = f"""
    import gevent
    def transaction():
        begin()
        gevent.sleep(0)
        os.getppid()
        gevent.sleep(0)
        {last}()
    def other():
        gevent.sleep(0)
        os.getuid()
        commit()
    for _ in range(3):
        gevent.joinall([gevent.spawn(task) for task in [transaction, other] * 3])
        gevent.joinall([gevent.spawn(other) for _ in range(6)])
    """
    report = lab.trace(*BEGIN_TO_COMMIT, command=app(lab, TRANSACTIONS + source, sys.executable))
    (function,) = report["functions"]
    assert (totals(function), outcomes(function)) == ({"getppid": 27}, {outcome: 9})


@pytest.mark.explains
@oldest_and_newest
def test_coroutines_are_followed_by_thread_with_a_warning(lab, python):
    source = """
    import asyncio
    async def begin():
        os.getppid()
        await asyncio.sleep(0)
    async def commit():
        await asyncio.sleep(0)
        os.getppid()
    async def main():
        for _ in range(5):
            await begin()
            os.getppid()
            await commit()
            os.getuid()
    asyncio.run(main())
    """
    report = lab.trace(*BEGIN_TO_COMMIT, command=app(lab, source, python))
    assert (counts(report), caveats(report)) == ({"py:app.begin": (5, 15)}, {"async"})


@pytest.mark.explains
@oldest_and_newest
@pytest.mark.parametrize(("entries", "warned"), [(1, {"until"}), (2, {"until", "lost"})])
def test_calls_within_an_end_from_before_the_attach_are_left_out_with_a_warning(lab, python, entries, warned):
    source = """
    def serve(greeting):
        print(greeting, flush=True)
        input()
        for _ in range(int(sys.argv[1])):
            begin()
    serve("ready")
    while True:
        os.getuid()
        serve("done")
    """
    server = lab.serve(*app(lab, TRANSACTIONS + source, python), str(entries))
    tracer = lab.attach(server.pid, *MARKS, "--until", "py:app.serve", "py:app.begin")
    assert [ask(server, "") for _ in range(4)] == ["done"] * 4
    report = lab.finish(tracer)
    assert (counts(report), caveats(report)) == ({"py:app.begin": (3, 3 * entries)}, warned)


@pytest.mark.explains
def test_plain_functions_in_an_event_loop_get_that_warning_too(lab):
    source = """
    import asyncio
    async def main():
        begin()
        await asyncio.sleep(0)
        commit()
    asyncio.run(main())
    """
    assert caveats(lab.trace(*BEGIN_TO_COMMIT, command=app(lab, TRANSACTIONS + source))) == {"async"}
