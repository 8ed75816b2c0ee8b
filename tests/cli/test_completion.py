"""Completion in bash, zsh and fish."""

import os
import shlex
import sys

import pytest
from support import C2SYS, assert_refused, need


def ask_for(lab, instruction, command=C2SYS, **variables):
    return lab.run(command, env=os.environ | {"_C2SYS_COMPLETE": instruction} | variables)


def candidates(lab, line, command=C2SYS):
    """What bash would be told with the cursor at the end of the line."""
    result = ask_for(lab, "bash_complete", command, COMP_WORDS=line, COMP_CWORD=str(line.count(" ")))
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("c2sys --ti", ["plain,--timeline"]),
        ("c2sys --engine ", [f"plain,{name}" for name in ("auto", "inline", "ptrace", "bpf")]),
        ("c2sys -e !read,fdatas", ["plain,!read,fdatasync"]),
        ("c2sys -e %fil", ["plain,%file"]),
        ("c2sys --json ou", ["file,ou"]),
        ("c2sys --load a.json b", ["file,b"]),
        ("c2sys main -- ./pr", ["file,./pr"]),
        ("c2sys mai", []),
    ],
)
def test_candidates(lab, line, expected):
    assert candidates(lab, line) == expected


@pytest.mark.parametrize("start", ["c2sys -p ", "c2sys "])
def test_process_ids(lab, start):
    assert f"plain,{os.getpid()}" in candidates(lab, start + str(os.getpid())[:1])


def test_completing_starts_no_process(lab):
    audited = (
        "import sys; from c2sys.__main__ import main;"
        "sys.addaudithook(lambda event, _: event == 'subprocess.Popen' and print(event, file=sys.stderr)); main()"
    )
    assert candidates(lab, "c2sys --tr", [sys.executable, "-c", audited]) == ["plain,--tree"]


def test_an_unknown_shell_gets_one_line(lab):
    assert_refused(ask_for(lab, "csh_source"), "bash_source")


@pytest.mark.parametrize(
    ("shell", "script"),
    [
        (
            "bash",
            'eval "$(_C2SYS_COMPLETE=bash_source c2sys)"; COMP_WORDS=(c2sys --engine pt); COMP_CWORD=2;'
            '_c2sys_completion c2sys; echo "${COMPREPLY[@]}"',
        ),
        (
            "zsh",
            'compdef() { :; }; compadd() { echo $completions; }; eval "$(_C2SYS_COMPLETE=zsh_source c2sys)";'
            "words=(c2sys --engine pt); CURRENT=3; _c2sys_completion",
        ),
        ("fish", "_C2SYS_COMPLETE=fish_source c2sys | source; complete -C 'c2sys --engine pt'"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_in_a_real_shell(lab, shell, script):
    need(shell)
    (lab.folder / "c2sys").write_text(f'#!/bin/sh\nexec {shlex.join([C2SYS[0], "-P", *C2SYS[1:]])} "$@"\n')
    (lab.folder / "c2sys").chmod(0o755)
    result = lab.run([shell, "-c", script], env=os.environ | {"PATH": f"{lab.folder}:{os.environ['PATH']}"})
    assert result.stdout.split() == ["ptrace"], result.stderr
