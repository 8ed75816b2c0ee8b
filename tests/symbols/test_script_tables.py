"""Python's line tables, and a JIT's perf map."""

import argparse
import os
import random
from pathlib import Path
from types import CodeType

import pytest
from support import root_only

from c2sys.symbols.cpython.codes import line_of
from c2sys.symbols.perf_map import PerfMap


def codes_in(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def test_lines_are_those_that_python_gives():
    chance = random.Random(1)
    for code in codes_in(compile(Path(argparse.__file__).read_text(), "argparse.py", "exec")):
        spans = list(code.co_lines())
        for start, end, line in chance.sample(spans, min(len(spans), 20)):
            assert line_of(code.co_linetable, code.co_firstlineno, chance.randrange(start, end) // 2) == line


def test_any_bytes_give_a_line_or_none():
    chance = random.Random(2)
    lines = {line_of(chance.randbytes(chance.randrange(40)), 1, chance.randrange(30)) for _ in range(2000)}
    assert {type(line) for line in lines} == {int, type(None)}


@pytest.fixture
def map_file():
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    yield path
    path.unlink(missing_ok=True)


def name_at(address):
    names = PerfMap(os.getpid())
    names.refresh()
    return names.lookup(address)


def test_the_latest_line_that_covers_an_address_names_it(map_file):
    chance, names, live = random.Random(3), PerfMap(os.getpid()), {}
    with map_file.open("wb", buffering=0) as file:
        for number in range(300):
            start, size = chance.randrange(400), chance.randrange(1, 30)
            live = {span: name for span, name in live.items() if span.stop <= start or start + size <= span.start}
            live[range(start, start + size)] = f"code {number}"
            text = b"-1 5 nonsense\n\xff\0\n" + f"{start:#x} {size:x} code {number}\n".encode()
            cut = chance.randrange(len(text))
            for part in (text[:cut], text[cut:]):
                file.write(part)
                names.refresh()
            expected = {address: name for span, name in live.items() for address in span}
            assert {at: name for at in range(450) if (name := names.lookup(at))} == expected


def test_a_map_that_is_written_anew_is_read_anew(map_file):
    names = PerfMap(os.getpid())
    for text in ("10 8 old\n30 8 gone\n", "10 8 a much longer name\n"):
        map_file.write_text(text)
        names.refresh()
    assert (names.lookup(0x10), names.lookup(0x30)) == ("a much longer name", None)


def test_an_earlier_process_s_map_is_ignored(map_file):
    map_file.write_text("10 8 name\n")
    assert name_at(0x10) == "name"
    os.utime(map_file, (1, 1))
    assert name_at(0x10) is None


@root_only
def test_another_user_s_map_is_ignored(map_file):
    map_file.write_text("10 8 name\n")
    os.chown(map_file, 12345, -1)
    assert name_at(0x10) is None


def test_a_link_or_a_pipe_is_not_read(map_file, tmp_path):
    (tmp_path / "other").write_text("10 8 name\n")
    map_file.symlink_to(tmp_path / "other")
    assert name_at(0x10) is None
    map_file.unlink()
    os.mkfifo(map_file)
    assert name_at(0x10) is None
