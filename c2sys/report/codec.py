"""Between the model's dataclasses and parsed JSON, guided by their annotations."""

import types
from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields, is_dataclass
from functools import cache, partial
from typing import Any, Union, get_args, get_origin, get_type_hints

from c2sys.report.histogram import LARGEST_COUNT, LARGEST_VALUE, Bucket, Histogram, bucket_of, decode_buckets
from c2sys.report.model import SCHEMA, Report, Signed

Decoder = Callable[[Any], Any]


class Malformed(ValueError):
    """A value of the wrong form. Its place is filled in on the way out."""

    def __init__(self, problem: str, place: str = "") -> None:
        super().__init__(problem)
        self.problem, self.place = problem, place

    def __str__(self) -> str:
        return f"{self.place.lstrip('.') or 'the report'} {self.problem}"


def to_json(report: Report) -> dict[str, Any]:
    return {"schema": SCHEMA, **encode(report)}


def encode(value: Any) -> Any:
    if isinstance(value, list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, Histogram):
        return value.to_json()
    if is_dataclass(value):
        return {
            field.name: encode(getattr(value, field.name))
            for field in fields(value)
            if not (field.metadata and getattr(value, field.name) == field.default)
        }
    return value


@cache
def decoder(kind: Any) -> Decoder:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (types.UnionType, Union):
        present = decoder(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        return partial(_list, decoder(arguments[0]))
    if origin is dict:
        return partial(_dict, decoder(arguments[1]))
    simple: dict[Any, Decoder] = {int: _whole, float: _number, str: _text, bool: _flag, Histogram: _histogram}
    simple[Signed] = _signed
    if kind in simple:
        return simple[kind]
    hints = get_type_hints(kind)
    members = [
        (field.name, decoder(hints[field.name]), field.default is field.default_factory is MISSING)
        for field in fields(kind)
    ]
    return partial(_record, kind, members)


def _expect(condition: bool, what: str) -> None:
    if not condition:
        raise Malformed(f"is not {what}")


def _inside(place: str | int, decode: Decoder, value: Any) -> Any:
    try:
        return decode(value)
    except Malformed as error:
        error.place = (f"[{place}]" if isinstance(place, int) else f".{place[:60]}") + error.place
        raise


def _whole(value: Any) -> int:
    if type(value) is float and value.is_integer():
        value = int(value)
    _expect(type(value) is int and 0 <= value < 2**80, "a whole number of zero or more")
    return int(value)


def _signed(value: Any) -> int:
    number = _number(value)
    _expect(isinstance(number, int), "a whole number")
    return int(number)


def _number(value: Any) -> float:
    _expect(type(value) in (int, float) and abs(value) < 2**80, "a number")
    return int(value) if value == int(value) else float(value)


def _text(value: Any) -> str:
    _expect(isinstance(value, str), "a string")
    return str(value if value.isascii() else value.encode("utf-8", "backslashreplace").decode())


def _flag(value: Any) -> bool:
    _expect(isinstance(value, bool), "true or false")
    return bool(value)


def _list(decode: Decoder, value: Any) -> list[Any]:
    _expect(isinstance(value, list), "a list")
    return [_inside(index, decode, item) for index, item in enumerate(value)]


def _dict(decode: Decoder, value: Any) -> dict[str, Any]:
    _expect(isinstance(value, dict), "an object")
    return {_text(key): _inside(key, decode, item) for key, item in value.items()}


def _record(kind: Any, members: list[tuple[str, Decoder, bool]], value: Any) -> Any:
    _expect(isinstance(value, dict), "an object")
    found = {}
    for name, decode, required in members:
        if name in value:
            found[name] = _inside(name, decode, value[name])
        elif required:
            raise Malformed("is missing", f".{name}")
    return kind(**found)


@dataclass
class _SavedHistogram:
    """The keys of a histogram that are read; the others are derived from these."""

    count: int
    sum: int
    min: int | None
    max: int | None
    log2: list[Bucket]
    hdr: str | None


def _histogram(value: Any) -> Histogram:
    saved: _SavedHistogram = decoder(_SavedHistogram)(value)
    try:
        buckets = decode_buckets(saved.hdr) if saved.hdr else {}
    except ValueError as error:
        raise Malformed(str(error), ".hdr") from None
    histogram = Histogram(saved.count, saved.sum, saved.min, saved.max, buckets)
    if not _is_coherent(histogram) or _in_use(saved.log2) != _in_use(histogram.log2):
        raise Malformed("contradicts itself: count, sum, min, max, log2 and hdr disagree")
    return histogram


def _in_use(buckets: list[Bucket]) -> set[Bucket]:
    return {bucket for bucket in buckets if bucket.count}


def _is_coherent(histogram: Histogram) -> bool:
    count, low, high, buckets = histogram.count, histogram.min, histogram.max, histogram.buckets
    if count != sum(buckets.values()) or count > LARGEST_COUNT:
        return False
    if low is None or high is None or not count:
        return low is None and high is None and count == histogram.sum == 0
    return (
        high <= LARGEST_VALUE
        and (bucket_of(low), bucket_of(high)) == (min(buckets), max(buckets))
        and low * count <= histogram.sum <= high * count
    )
