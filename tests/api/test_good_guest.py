"""The API in a program that has patched the standard library, has limits, or counts its own syscalls."""

import sys
from pathlib import Path

import pytest

GUEST = Path(__file__).with_name("guest.py")

HOLDINGS = """
import c2sys, gc, os
def holdings():
    # The inline engine's agent stays in any target, and is never freed.
    maps = [line for line in open("/proc/self/maps") if "s " in line[:32] and "c2sys agent" not in line]
    running = [tid for tid in os.listdir("/proc/self/task") if os.path.exists(f"/proc/self/task/{tid}/exe")]
    return os.listdir("/proc/self/fd"), running, maps
"""


def run_script(lab, script):
    result = lab.run([sys.executable, "-c", script])
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


@pytest.mark.parametrize("library", ["gevent", "eventlet"])
@pytest.mark.parametrize(
    ("when", "where"),
    [
        ("before the import", "another greenlet"),
        ("after the import", "main greenlet"),
        pytest.param("before the import", "main greenlet", marks=pytest.mark.slow),
        pytest.param("after the import", "another greenlet", marks=pytest.mark.slow),
    ],
)
def test_counts_are_exact_under_monkey_patching(lab, library, when, where):
    result = lab.run([sys.executable, "-W", "ignore", GUEST, library, when, where])
    assert (result.stdout, result.stderr) == ("done\n", "")


def test_a_command_in_one_of_gevents_real_threads_is_refused(lab):
    script = """
from gevent import get_hub, monkey
monkey.patch_all()
import c2sys, pytest
print(get_hub().threadpool.apply(lambda: pytest.raises(c2sys.CommandError, c2sys.trace, command=["true"])).value)
"""
    assert "main thread only" in run_script(lab, script)


def test_blocks_that_cross_are_both_refused_and_the_next_one_counts(lab):
    script = """
import c2sys, gevent, os
def cross():
    try:
        with c2sys.block():
            gevent.sleep(0)
    except c2sys.UsageError as error:
        print("innermost first" in str(error))
gevent.joinall([gevent.spawn(cross), gevent.spawn(cross)])
with c2sys.block() as tracing:
    os.getppid()
print(tracing.report["block"].syscall_count)
"""
    assert run_script(lab, script) == "True\nTrue\n1\n"


def test_what_has_ended_holds_nothing_open(lab):
    script = """
with c2sys.block(): pass
gc.disable()
before, kept = holdings(), []
for make in (
    lambda: c2sys.attach(os.getpid(), "libc:getcwd", json="a.json", timeline="t.json", output="a.txt"),
    lambda: c2sys.attach(os.getpid(), "absent"),
    lambda: c2sys.block(max=0, output="b.txt"),
):
    try:
        with make() as tracing:
            kept.append(tracing)
            os.getcwd()
    except c2sys.Error as error:
        kept.append(error)
    assert holdings() == before, (holdings(), before)
for functions, options in ((["libc:write"], {}), (["absent"], {}), ([], {}), ([], {"profile": True})):
    try:
        kept.append(c2sys.trace(*functions, command=["ls", "-R", "/usr/include"], stdout=-3, **options))
    except c2sys.Error as error:
        kept.append(error)
    assert holdings() == before, (functions, options, holdings(), before)
with c2sys.block(syscalls="!%memory") as last:
    del kept, tracing
    gc.collect()
print(last.report["block"].syscall_count)
"""
    assert run_script(lab, HOLDINGS + script) == "0\n"


def test_a_default_timeout_of_sockets_changes_nothing(lab):
    script = """
import c2sys, os, socket
socket.setdefaulttimeout(0.001)
for _ in range(2):
    with c2sys.block() as tracing:
        os.getppid()
print(tracing.report["block"].syscall_count, c2sys.trace("libc:write", command=["false"]).runs[0].exit_status)
"""
    assert run_script(lab, script) == "1 1\n"


USES = """
import resource
from c2sys import attach, block, trace
def within(tracing):
    with tracing: pass
uses = [lambda: within(block()), lambda: within(attach(os.getpid(), "libc:getcwd"))]
uses.append(lambda: trace("libc:write", command=["true"]))
"""


def test_a_journal_that_cannot_be_made_is_one_clear_error(lab):
    script = """
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
before = holdings()
for use in uses:
    try:
        use()
    except c2sys.Error as error:
        print(error, holdings() == before)
"""
    line = "cannot make the tracer's journal in memory: File too large; raise ulimit -f True\n"
    assert run_script(lab, HOLDINGS + USES + script) == line * 3


def test_running_out_of_descriptors_is_an_error_at_every_step(lab):
    script = """
resource.setrlimit(resource.RLIMIT_NOFILE, (64, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
for use in uses:
    for spare in range(12):
        before, taken = holdings(), []
        while not taken or taken[-1] < 63 - spare:
            taken.append(os.dup(1))
        try:
            use()
            print("works")
            break
        except c2sys.Error as error:
            assert "ulimit -n" in str(error), error
        finally:
            for descriptor in taken:
                os.close(descriptor)
        assert holdings() == before
"""
    assert run_script(lab, HOLDINGS + USES + script) == "works\n" * 3
