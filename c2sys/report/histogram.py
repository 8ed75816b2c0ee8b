"""A distribution: exact count, sum, extremes and log2 buckets, and percentiles to three digits."""

import base64
import binascii
import struct
import zlib
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate, compress
from typing import Any

LARGEST_VALUE = 2**53 - 1
LARGEST_COUNT = 2**62
EXPANDED_LIMIT = 1 << 20
_DIGITS = 3
_PRECISION_BITS = 11  # HdrHistogram's 2048 sub-buckets, which three digits need.


@dataclass(frozen=True)
class Bucket:
    """The number of values from `low` to `high`, both included."""

    low: int
    high: int
    count: int


@dataclass
class Histogram:
    """Sparse, with HdrHistogram's buckets: thousands of functions each need three of these."""

    count: int = 0
    sum: int = 0
    min: int | None = None
    max: int | None = None
    buckets: dict[int, int] = field(default_factory=dict, repr=False)

    def record(self, value: int, times: int = 1) -> None:
        self.count += times
        self.sum += value * times
        if self.min is None or value < self.min:
            self.min = value
        if self.max is None or value > self.max:
            self.max = value
        low = bucket_of(value)
        self.buckets[low] = self.buckets.get(low, 0) + times

    def add(self, other: "Histogram") -> None:
        self.count += other.count
        self.sum += other.sum
        self.min = min((end for end in (self.min, other.min) if end is not None), default=None)
        self.max = max((end for end in (self.max, other.max) if end is not None), default=None)
        for low, times in other.buckets.items():
            self.buckets[low] = self.buckets.get(low, 0) + times

    def without(self, part: "Histogram") -> "Histogram":
        """Return the values that are not in `part`. Their extremes are right to three digits."""
        buckets = {low: left for low, times in self.buckets.items() if (left := times - part.buckets.get(low, 0)) > 0}
        if not buckets:
            return Histogram()
        least, most = max(min(buckets), self.min or 0), min(max(buckets) + _width(max(buckets)) - 1, self.max or 0)
        return Histogram(sum(buckets.values()), self.sum - part.sum, least, most, buckets)

    def copy(self) -> "Histogram":
        return Histogram(self.count, self.sum, self.min, self.max, dict(self.buckets))

    def percentile(self, percent: float) -> int | None:
        """The smallest value that this share of the values does not exceed."""
        if self.max is None:
            return None
        lows = sorted(self.buckets)
        rank = -(-self.count * round(percent * 1000) // 100_000)
        low = lows[bisect_left(list(accumulate(self.buckets[low] for low in lows)), rank)]
        return min(low + _width(low) - 1, self.max)

    @property
    def mean(self) -> float | None:
        return self.sum / self.count if self.count else None

    @property
    def p50(self) -> int | None:
        return self.percentile(50)

    @property
    def p90(self) -> int | None:
        return self.percentile(90)

    @property
    def p99(self) -> int | None:
        return self.percentile(99)

    @property
    def p999(self) -> int | None:
        return self.percentile(99.9)

    @property
    def log2(self) -> list[Bucket]:
        """DTrace's quantize, from the first bucket in use to the last."""
        if self.min is None or self.max is None:
            return []
        counts = dict.fromkeys(range(self.min.bit_length(), self.max.bit_length() + 1), 0)
        for low, times in self.buckets.items():
            counts[low.bit_length()] += times
        return [Bucket(1 << bits >> 1, (1 << bits) - 1, times) for bits, times in counts.items()]

    @property
    def hdr(self) -> str:
        from hdrh.histogram import HdrHistogram  # Here, for start-up time.

        encoder = HdrHistogram(1, LARGEST_VALUE, _DIGITS)
        for low, times in self.buckets.items():
            encoder.record_value(low, times)
        text = str(encoder.encode().decode())
        del encoder.encoder  # A reference cycle would keep its 400 kB of counts until the next collection.
        return text

    def to_json(self) -> dict[str, Any]:
        keys = ("count", "sum", "min", "max", "mean", "p50", "p90", "p99", "p999")
        return {key: getattr(self, key) for key in keys} | {"log2": [vars(row) for row in self.log2], "hdr": self.hdr}


def bucket_of(value: int) -> int:
    shift = value.bit_length() - _PRECISION_BITS
    return value >> shift << shift if shift > 0 else value


def _width(low: int) -> int:
    return 1 << max(0, low.bit_length() - _PRECISION_BITS)


def decode_buckets(hdr: str) -> dict[int, int]:
    """The buckets of an `hdr` string. Raises ValueError."""
    from hdrh.histogram import HdrHistogram  # Here, for start-up time.

    _check_expansion(hdr)
    try:
        decoded = HdrHistogram.decode(hdr)
    except Exception as error:  # The library's errors have no common base.
        raise ValueError("is not an HdrHistogram") from error
    del decoded.encoder
    if not decoded.total_count:
        return {}
    first, last = (decoded.get_counts_array_index(end) for end in (decoded.min_value, decoded.max_value))
    counts = memoryview(decoded.counts).cast("B").cast("Q")
    return {
        decoded.get_value_from_index(index): counts[index]
        for index in compress(range(first, last + 1), counts[first : last + 1])
    }


def _check_expansion(hdr: str) -> None:
    """The library inflates and allocates whatever the string asks for."""
    try:
        inflater = zlib.decompressobj()
        payload = inflater.decompress(base64.b64decode(hdr, validate=True)[8:], EXPANDED_LIMIT)
        _, _, _, digits, lowest, highest = struct.unpack_from(">IIIIQQ", payload)
    except (binascii.Error, zlib.error, struct.error, ValueError) as error:
        raise ValueError("is not an HdrHistogram") from error
    if inflater.unconsumed_tail:
        raise ValueError(f"expands past the limit of {EXPANDED_LIMIT >> 20} MiB")
    if (digits, lowest) != (_DIGITS, 1) or highest >= 2**63:
        raise ValueError("is not a histogram of three significant digits")
