"""Choosing the tests of `pytest --quick`, which must fit into CI's time on two slow CPUs."""

from collections import defaultdict
from zlib import crc32

DEFAULT = "auto"
ENGINES = [DEFAULT, "ptrace", "inline", "bpf"]
# The default is mostly the inline engine, which therefore needs few turns of its own.
TURNS = ["ptrace", "bpf", "ptrace", "bpf", "ptrace", "bpf", "inline"]
ALL_BUT_INLINE = (DEFAULT, "ptrace", "bpf")


def left_out(items):
    """Leave out the slow tests. Every other case runs on the default, and on the engine whose turn it is."""
    dropped = {item for item in items if item.get_closest_marker("slow")}
    for test, cases in _cases_by_test(item for item in items if item not in dropped).items():
        for number, runs in enumerate(cases.values(), start=crc32(test.__name__.encode())):
            is_marked = any(item.get_closest_marker("every_engine") for item in runs.values())
            kept = ALL_BUT_INLINE if is_marked else (DEFAULT, _turn(number))
            dropped |= {item for engine, item in runs.items() if engine not in kept}
    return dropped


def _turn(number):
    return TURNS[number % len(TURNS)]


def _cases_by_test(items):
    tests = defaultdict(lambda: defaultdict(dict))
    for item in items:
        case = dict(item.callspec.params) if hasattr(item, "callspec") else {}
        if engine := case.pop("each_lab", None) or case.pop("lab", None):
            tests[item.function][repr(case)][engine] = item
    return tests
