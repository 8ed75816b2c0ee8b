"""The hint about a slow trace names only what would be accepted, and lose nothing."""

import pytest

from c2sys.engines.catalog import engines
from c2sys.output.notices import slow_hint
from c2sys.protocol.messages import Slow
from c2sys.session.options import Options

FASTEST = next(name for name, engine in engines().items() if not engine.stops_threads)


@pytest.mark.parametrize(
    ("given", "engine", "may_sample"),
    [
        ({}, FASTEST, True),
        ({"max": [7]}, FASTEST, False),
        ({"baseline": "old.json", "max_growth": 0}, FASTEST, False),
        ({"tree": True}, None, True),
        ({"html": "page.html"}, None, True),
        ({"overhead": 50}, None, False),
        ({"verbose": True, "max": [7]}, None, False),
    ],
)
def test_the_remedies_fit_the_options(given, engine, may_sample):
    options = Options(["f"], [1], **given)
    hint = slow_hint(Slow(900, 1000), options.faster_engine(), options.may_sample)
    assert (f"--engine {engine}" in hint) if engine else ("--engine" not in hint), hint
    assert ("--overhead 5" in hint) == may_sample, hint


@pytest.mark.parametrize("name", engines())
def test_an_engine_that_needs_root_is_named_so(name):
    assert ("as root" in slow_hint(Slow(900, 1000), name, False)) == engines()[name].needs_root
