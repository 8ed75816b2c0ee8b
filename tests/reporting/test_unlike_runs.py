"""Reports whose options gave their numbers different meanings."""

import pytest
from reports import make_report
from support import assert_refused


def save(lab, name, **options):
    report = make_report([({"read": 1}, 5)])
    vars(report.runs[0].options).update(options)
    report.save(lab.folder / name)


@pytest.mark.parametrize("arguments", ["a.json b.json", "--baseline a.json b.json"])
def test_spawned_work_is_not_mixed_with_a_calls_own(lab, arguments):
    save(lab, "a.json", spawned=True)
    save(lab, "b.json")
    assert_refused(lab.c2sys("--load", *arguments.split()), "--spawned")


def test_labels_that_were_masked_differently_are_not_merged(lab):
    save(lab, "a.json", label="arg0", label_mask="[0-9]+")
    save(lab, "b.json", label="arg0")
    assert_refused(lab.c2sys("--load", "a.json", "b.json"), "--label-mask")
