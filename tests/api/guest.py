"""Uses the API in a program that gevent or eventlet has patched: guest.py LIBRARY WHEN WHERE."""

import os
import sys

library, when, where = sys.argv[1:]
if when == "after the import":
    import c2sys.blocks
if library == "gevent":
    import gevent as green
    from gevent import monkey

    monkey.patch_all()
else:
    import eventlet as green

    green.monkey_patch()

import select  # noqa: E402
import subprocess  # noqa: E402

import c2sys  # noqa: E402


def chatter():
    while True:
        os.getppid()
        os.getcwd()
        green.sleep(0.001)


def use_blocks():
    for count in (3, 5):
        with c2sys.block(output=os.devnull) as outer:
            with c2sys.block() as inner:
                for _ in range(count):
                    os.getppid()
            os.getppid()
        assert (outer.report["block"].syscall_count, inner.report["block"].syscall_count) == (count + 1, count)
        green.sleep(0.002)


def use_attach():
    with c2sys.attach(os.getpid(), "libc:getcwd", "libc:poll", "libc:recv") as tracing:
        for _ in range(7):
            os.getcwd()
    assert [tracing.report[name].calls for name in tracing.report] == [7, 0, 0]


def use_trace():
    """The command ends only if another greenlet answers it."""
    questions, asking = os.pipe()
    answers, answering = os.pipe()

    def answer():
        select.select([questions], [], [])
        os.write(answering, os.read(questions, 9))

    green.spawn(answer)
    report = c2sys.trace("libc:write", command=["sh", "-c", "echo 7; read n; exit $n"], stdin=answers, stdout=asking)
    assert (report["libc:write"].calls, report.runs[0].exit_status) == (1, 7)


def use_all():
    for use in (use_blocks, use_attach, use_trace):
        use()
    print("done")


subprocess.run(["true"], check=True)  # From now on gevent reaps every child.
green.spawn(chatter)
if where == "main greenlet":
    use_all()
else:
    other = green.spawn(use_all)
    other.get() if library == "gevent" else other.wait()
