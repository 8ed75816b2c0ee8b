"""Durations and amounts, as people type and read them."""

import re
from decimal import Decimal

from c2sys.errors import UsageError

MICROSECOND = 1_000
MILLISECOND = 1_000_000
SECOND = 1_000_000_000
LONGEST_DURATION = 365 * 24 * 3600 * SECOND

_UNITS = {
    "ns": 1,
    "us": MICROSECOND,
    "µs": MICROSECOND,
    "ms": MILLISECOND,
    "s": SECOND,
    "": SECOND,
    "m": 60 * SECOND,
    "min": 60 * SECOND,
    "h": 3600 * SECOND,
}


def parse_duration(value: str | float) -> int:
    """Return the nanoseconds in `10`, `1.5s`, `200ms` or `2m`. A bare number is seconds."""
    text = value.strip() if isinstance(value, str) else f"{value:.9f}"
    match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?([a-zµ]*)", text)
    if not match or match[2] not in _UNITS:
        raise UsageError(f"{value!r} is not a duration; try 10, 1.5s, 200ms or 2m")
    nanoseconds = Decimal(match[1]) * _UNITS[match[2]]
    if nanoseconds > LONGEST_DURATION:
        raise UsageError(f"the duration {value!r} is over the limit of a year; try a shorter one")
    return int(nanoseconds)


def format_duration(nanoseconds: float) -> str:
    for unit, size in (("s", SECOND), ("ms", MILLISECOND), ("us", MICROSECOND)):
        if nanoseconds >= 0.9995 * size:
            amount = nanoseconds / size
            return f"{amount:.1f} {unit}" if amount < 9.95 else f"{amount:.0f} {unit}"
    return f"{nanoseconds:.0f} ns"


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number} {noun}{'es' if noun.endswith('s') else 's'}"
