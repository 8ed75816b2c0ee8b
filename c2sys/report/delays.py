"""What tracing added to the latency of one function's calls, and how far that can be taken out again."""

from c2sys.base.units import MICROSECOND
from c2sys.report.histogram import Histogram
from c2sys.report.model import Function

# A corrected median under this share of the measured one is mostly the error of the correction.
SWAMPED_BELOW = 0.2
# With more than this share of calls whose delay is unknown, there is no corrected latency.
MOST_UNKNOWN_DELAYS = 0.02
# A stopped call has two stops or more, and no machine makes them in less.
_LEAST_DELAY = MICROSECOND

Correction = tuple[Histogram | None, int | None]


class Delays:
    """Sums the delays of the calls that were stopped. The other calls have none, and are not given to it.

    In a run that `may_mix` both kinds, null must mean that no call was stopped, so a rough sum stands in for an
    unknown one.
    """

    def __init__(self, may_mix: bool) -> None:
        self._may_mix = may_mix
        self._corrected = Histogram()
        self._sum = 0
        # The calls whose delay is unknown, and their summed latency. They are in neither of the two above.
        self._unknown_calls = self._unknown_ns = 0
        # Whether some of the sum belongs to no call in particular, and whether a merged report lacked its own.
        self._has_loose_time = self._is_lost = False

    def add_call(self, latency: int, delay: int | None) -> None:
        if delay is None:
            self._unknown_calls += 1
            self._unknown_ns += latency
        else:
            self._corrected.record(max(latency - delay, 0))
            self._sum += min(delay, latency)

    def add_time(self, ns: int) -> None:
        """Add a delay that cannot be taken out of any one call."""
        self._has_loose_time = True
        self._sum += ns

    def absorb(self, function: Function, was_stopped: bool) -> None:
        """Add a saved entry. If its calls are known to have been stopped, a null there means an unknown delay."""
        if function.tracing_ns is None:
            self._is_lost |= was_stopped
        elif function.corrected_latency_ns is None:
            self.add_time(function.tracing_ns)
        else:
            self._corrected.add(function.corrected_latency_ns)
            self._sum += function.tracing_ns

    def finish(self, latency: Histogram) -> Correction:
        """Return the corrected latency and the time that tracing added, given the latency of all calls."""
        stopped = self._corrected.count + self._unknown_calls
        if self._is_lost or not latency.count or not (stopped or self._has_loose_time):
            return None, None
        if stopped == latency.count and not self._has_loose_time:
            if self._unknown_calls <= MOST_UNKNOWN_DELAYS * stopped:
                return self._correction(latency)
            if not self._may_mix:
                return None, None
        return None, min(self._rough_sum(), latency.sum)

    def _correction(self, latency: Histogram) -> Correction:
        corrected, tracing_ns = self._corrected.copy(), self._sum
        if unknown := self._unknown_calls:
            # They take the median of the others, but never more time than they were measured to take.
            typical = min(corrected.p50 or 0, self._unknown_ns // unknown)
            corrected.record(typical, unknown)
            tracing_ns += self._unknown_ns - typical * unknown
        is_swamped = (corrected.p50 or 0) <= SWAMPED_BELOW * (latency.p50 or 0)
        return None if is_swamped else corrected, tracing_ns

    def _rough_sum(self) -> int:
        """An unknown delay is taken to be the mean of the known ones."""
        mean = self._sum // self._corrected.count if self._corrected.count else 0
        return self._sum + min(max(mean, _LEAST_DELAY) * self._unknown_calls, self._unknown_ns)
