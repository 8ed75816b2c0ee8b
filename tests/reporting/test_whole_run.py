"""Budgets and baselines with no FUNC, which judge a whole run as one call."""

import json
import signal
import sys

import pytest
from support import PATIENCE, ask, assert_refused, unwrapped

import c2sys
from c2sys.report.sums import Stacks
from c2sys.report.table import CAPS


def shell(lab, script, *options, name="report.json"):
    lab.compile("syncs.c")
    return lab.c2sys("--json", name, *options, "--", "sh", "-c", script)


def verdicts(report):
    return [(check["function"], check["rule"], check["observed"], check["passed"]) for check in report["checks"]]


@pytest.mark.explains
def test_children_count_and_a_failure_names_their_commands_and_paths(lab):
    exports = ("--html", "page.html", "--metrics", "metrics")
    budgets = ("--max", "fsync=11", "--max", "fsync=12", "--max", "%net=0")
    result = shell(lab, "cp prog other; ./prog 5; ./other 7; true", *budgets, *exports)
    assert result.returncode == 123
    report = lab.report()
    assert verdicts(report) == [
        ("the run", "fsync", 12, False),
        ("the run", "fsync", 12, True),
        ("the run", "%net", 0, True),
    ]
    assert report["checks"][0]["paths"] == ["12 x fsync in other, prog from main > flush_all > fsync"]
    for text in (result.stderr, (lab.folder / "page.html").read_text()):
        assert "the run broke --max fsync=11; it made 12" in text and "the run made 12 fsync, against" in text
    assert result.stderr.endswith("FAILED: 1 of 3 syscall budgets\n")
    assert 'function="the run",rule="fsync",limit="11"} 0' in (lab.folder / "metrics").read_text()


def test_a_baseline_shows_growth_and_new_syscalls(lab):
    only = ("-e", "fsync,chdir")
    assert shell(lab, "./prog 10", *only, name="base.json").returncode == 0
    held = (*only, "--baseline", "base.json", "--max-growth", 10, "--no-new-syscalls")
    assert shell(lab, "./prog 11", *held).returncode == 0
    result = shell(lab, "./prog 11; cd /", *held)
    assert result.returncode == 123 and "its syscalls grew from 10 to 12 (+20.0%)" in result.stderr
    grown, fresh = lab.report()["checks"]
    assert grown["paths"][0].startswith("new: 1 x chdir in sh from ")
    assert fresh["message"] == "the run broke --no-new-syscalls: the baseline never made chdir"


def test_growth_names_its_largest_part_first(lab):
    shell(lab, "./prog 10", name="base.json")
    shell(lab, "./prog 500; cd /; umask 0; cat /dev/null", "--baseline", "base.json", "--max-growth", 10)
    assert lab.report()["checks"][0]["paths"][0] == "more: 500 x fsync in prog from main > flush_all > fsync"


def test_a_kind_that_depends_on_timing_is_new_only_if_it_is_asked_for(lab):
    """The shell returns from its handler of SIGCHLD only if it has a child."""
    for only, status in (("!clone,vfork,wait4,rt_sigprocmask", 0), ("rt_sigreturn,fsync", 123)):
        shell(lab, "trap : CHLD; exec ./prog 1", "-e", only, name="base.json")
        result = shell(lab, "trap : CHLD; ./prog 1; true", "-e", only, "--baseline", "base.json", "--no-new-syscalls")
        assert result.returncode == status, result.stderr
        assert ("allows new calls of rt_sigreturn" in unwrapped(result.stderr)) == (status == 0)


def test_a_saved_run_that_was_cut_short_says_so(lab):
    assert shell(lab, "exit 3; ./prog 1", "--max", "fsync=0").returncode == 3
    result = lab.c2sys("--load", "report.json", "--max", "fsync=0")
    assert result.returncode == 0 and "the command failed with status 3" in result.stdout
    assert shell(lab, "kill -9 $$; ./prog 1", "--max", "fsync=0").returncode == 137
    result = lab.c2sys("--load", "report.json", "--max", "fsync=0")
    assert result.returncode == 125 and "a signal ended the command" in result.stderr


def test_a_path_begins_in_the_code_that_the_user_wrote(lab):
    (lab.folder / "site-packages").mkdir()
    (lab.folder / "site-packages/runner.py").write_text("import job\ndef run():\n    job.save()\nrun()\n")
    (lab.folder / "job.py").write_text("import os\ndef save():\n    os.getppid()\n")
    shell(lab, f"PYTHONPATH=$PWD exec {sys.executable} -S site-packages/runner.py", "--max", "fsync=0")
    result = lab.c2sys("--load", "report.json", "--max", "getppid=0")
    assert "from py:job.save (job.py:3)" in unwrapped(result.stdout)


def test_merged_runs_are_one_call_each(lab):
    for count in (3, 7):
        shell(lab, f"./prog {count}", "-e", "fsync", name=f"{count}.json")
    assert lab.c2sys("--load", "3.json", "7.json", "--max", 7, "--json", "both.json").returncode == 0
    result = lab.c2sys("--load", "both.json", "3.json", "--max", 6)
    assert result.returncode == 123 and "in 1 of 3 runs; the worst made 7" in result.stdout
    against_both = ("--baseline", "both.json", "--max-growth", 39)
    assert [lab.c2sys("--load", name, *against_both).returncode for name in ("3.json", "7.json")] == [0, 123]


def test_the_api_judges_a_run_with_its_python_lines(lab):
    (lab.folder / "job.py").write_text("import os\ndef save():\n    os.getppid()\nsave()\n")
    with pytest.raises(c2sys.BudgetError, match=r"1 x getppid from .*py:job\.save \(job\.py:3\)") as raised:
        c2sys.trace(command=[sys.executable, "-S", "job.py"], cwd=lab.folder, max="getppid=0")
    report = raised.value.report
    report.check("getppid=1")
    with pytest.raises(c2sys.BudgetError, match="the run broke --max 5"):
        report.check(5)


@pytest.mark.explains
def test_a_child_that_ends_just_after_the_command_counts(lab):
    assert shell(lab, "./prog 3 late", "--max", "fsync=3", "--max", "fsync=2").returncode == 123
    assert verdicts(lab.report()) == [("the run", "fsync", 3, True), ("the run", "fsync", 3, False)]


def test_a_descendant_that_lives_on_lets_no_budget_pass(lab):
    result = shell(lab, "./prog 3 daemon", "--max", "fsync=3")
    assert result.returncode == 125 and "prog was still running when the survey ended" in result.stderr
    assert lab.c2sys("--load", "report.json", "--max", "fsync=2").returncode == 123
    assert lab.c2sys("--load", "report.json", "--baseline", "report.json", "--no-new-syscalls").returncode == 125


def test_a_command_that_outlasts_the_duration_is_not_judged(lab):
    result = shell(lab, "sleep 0.5; ./prog 1", "-d", "10ms", "--max", "fsync=0")
    assert result.returncode == 125 and "give no -d" in result.stderr


@pytest.mark.explains
def test_a_syscall_that_never_returns_counts(lab):
    assert shell(lab, "./prog 0 killed; true", "--max", "kill=0").returncode == 123
    assert lab.report()["survey"]["unfinished"] == {"kill": 1}


@pytest.mark.explains
def test_an_attach_is_judged_over_its_time(lab):
    lab.compile("on_demand.c")
    server = lab.serve()
    with c2sys.attach(server.pid, engine=lab.engine, max="getppid=5") as tracing:
        ask(server, 5)
    assert [(check.observed, check.passed) for check in tracing.report.checks] == [(5, True)]
    assert lab.c2sys("-p", server.pid, "-d", "50ms", "--max", "getppid=0", "--json", "base.json").returncode == 0
    result = lab.c2sys("-p", server.pid, "-d", "20ms", "--baseline", "base.json", "--max-growth", 0)
    assert result.returncode == 125 and "the same -d" in result.stderr
    tracer = lab.attach(server.pid, "-d", "60s", "--max", "getppid=0")
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait(PATIENCE) == 125 and b"before the end of its -d" in tracer.stderr.read()


def test_an_attach_must_take_in_the_children_that_there_are(lab):
    lab.compile("on_demand.c")
    options = ("-p", lab.serve("./prog", "fork").pid, "-d", "20ms", "--max", "fsync=0")
    result = lab.c2sys(*options)
    assert result.returncode == 125 and "add --children" in result.stderr
    assert lab.c2sys(*options, "--children").returncode == 0


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("--max 5@main", "drop the @"),
        ("--max 5 --no-follow", "leaves out its children"),
        ("--max 5 --profile", "name a FUNC"),
        ("--max 5 --overhead 5", "drop --overhead"),
        ("--max fsync=0 -e read", "widen or drop -e"),
        ("--max sync=0 -P *.log", "drop -P"),
        ("--max exit_group=0", "when it returns"),
    ],
)
def test_what_cannot_be_decided_is_refused_before_the_command_runs(lab, options, advice):
    assert_refused(lab.c2sys(*options.split(), "--", "touch", "ran"), advice)
    assert not (lab.folder / "ran").exists()


def test_a_verdict_says_that_only_some_files_were_counted(lab):
    result = shell(lab, "./prog 1", "-P", "*.log", "--max", "fsync=0")
    assert result.returncode == 0 and "only the syscalls on *.log are counted" in unwrapped(result.stderr)


def test_a_survey_and_functions_are_not_compared(lab):
    shell(lab, "./prog 1", name="survey.json")
    shell(lab, "./prog 1", "flush_all", name="calls.json")
    assert_refused(lab.c2sys("--baseline", "calls.json", "--", "true"), "it is no survey")
    assert_refused(lab.c2sys("--baseline", "survey.json", "--load", "calls.json"), "it is a survey")


def test_a_saved_survey_with_a_gap_passes_nothing(lab):
    shell(lab, "./prog 0")
    gaps = {
        "--no-follow": lambda report: report["runs"][0]["options"].update(follow=False),
        "record it again": lambda report: report["survey"].pop("unseen"),
        "su is set-user-ID": lambda report: report["warnings"].append(
            {"code": "untraced", "message": "su is set-user-ID", "function": None}
        ),
        "let go": lambda report: report["warnings"].append({"code": "released", "message": "let go", "function": None}),
    }
    for advice, spoil in gaps.items():
        report = lab.report()
        spoil(report)
        (lab.folder / "gap.json").write_text(json.dumps(report))
        with pytest.raises(c2sys.UsageError, match=advice):
            c2sys.load(lab.folder / "report.json", lab.folder / "gap.json").check("fsync=0")


def test_the_path_of_a_rare_syscall_outlasts_the_cap(monkeypatch):
    monkeypatch.setitem(CAPS, "stacks", 40)
    stacks = Stacks(keeps_slow=True)
    stacks.add((("main", "save"), "fsync"), 1)
    for number in range(1000):
        stacks.add((("main", f"f{number}"), "read"), 2, 1)
    assert [row.frames for row in stacks.finish() if row.syscall == "fsync"] == [["main", "save"]]
