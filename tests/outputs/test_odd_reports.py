"""Whatever a loaded report says of time, it is refused or it can be shown."""

import copy
import json

import pytest
from timed_reports import KEYS, QUICK, SYNC, function, report

import c2sys
from c2sys.output import metrics
from c2sys.output.page import document as page
from c2sys.report.codec import Malformed, decoder
from c2sys.report.consistency import verify

ODD = [None, 0, 2**62, "", "\x1b<i>\ud800", "9999-12-31T23:59:59Z", "0001-01-01", [], [""], {}, {"": 0}, {"<i>": 2**62}]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list) and key != "latency_ns":
            yield from places(value[key])


@pytest.mark.parametrize("part", ["causes", "slowest", "labels"])
def test_each_value_replaced(part):
    document = json.loads(json.dumps(report(function("f", [KEYS, SYNC]), function("g", [QUICK])).to_json()))
    for place, key in list(places(document["functions"][0][part])):
        kept = place[key]
        for odd in ODD:
            place[key] = copy.copy(odd)
            try:
                verify(loaded := decoder(c2sys.Report)(document))
            except Malformed:
                continue
            texts = [str(loaded), page.render(loaded), metrics.render(loaded)]
            assert b"\x1b" not in "".join(texts).encode() and "<i>" not in texts[1]
        place[key] = kept
