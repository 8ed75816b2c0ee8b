"""--profile."""

import os
from collections import Counter

import pytest
from support import IS_ROOT, NO_PRIVILEGES, ask, assert_refused, warnings

from c2sys.linux import procfs
from c2sys.sampling.text_symbols import KernelSymbols

PARANOIA = procfs.setting("kernel.perf_event_paranoid")
pytestmark = pytest.mark.skipif(
    PARANOIA is None or (PARANOIA > 2 and not IS_ROOT), reason="perf events are unavailable"
)


def samples(rows, key="function"):
    counts = Counter()
    for row in rows:
        counts[row[key]] += row["samples"]
    return counts


def test_user_kernel_and_vdso_code_is_named(lab):
    lab.compile("burner.c")
    profile = lab.trace("--profile", "--folded", "stacks", command=["sh", "-c", "./prog; true"])["profile"]
    assert {"inner_work", "outer_work"} <= set(samples(profile["user"]))
    assert "[vdso]" in samples(profile["user"], "module") or profile["kernel"]
    assert profile["samples"] == sum(row["samples"] for row in profile["user"] + profile["kernel"])
    stacks = (lab.folder / "stacks").read_text()
    assert "prog;_start;" in stacks and ";main;target;inner_work " in stacks
    if profile["kernel"] and not KernelSymbols().are_hidden:
        assert any("kernel_work;open" in line and "sys_openat" in line for line in stacks.splitlines())


def test_with_a_function_only_its_calls_are_sampled(lab):
    lab.compile("burner.c")
    report = lab.trace("--profile", "target")
    assert report["functions"][0]["calls"] == 1
    names = samples(report["profile"]["user"])
    assert names["inner_work"] and not names["outer_work"]


def test_a_process_that_lived_for_milliseconds_is_named(lab):
    lab.compile("burner.c")
    script = "for n in 1 2 3 4 5 6 7 8 9; do ln prog brief; ./brief once; done"
    lab.c2sys("--profile", "--json", "report.json", "--", "sh", "-c", script)
    rows = [row for row in lab.report()["profile"]["user"] if row["command"] == "brief"]
    assert samples(rows)["inner_work"] or samples(rows, "module")["brief"]


def test_jit_code_is_named_by_its_perf_map(lab):
    lab.compile("jit.c")
    lab.c2sys("--profile", "--json", "report.json", "--", "./prog", "map")
    report = lab.report()
    os.unlink(f"/tmp/perf-{report['runs'][0]['pids'][0]}.map")
    assert any(row["frames"][-2:] == ["jitted caller", "spin"] for row in report["profile"]["stacks"])


def test_attaching_stops_nothing(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "--profile")
    assert ask(server, 1_000_000) == "done"
    assert procfs.status(server.pid)["TracerPid"] == "0"
    assert samples(lab.finish(tracer)["profile"]["stacks"], "command").keys() == {"prog"}


def test_a_missing_permission_is_named(lab):
    lab.compile("burner.c")
    if PARANOIA < 2:
        pytest.skip("kernel.perf_event_paranoid lets every user sample the kernel")
    result = lab.c2sys("--profile", "--json", "report.json", "--", "./prog", prefix=NO_PRIVILEGES)
    if result.returncode:
        assert_refused(result, "perf_event_paranoid")
    else:
        assert warnings(lab.report()) == {"no-kernel-samples"} and "perf_event_paranoid" in result.stderr
        assert samples(lab.report()["profile"]["user"])["inner_work"]


def test_kernel_symbols_cover_modules_but_not_gaps():
    symbols = KernelSymbols(b"1000 T __alias\n1000 T first\n2000 T _etext\n900000 t probe\t[driver]\n")
    found = [symbols.lookup(address) for address in (0x10, 0x1010, 0x2010, 0x900010, 0xA00000)]
    assert found == [("kernel", None), ("kernel", "first"), ("kernel", None), ("driver", "probe"), ("kernel", None)]
