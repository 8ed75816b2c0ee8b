"""Holding one test's syscalls to its baseline."""

from collections import Counter
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from c2sys.base.text import printable
from c2sys.protocol.focus import IMPORTING, Origin, Tallied
from c2sys.pytest_plugin.baseline import Baseline, Known
from c2sys.pytest_plugin.entries import Path, entry_of, path_of, with_lines
from c2sys.report import culprits
from c2sys.report.sums import describe_syscalls

# How many of these it takes depends on when the other side sends. Python makes an ioctl to set a socket's timeout.
_RECEIVING = ("recvfrom", "recvmsg", "recvmmsg", "accept", "accept4", "ioctl")
_PATHS_PER_KIND = 3


class Verdict(NamedTuple):
    """Holds the text of a test's failure if it has one, and the new syscalls that were let pass."""

    failure: str | None = None
    excused: str | None = None


class Judge:
    """Fails a test for new kinds of syscall, and with `most_growth` for more syscalls."""

    def __init__(self, baseline: Baseline, most_growth: Fraction | None) -> None:
        self._baseline = baseline
        self._most_growth = most_growth

    def verdict(self, known: Known, tallied: Tallied, examples: int | None) -> Verdict:
        """A test with random `examples` fails only for a kind that it made at least once for each."""
        origins = {origin: row.count for origin, row in tallied.origins.items()}
        strict = self._failure(known, tallied, origins, None)
        if strict is None:
            return Verdict()
        taken_over = self._baseline.taken_over(known, set(map(path_of, origins)))
        has_same_imports = self._baseline.has_same_imports(known)
        own = {
            origin: count
            for origin, count in origins.items()
            if path_of(origin) not in taken_over and not _is_chance_import(origin, has_same_imports)
        }
        if failure := self._failure(known, tallied, own, examples):
            return Verdict(failure)
        fresh = _kinds(origins) - Counter(known.syscalls)
        is_notable = examples is None or fresh.keys() - known.syscalls.keys()
        return Verdict(excused=describe_syscalls(fresh) if is_notable else None)

    def _failure(self, known: Known, tallied: Tallied, origins: dict[Origin, int], examples: int | None) -> str | None:
        kinds = _kinds(origins)
        fresh = {
            name: count for name, count in kinds.items() if name not in known.syscalls and count >= (examples or 0)
        }
        if fresh:
            lines = [f"new syscalls since the baseline: {describe_syscalls(fresh)}"]
            lines += [line for name in fresh for line in _lines(origins, name)]
        elif examples is None and self._has_grown(known, kinds, tallied.peer_reads):
            before, after = _steady(known.syscalls), _steady(kinds)
            lines = [
                f"syscalls grew from {before.total()} to {after.total()}, past --syscall-max-growth "
                f"{float(self._most_growth or 0):g}; more than in the baseline: {describe_syscalls(after - before)}"
            ]
            lines += [line for name in after - before for line in _lines(_beyond(origins, known), name)]
        else:
            return None
        return "\n".join(map(printable, [*lines, "if that is right, record a new baseline with --syscall-report"]))

    def _has_grown(self, known: Known, kinds: Counter[str], peer_reads: int) -> bool:
        if self._most_growth is None:
            return False
        return _steady(kinds).total() - peer_reads > _steady(known.syscalls).total() * (1 + self._most_growth / 100)


def _is_chance_import(origin: Origin, has_same_imports: bool) -> bool:
    """A module that builds a cache on disk removes files when it is first imported on a machine."""
    is_import = any(name.startswith(IMPORTING) for name, _, _ in origin[1])
    return is_import and (not has_same_imports or origin[0].startswith("unlink"))


def _steady(kinds: dict[str, int]) -> Counter[str]:
    return Counter({name: count for name, count in kinds.items() if name not in _RECEIVING})


def _kinds(origins: dict[Origin, int]) -> Counter[str]:
    kinds = Counter[str]()
    for (name, _), count in origins.items():
        kinds[name] += count
    return kinds


def _beyond(origins: dict[Origin, int], known: Known) -> dict[Origin, int]:
    """Return the origins whose call path makes more syscalls than it did."""
    paths = Counter[Path]()
    for origin, count in origins.items():
        paths[path_of(origin)] += count
    grown = paths - Counter(known.paths)
    return {origin: count for origin, count in origins.items() if path_of(origin) in grown}


def _lines(origins: dict[Origin, int], name: str) -> list[str]:
    rows = [with_lines(origin, count) for origin, count in origins.items() if origin[0] == name]
    entry = replace(entry_of("", Tallied(), True, 0), stacks=rows)
    return [f"    {path}" for path in (culprits.heaviest(entry, {name: 0}) or ())[:_PATHS_PER_KIND]]
