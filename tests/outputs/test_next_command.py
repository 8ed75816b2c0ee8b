"""The command that a survey suggests gives a shell the very words of the first, and cannot steer a terminal."""

import html
import os
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PATIENCE, need

from c2sys.base.shell import typed

AWKWARD = [
    b"my\xc2\xa0file",
    b"caf\xe9",
    b"caf\\xe9",
    b"it's\n!! \x1b[2J1",
    b"\xe2\x80\xae\xc2\x85",
    b"-n",
    b"",
    b"=ls",
]
PIECES = [*AWKWARD, *(bytes([byte]) for byte in b"\1\t\r\x7f\xff \"'\\!$*~#{,}`a7"), "é日".encode()]
# An interactive bash expands each ! that is not quoted.
SHELLS = {"bash": ["bash", "--norc", "--noediting", "-i"], "zsh": ["zsh", "-f"]}


def words_from(line, shell="bash", locale="C.UTF-8"):
    script = f"printf '%s\\0' {line}\n".encode()
    environment = {"PATH": os.environ["PATH"], "LC_ALL": locale, "HISTFILE": os.devnull}
    options = {"env": environment, "capture_output": True, "start_new_session": True, "timeout": PATIENCE}
    return subprocess.run(SHELLS[shell], input=script, **options).stdout.split(b"\0")[:-1]


def command_in(line):
    words = words_from(line)
    return words[words.index(b"--") + 1 :]


@pytest.mark.parametrize(("shell", "locale"), [("bash", "C.UTF-8"), ("bash", "C"), ("zsh", "C.UTF-8")])
@given(words=st.lists(st.lists(st.sampled_from(PIECES), max_size=6).map(b"".join), min_size=1))
def test_any_bytes_survive_a_shell(shell, locale, words):
    need(shell)
    line = typed(map(os.fsdecode, words))
    assert line.isprintable()
    assert words_from(line, shell, locale) == words


def test_the_text_has_every_word_and_the_page_and_a_saved_report_all_but_the_secrets(lab):
    lab.compile("surveyed.c")
    live = lab.c2sys("--json", "report.json", "--html", "page", "--", "./prog", *map(os.fsdecode, AWKWARD), "KEY=x")
    assert command_in(live.stderr.splitlines()[-1]) == [b"./prog", *AWKWARD, b"KEY=x"]
    assert lab.report()["runs"][0]["command"][2:4] == ["caf\\xe9"] * 2
    on_page = html.unescape(re.search("<pre>(c2sys .*)</pre>", (lab.folder / "page").read_text())[1])
    for line in (on_page, lab.c2sys("--load", "report.json").stdout.splitlines()[-1]):
        assert command_in(line) == [b"./prog", *AWKWARD, b"KEY=***"]


@pytest.mark.parametrize("flags", ["-O2", "-O2 -s"])
@pytest.mark.parametrize("name", [b"-prog", b"caf\xe9", b"my\xc2\xa0prog!"])
def test_a_program_with_an_awkward_name_can_be_followed_up(lab, name, flags):
    lab.compile("surveyed.c", flags)
    (lab.folder / "prog").rename(lab.folder / os.fsdecode(name))
    survey = lab.c2sys("-e", "fdatasync", "--", f"./{os.fsdecode(name)}")
    result = lab.c2sys("--json", "report.json", *map(os.fsdecode, words_from(survey.stderr.splitlines()[-1])[1:]))
    assert result.returncode == 0, result.stderr
    assert lab.report()["functions"][0]["syscall_count"] == 300
