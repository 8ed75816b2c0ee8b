"""One cause is one finding."""

import pytest
from timed_reports import server

from c2sys.output.findings import sentences
from c2sys.output.page import document
from c2sys.report.files import Findings
from c2sys.report.model import Finding


def found(kind, *places, moved=0):
    findings = Findings(1)
    for path, stack, count in places:
        findings.add(kind, (path, tuple(stack.split())), count, moved * count)
    return findings.finish()


@pytest.mark.parametrize(
    ("kind", "moved", "expected"),
    [
        ("repeated", 0, "12 paths, such as /11, were opened or examined again and again, 186 times"),
        ("failed-lookups", 0, "186 look-ups found no file, such as /11"),
        ("small-reads", 1, "186 reads of 12 files, such as /11, got 1 byte each"),
        ("small-writes", 2, "186 writes to 12 files, such as /11, carried 2 bytes each"),
    ],
)
def test_the_same_code_on_many_files(kind, moved, expected):
    places = [(f"/{number}", f"f step{number} load find syscall", 10 + number) for number in range(12)]
    report = server()
    report["serve"].files, report["serve"].findings = [], found(kind, *places, moved=moved)
    assert len(report["serve"].findings) == 12
    assert sentences(report["serve"].findings) == [f"{expected}, from ... > load > find > syscall"]
    assert str(report).count("such as") == document.render(report).count("such as") == 1


def test_one_missing_file_from_many_places():
    findings = found("failed-lookups", ("/conf", "f a open", 20), ("/conf", "f b open", 10))
    assert sentences(findings) == ["30 look-ups found no file, such as /conf, from 2 call paths, such as f > a > open"]


def test_different_wrappers_of_one_caller():
    findings = found("repeated", ("/a", "f scan stat", 20), ("/b", "f scan fopen open", 10))
    assert sentences(findings)[0].endswith("30 times, from f > scan")


def test_different_causes_stay_apart_though_they_share_a_helper():
    places = [
        ("/log", "f log put fflush _IO_file_write write", 20),
        ("/db", "f save put fflush _IO_file_write write", 10),
    ]
    findings = found("small-writes", *places) + found("repeated", places[0])
    assert sorted(sentences(findings)) == sorted(each.message for each in findings)


def test_odd_findings_of_a_loaded_report_are_shown_as_they_are():
    odd = [Finding("new", 10, "/a", ["f"], "a"), Finding("repeated", 0, "/a", ["f"], "b")] * 2
    assert sentences([*odd, Finding(None, 5, None, None, "c", other=True)]) == list("ababc")
