"""Metrics files that share node_exporter's folder have no series in common, and a job keeps its own."""

import pytest
from support import ask

ONE_JOB = "libc:exit libc:getppid -- true"
SURVEY = "-- true"


def series(text):
    found = {line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")}
    assert found
    return found


def series_of(lab, path, arguments):
    result = lab.c2sys("-o", "text", "--metrics", path, *arguments.split())
    assert result.returncode == 0, result.stderr
    return series(result.stdout if path == "-" else (lab.folder / path).read_text())


@pytest.mark.parametrize("job", [f"--max 99@libc:exit {ONE_JOB}", SURVEY])
def test_two_files_share_nothing_even_for_the_same_job(lab, job):
    assert not series_of(lab, "a.prom", job) & series_of(lab, "b.prom", job)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (ONE_JOB, "libc:getpgrp -- true"),
        (ONE_JOB, "libc:exit libc:getppid -- sleep 0"),
        (ONE_JOB, SURVEY),
        (SURVEY, "-- sleep 0"),
    ],
)
def test_two_jobs_share_nothing_even_on_stdout(lab, one, other):
    assert not series_of(lab, "-", one) & series_of(lab, "-", other)


def test_a_job_keeps_its_series_when_its_server_is_restarted_and_when_its_report_is_loaded(lab):
    lab.compile("on_demand.c")
    runs = []
    for _ in range(2):
        server = lab.serve()
        tracer = lab.attach(server.pid, "--metrics", "job.prom", "target")
        ask(server, 2)
        lab.finish(tracer)
        runs.append(series((lab.folder / "job.prom").read_text()))
    assert runs[0] == runs[1] == series_of(lab, "job.prom", "--load report.json")
    assert 'c2sys_tracing_seconds_total{file="job.prom",program="prog",functions="target"}' in runs[0]
