"""Choosing the tests of `pytest --quick`, which must fit into CI's time on two slow CPUs."""

from collections import defaultdict

ENGINES = ["ptrace", "inline", "bpf"]


def left_out(items):
    """The slow tests, and of a test that has many cases, each case on all engines but one. They take turns."""
    dropped = {item for item in items if item.get_closest_marker("slow")}
    for cases in _cases_by_test(item for item in items if item not in dropped).values():
        turns = min(len(cases), len(ENGINES))
        for number, runs in enumerate(cases.values()):
            dropped |= {item for engine, item in runs.items() if (ENGINES.index(engine) - number) % turns}
    return dropped


def _cases_by_test(items):
    tests = defaultdict(lambda: defaultdict(dict))
    for item in items:
        case = dict(item.callspec.params) if hasattr(item, "callspec") else {}
        if (engine := case.pop("each_lab", None)) and not item.get_closest_marker("every_engine"):
            tests[item.function][repr(case)][engine] = item
    return tests
