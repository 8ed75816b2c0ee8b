"""Usage, exit statuses, and the small parsers."""

import os
import re

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, assert_refused, need

import c2sys
from c2sys.arch import syscall_numbers
from c2sys.base.units import format_duration, parse_duration
from c2sys.cli import usage
from c2sys.labels.syntax import parse_label
from c2sys.linux import libc
from c2sys.syscalls.selection import classes, parse_selection


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("", "c2sys -p PID FUNC"),
        ("main", "c2sys -p PID FUNC"),
        ("--list -- true", "needs a FUNC"),
        ("main --", "must be a program"),
        ("-p 1 main -- true", "not both"),
        ("-p nginx main", "pidof"),
        ("--jsno x main -- true", "--json"),
        ("-d soon main -- true", "1.5s"),
        ("-n 0 main -- true", "at least 1"),
        ("-n x main -- true", "--count"),
        ("-e raed main -- true", "did you mean read"),
        ("-e %nope main -- true", "unknown syscall"),
        ("--engine dtrace main -- true", "try auto, inline, ptrace or bpf"),
        ("--engine bpf --tree main -- true", "cannot honour --tree"),
        ("--engine bpf -F main -- true", "cannot honour --flow"),
        ("--engine inline --spawned main -- true", "cannot honour --spawned"),
        ("--label-mask x main -- true", "--label gives"),
        ("--label arg0 --label-mask ( main -- true", "not a regular expression"),
        ("--overhead nan main -- true", "above 0"),
        ("--hz 10 main -- true", "--profile"),
        ("--profile --tree -- true", "name a FUNC"),
        ("libc: -- true", "names no function"),
        ("--load", "no report"),
        ("--load absent.json", "absent.json"),
        ("--load -d 1 x.json", "live run"),
    ],
)
def test_wrong_usage_gets_one_line(lab, arguments, advice):
    assert_refused(lab.c2sys(*arguments.split()), advice)


@pytest.mark.parametrize(
    ("command", "status"), [("absent", 127), ("./absent", 127), ("./data", 126), ("./orphan", 127)]
)
def test_a_command_that_cannot_be_run(lab, command, status):
    (lab.folder / "data").touch()
    (lab.folder / "orphan").write_text("#!/absent/interpreter\n")
    (lab.folder / "orphan").chmod(0o755)
    assert_refused(lab.c2sys("main", "--", command), command, status=status)


def test_a_command_that_a_signal_ends(lab):
    assert lab.c2sys("libc:kill", "--", "sh", "-c", "kill -USR1 $$").returncode == 138


def test_version_and_help(lab):
    assert lab.c2sys("--version").stdout == f"c2sys {c2sys.__version__}\n"
    lines = lab.c2sys("--help").stdout.splitlines()
    assert len(lines) <= 66 and max(map(len, lines)) <= 80 and "Examples:" in lines


def test_the_man_page_has_every_option_and_no_other(lab):
    page = (ROOT / "man/c2sys.1").read_text()
    items = re.findall(r"(?m)^\.It (Fl .*)", page.split(".Sh OPTIONS")[1].split("\n.Sh ")[0])
    documented = {"-" + flag for item in items for flag in re.findall(r"Fl ([-\w]+)", item)}
    options = [option for option in usage.command().params if isinstance(option, click.Option)]
    assert documented == {name for option in options for name in option.opts + option.secondary_opts}
    need("mandoc")
    assert lab.run(["mandoc", "-T", "lint", ROOT / "man/c2sys.1"]).stdout == ""


@given(
    st.integers(0, 10**6), st.sampled_from([("", 10**9), ("s", 10**9), ("ms", 10**6), ("us", 1000), ("m", 6 * 10**10)])
)
def test_durations(thousandths, unit):
    nanoseconds = parse_duration(f"{thousandths / 1000:.3f}{unit[0]}")
    assert nanoseconds == thousandths * unit[1] // 1000
    assert parse_duration(format_duration(nanoseconds)) == pytest.approx(nanoseconds, rel=0.05)


@given(
    st.sets(st.sampled_from(sorted(syscall_numbers.ALL_NAMES)), min_size=1),
    st.sampled_from(sorted(syscall_numbers.ALL_NAMES)),
)
def test_a_selection_and_its_negation_split_the_syscalls(names, name):
    text = ",".join(names)
    assert (name in parse_selection(text), name in parse_selection("!" + text)) == (name in names, name not in names)


@given(st.text("arg0*()->.str %!/,=[", max_size=16))
def test_parsers_accept_or_advise(text):
    for parse in (parse_duration, parse_selection, parse_label):
        try:
            assert parse(text) is not None
        except c2sys.UsageError as error:
            assert "try" in str(error) or "did you mean" in str(error)


def test_syscall_tables():
    assert {"openat", "connect", "mmap"} <= set().union(*classes().values()) <= syscall_numbers.ALL_NAMES
    assert syscall_numbers.name_of(64, is_32_bit=True) == "getppid"
    assert libc.syscall("getpid") == os.getpid()
