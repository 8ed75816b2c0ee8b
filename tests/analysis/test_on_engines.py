"""Records as the engines really send them."""

import os
import re
import shutil

import pytest
from support import NO_PRIVILEGES, ROOT, ask, per_call, totals, warnings, x86_only

from c2sys.syscalls.waits import SHORTEST_WAIT

BUSIEST = '''
"""The most syscalls that any one call has made."""

from c2sys.analysis.interface import Analysis
from c2sys.report.model import Caveat


class Busiest(Analysis):
    most = calls = 0

    @staticmethod
    def is_wanted(request):
        return True

    def add_calls(self, calls):
        self.most = max(self.most, calls.syscall_count)
        self.calls += calls.count

    def add_to(self, report):
        report.warnings.append(Caveat("label", f"the busiest of {self.calls} calls made {self.most}"))


ANALYSIS = Busiest
'''

BY_DEPTH = '''
"""How deep the stacks are."""

from c2sys.analysis.interface import Analysis
from c2sys.records import Needs
from c2sys.report.model import Caveat


class Depths(Analysis):
    needs = Needs.STACKS
    frames = 0

    @staticmethod
    def is_wanted(request):
        return True

    def add_syscalls(self, syscalls):
        self.frames += sum(syscalls.count * len(stack.frames) for _, stack in syscalls.paths())

    def add_to(self, report):
        report.warnings.append(Caveat("label", f"{self.frames} frames"))


ANALYSIS = Depths
'''


def messages_with(analysis, lab):
    """`python -m c2sys` takes the package from the folder that it runs in."""
    shutil.copytree(ROOT / "c2sys", lab.folder / "c2sys")
    (lab.folder / "c2sys/analysis/added.py").write_text(analysis)
    lab.compile("plain.c")
    return [each["message"] for each in lab.trace("-q", "target")["warnings"]]


@pytest.mark.every_engine
def test_a_new_analysis_is_one_new_file(each_lab):
    assert messages_with(BUSIEST, each_lab) == ["the busiest of 20 calls made 3"]


def test_a_new_analysis_gets_what_it_says_that_it_needs(ptrace_lab):
    assert messages_with(BY_DEPTH, ptrace_lab) == ["120 frames"], "each of 60 syscalls is in target > syscall"


@pytest.mark.every_engine
def test_calls_that_the_tracer_has_a_part_in_keep_their_place_among_the_lines(each_lab):
    each_lab.compile("signalled_calls.c")
    function = each_lab.function("target", command=["./prog", "301", "3"])
    assert totals(function) == {"getppid": 402, "kill": 101, "rt_sigreturn": 101}
    assert re.findall(r"induced (\d)", each_lab.text) == (["4", "1", "1"] * 101)[:301]


def test_such_calls_count_towards_the_limit(each_lab):
    each_lab.compile("signalled_calls.c")
    assert per_call(each_lab.function("-q", "-n", 31, "target", command=["./prog", "301", "3"])) == {4: 11, 1: 20}


@pytest.mark.slow
def test_there_can_be_more_such_calls_than_the_agent_has_room_for(lab):
    lab.compile("signalled_calls.c")
    report = lab.trace("-q", "target", command=["./prog", "9001", "1"])
    assert (per_call(report["functions"][0]), warnings(report)) == ({4: 9001}, set())


@pytest.mark.parametrize("quiet", [["-q"], []])
def test_such_calls_give_their_room_back_where_there_can_be_no_more(lab, quiet):
    lab.compile("signalled_crowd.c")
    report = lab.trace(*quiet, "level_*", prefix=NO_PRIVILEGES)
    assert ([each["calls"] for each in report["functions"]], warnings(report)) == ([361] * 12, set())


def test_such_calls_have_the_name_that_another_thread_has_given_theirs(lab):
    lab.compile("renamed_later.c")
    server = lab.serve()
    tracer = lab.attach(server.pid, "-q", "target")
    assert ask(server, "") == "done"
    assert [(each["name"], each["calls"]) for each in lab.finish(tracer)["functions"][0]["threads"]] == [("renamed", 2)]


def test_a_wait_that_a_handler_breaks_is_a_wait_throughout(lab):
    lab.compile("broken_wait.c")
    stacks = lab.trace("-e", "read,getppid")["survey"]["stacks"]
    (reads,) = [row for row in stacks if row["syscall"] == "read" and "main" in row["frames"]]
    assert reads["count"] == 15
    assert reads["time_ns"] - reads["wait_ns"] <= 15 * SHORTEST_WAIT < reads["wait_ns"]


def test_an_unnamed_frame_goes_by_the_name_that_its_program_was_run_as(lab):
    lab.build("$CC -O2 -s -I$SRC $SRC/plain.c -o first")
    os.link(lab.folder / "first", lab.folder / "second")
    report = lab.trace("--tree", "-e", "getppid", "libc:__libc_start_main", command=["sh", "-c", "./first; ./second"])
    rows = report["functions"][0]["stacks"]
    programs = [{frame.partition("+")[0] for frame in row["frames"]} & {"first", "second"} for row in rows]
    for name in ("first", "second"):
        assert sum(row["count"] for row, names in zip(rows, programs, strict=True) if name in names) == 60


@x86_only
def test_a_wait_in_made_code_that_tracing_breaks_counts_once(lab):
    lab.compile("made_wait.c")
    function = lab.function("-q", "target")
    assert (totals(function), totals(function, "errors")) == ({"epoll_wait": 1}, {})


def test_a_syscall_that_outlasts_the_call_which_started_its_thread_has_its_stack(lab):
    lab.compile("outlasted.c")
    stacks = lab.function("-q", "--spawned", "--files", "target")["stacks"]
    assert [row["count"] for row in stacks if row["syscall"] == "read" and "[spawned]" in row["frames"]] == [1]
