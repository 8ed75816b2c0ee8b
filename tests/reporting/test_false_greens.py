"""Budgets that would pass without having looked."""

import pytest
from reports import make_report

from c2sys.report.model import Caveat


def test_a_function_of_the_baseline_that_has_vanished_fails(lab):
    report = make_report([({"read": 1}, 1)], name="kv_put")
    report.save(lab.folder / "new.json")
    report.functions += make_report([({"read": 1}, 1)], name="kv_get").functions
    report.save(lab.folder / "old.json")
    result = lab.c2sys("--baseline", "old.json", "--max-growth", 0, "--html", "page.html", "--load", "new.json")
    assert result.returncode == 123 and "FAILED: kv_get broke --max-growth 0: it ran in the baseline" in result.stdout
    assert "<td>vanished</td>" in (lab.folder / "page.html").read_text()


@pytest.mark.parametrize(
    ("budget", "advice"),
    [("%stat=0", "%%stat"), ("%lstat=0", "%%stat"), ("open=0", "openat"), ("%%stat=9", None), ("%file=9", None)],
)
def test_a_budget_that_misses_todays_syscalls_is_warned_of(lab, budget, advice):
    make_report([({"newfstatat": 1}, 1)]).save(lab.folder / "run.json")
    result = lab.c2sys("-o", "text", "--max", budget, "--load", "run.json")
    assert result.returncode == 0
    assert advice in result.stderr if advice else not result.stderr


def test_spawned_work_is_named_beside_the_verdict(lab):
    report = make_report([({"clone3": 1}, 1)])
    report.warnings += [Caveat("spawned", "f starts a thread", "f"), Caveat("inlined", "f is inlined", "f")]
    report.save(lab.folder / "run.json")
    result = lab.c2sys("--max", "fsync=0", "--load", "run.json")
    verdict, warning = result.stdout.splitlines()[-2:]
    assert (result.returncode, verdict[:5], warning) == (0, "ok: f", "  warning: f starts a thread")
