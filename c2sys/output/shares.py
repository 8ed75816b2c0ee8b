"""Time as the shares of own code and of each kind of syscall."""

from collections.abc import Iterable, Mapping

OWN_CODE, OTHER_SYSCALLS = "own code", "other syscalls"
_LARGE_SHARE = 0.1


def parts_by_time(own_ns: int, syscalls: Mapping[str, int]) -> list[tuple[str, int]]:
    """List own code and each kind of syscall that took any time, the longest first."""
    parts = [(OWN_CODE, own_ns), *((name or OTHER_SYSCALLS, time) for name, time in syscalls.items())]
    return sorted((part for part in parts if part[1] > 0), key=lambda part: -part[1])


def counts_and_shares(latency: int, kinds: Iterable[tuple[str, int, int]], own: str = OWN_CODE) -> list[str]:
    """Name each kind of syscall with its count, and each large part with its share, the longest first.

    A kind is a name, a count and a time. The result is as in `fdatasync 80%`, `own code 15%`, `write x3`.
    """
    parts = [(time, (name or OTHER_SYSCALLS) + (f" x{count}" if count > 1 else "")) for name, count, time in kinds]
    spent = sum([time for time, _ in parts])
    # The syscalls of spawned threads overlap, so they can come to more than the latency.
    total = max(latency, spent, 1)
    least = _LARGE_SHARE * total
    if latency - spent >= least:
        parts.append((latency - spent, own))
    parts.sort(reverse=True)
    return [f"{name} {time / total:.0%}" if time >= least else name for time, name in parts]
