"""The hint about a slow trace names only what would be accepted, and help."""

import pytest

from c2sys.output.notices import slow_hint
from c2sys.protocol.messages import Slow
from c2sys.session.options import Options


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({}, "using --engine bpf (as root) or adding --overhead 5"),
        ({"engine": "ptrace"}, "dropping --engine ptrace or adding --overhead 5"),
        ({"engine": "ptrace", "max": [7]}, "dropping --engine ptrace"),
        ({"engine": "ptrace", "baseline": "old.json", "max_growth": 0}, "dropping --engine ptrace"),
        ({"engine": "ptrace", "flow": True, "max": [7]}, "dropping --flow and --engine ptrace"),
        ({"tree": True}, "adding --overhead 5"),
        ({"functions": [], "engine": "ptrace"}, "dropping --engine ptrace or adding --overhead 5"),
        ({"spawned": True, "max": [7]}, "dropping --spawned"),
        ({"functions": []}, "adding --overhead 5"),
        ({"functions": ["py:a.f"], "tree": True}, None),
    ],
)
def test_the_remedies_fit_the_options(given, advice):
    options = Options(**{"functions": ["f"], "pids": [1]} | given)
    hint = slow_hint(Slow(900, 1000), options.avoidable_stops(), options.may_sample)
    assert hint.partition("; ")[2] == (f"{advice} costs far less" if advice else "")
