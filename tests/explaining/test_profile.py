"""--profile."""

import os
import sys
from collections import Counter
from pathlib import Path

import pytest
from support import NO_PRIVILEGES, PROGRAMS, ask, assert_refused, warnings

from c2sys.linux import procfs
from c2sys.sampling.profiler import KernelSymbols


def may_sample(lab, prefix=()):
    """What the kernel allows, asked without c2sys."""
    result = lab.run([*prefix, sys.executable, "-IS", PROGRAMS / "may_sample.py"])
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture
def lab(lab):
    if may_sample(lab) == "nothing":
        pytest.skip("the kernel refuses this user a perf event")
    return lab


def samples(rows, key="function"):
    counts = Counter()
    for row in rows:
        counts[row[key]] += row["samples"]
    return counts


def profile_burner(lab):
    """Returns the report, and the folded stacks."""
    lab.compile("burner.c")
    report = lab.trace("--profile", "--folded", "stacks", command=["sh", "-c", "./prog; true"])
    return report, (lab.folder / "stacks").read_text()


def test_user_and_vdso_code_is_named(lab):
    report, stacks = profile_burner(lab)
    profile = report["profile"]
    assert {"inner_work", "outer_work"} <= set(samples(profile["user"]))
    assert ("[vdso]" in samples(profile["user"], "module")) == ("[vdso]" in Path("/proc/self/maps").read_text())
    assert profile["samples"] == sum(row["samples"] for row in profile["user"] + profile["kernel"])
    assert "prog;_start;" in stacks and ";main;target;inner_work " in stacks


def test_kernel_code_is_named_unless_its_addresses_are_hidden(lab):
    if may_sample(lab) != "kernel":
        pytest.skip("this user may not sample the kernel")
    has_names = lab.run(["grep", "-qv", "^0* ", "/proc/kallsyms"]).returncode == 0
    report, stacks = profile_burner(lab)
    kernel = samples(report["profile"]["kernel"])
    assert kernel and any(kernel.keys()) == has_names
    assert any("kernel_work;open" in line and "sys_openat" in line for line in stacks.splitlines()) == has_names
    assert warnings(report) & {"no-kernel-samples", "no-kernel-names"} == (set() if has_names else {"no-kernel-names"})


def test_with_a_function_only_its_calls_are_sampled(lab):
    lab.compile("burner.c")
    report = lab.trace("--profile", "target")
    assert report["functions"][0]["calls"] == 1
    names = samples(report["profile"]["user"])
    assert names["inner_work"] and not names["outer_work"]


def brief_rows(lab, fate):
    lab.compile("burner.c")
    script = f"for n in 1 2 3 4 5 6 7 8 9; do ln -f prog brief; ./brief {fate}; done"
    lab.c2sys("--profile", "--json", "report.json", "--", "sh", "-c", script)
    return [row for row in lab.report()["profile"]["user"] if row["command"] == "brief"]


def test_a_process_that_lived_for_milliseconds_is_named(lab):
    assert ("brief", "inner_work") in {(row["module"], row["function"]) for row in brief_rows(lab, "kept")}


def test_a_brief_process_that_deleted_its_file_still_has_its_module(lab):
    """Its functions have names only if c2sys was scheduled in time to open the file."""
    assert samples(brief_rows(lab, "deleted"), "module")["brief"]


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


def test_a_user_who_may_not_sample_the_kernel_is_told_why(lab):
    if (allowed := may_sample(lab, NO_PRIVILEGES)) != "user":
        pytest.skip(f"without privileges, this machine lets a user sample: {allowed}")
    lab.compile("burner.c")
    report = lab.trace("--profile", prefix=NO_PRIVILEGES)
    assert warnings(report) == {"no-kernel-samples"} and "perf_event_paranoid" in lab.text
    assert samples(report["profile"]["user"])["inner_work"] and report["profile"]["kernel"] == []


def test_a_user_who_may_sample_nothing_is_told_why(lab):
    """A seccomp filter refuses the event, as a container's does."""
    lab.build("$CC $SRC/no_perf_events.c -o no_perf_events")
    prefix = [*NO_PRIVILEGES, "./no_perf_events"]
    assert may_sample(lab, prefix) == "nothing"
    is_paranoid = int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) > 2
    result = lab.c2sys("--profile", "--", "true", prefix=prefix)
    assert_refused(result, "perf_event_paranoid" if is_paranoid else "a security policy forbids perf events")


def test_kernel_symbols_cover_modules_but_not_gaps():
    symbols = KernelSymbols(b"1000 T __alias\n1000 T first\n2000 T _etext\n900000 t probe\t[driver]\n")
    found = [symbols.lookup(address) for address in (0x10, 0x1010, 0x2010, 0x900010, 0xA00000)]
    assert found == [("kernel", None), ("kernel", "first"), ("kernel", None), ("driver", "probe"), ("kernel", None)]
