"""Stacks through code that has no unwind data are right, or else incomplete and warned of."""

from collections import Counter

import pytest
from support import unwrapped, warnings

from c2sys.report.model import INCOMPLETE_STACK
from c2sys.symbols.binary import Binary
from c2sys.symbols.elf import ElfFile

pytestmark = pytest.mark.explains

BARE = "-fno-asynchronous-unwind-tables -fno-unwind-tables"
BUILDS = [
    "musl-gcc -O2",
    "musl-gcc -O2 -static",
    f"musl-gcc -Os -static {BARE}",
    f"$CC -O2 -fomit-frame-pointer {BARE}",
    f"$CC -O2 -fno-omit-frame-pointer {BARE}",
    f"$CC -O0 -static {BARE}",
]
IN_TARGET = {
    "target large leaf": 3,
    "target growing leaf": 5,
    "target aligned leaf": 7,
    "target signalled on_signal leaf": 11,
    "target choose leaf": 17,
}
IN_SURVEY = {f"main {path}": count for path, count in IN_TARGET.items()} | {"worker leaf": 13, "main finish leaf": 19}
OWN = {name for path in IN_SURVEY for name in path.split()}


def build(lab, compiler):
    """`prog` has its symbols, and `stripped` has none."""
    recipe = f"{compiler} -pthread -I$SRC $SRC/bare_stacks.c -o prog && $OBJCOPY --strip-all prog stripped"
    lab.build(recipe, *compiler.split()[:1] * compiler.startswith("musl"))
    return Binary(ElfFile.open(str(lab.folder / "prog")), "prog")


def own_paths(rows, binary):
    """Count the syscalls by the program's own frames. Those of the stripped copy are named from the original."""
    paths = Counter()
    for row in rows:
        assert INCOMPLETE_STACK not in row["frames"]
        names = [binary.name_at(int(name[9:], 16)) if name.startswith("stripped+") else name for name in row["frames"]]
        paths[" ".join(name for name in names if name in OWN)] += row["count"]
    return paths


@pytest.mark.parametrize("program", ["prog", "stripped"])
@pytest.mark.parametrize("compiler", BUILDS)
def test_a_survey_has_whole_stacks(lab, compiler, program):
    binary = build(lab, compiler)
    report = lab.trace("-e", "getppid", command=[f"./{program}"])
    assert own_paths(report["survey"]["stacks"], binary) == IN_SURVEY
    # With neither symbols nor unwind data, the inline engine may be unsure of the syscalls, and then follows them.
    allowed = {"stripped", "fallback"} if "musl" in compiler and "-static" in compiler else {"stripped"}
    assert warnings(report) <= (allowed if program == "stripped" else set())


@pytest.mark.parametrize("compiler", BUILDS)
def test_a_tree_has_whole_stacks(lab, compiler):
    binary = build(lab, compiler)
    assert own_paths(lab.function("--tree", "-e", "getppid", "target")["stacks"], binary) == IN_TARGET


@pytest.mark.parametrize("link", ["-static", "-pie"])
def test_musl_is_unwound_from_start_to_exit_and_left_out_of_the_summary(lab, link):
    lab.build(f"musl-gcc -O2 {link} -I$SRC $SRC/surveyed.c -o prog", "musl-gcc")
    report = lab.trace()
    assert not [row for row in report["survey"]["stacks"] if INCOMPLETE_STACK in row["frames"]]
    assert "+0x" not in lab.text and " start " not in lab.text
    lab.trace("-e", "fdatasync")
    assert "prog:sync_once" in lab.text.splitlines()[-1]


@pytest.mark.parametrize("options", [[], ["-q", "--tree", "target"], ["-q", "--files", "target"]])
def test_lost_frames_are_warned_of_first(lab, options):
    lab.compile("stacks.c")
    report = lab.trace("-e", "getppid", *options)
    first = next(line for line in unwrapped(lab.text).splitlines() if not line.startswith("c2sys: "))
    assert warnings(report) == {"incomplete-stacks"} and lab.text.count("warning: ") == 1
    assert first.startswith("warning: 25% of the syscalls have an incomplete stack: prog lacks unwind data")
    assert "-fasynchronous-unwind-tables" in first


def test_no_caller_is_guessed_and_a_few_lost_frames_are_not_warned_of(lab):
    lab.compile("stacks.c")
    report = lab.trace("-e", "getppid", command=["./prog", "200"])
    (lost,) = [row for row in report["survey"]["stacks"] if "opaque" in row["frames"]]
    assert lost["frames"] == [INCOMPLETE_STACK, "opaque", "leaf", "syscall"] and not warnings(report)
