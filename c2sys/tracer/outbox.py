"""What goes to the front process during a run: events, the count of programs, and a hint if stops cost too much."""

import threading
from time import monotonic_ns

from c2sys.base.units import SECOND
from c2sys.engines.catalog import PTRACE, may_stop_threads
from c2sys.linux import procfs
from c2sys.protocol.channel import Channel
from c2sys.protocol.messages import Event, Events, Programs, Ready, Slow
from c2sys.protocol.request import Mode, Request
from c2sys.tracee.tasks import Tasks
from c2sys.tracer.recorder import Recorder

_BACKLOG_LIMIT = 4 << 20
_MOST_WAITING = 20_000
_PACE_PERIOD = SECOND // 2


class Outbox:
    """Sends news in batches, without ever waiting. When the front process falls behind, events are dropped."""

    def __init__(self, channel: Channel, request: Request, recorder: Recorder, tasks: Tasks) -> None:
        self._channel = channel
        self._request = request
        self._recorder = recorder
        self._tasks = tasks
        self._programs: dict[str, int] = {}
        # Calls begin while an attach goes on. Their lines wait for its announcement, which a full pipe would hold up.
        self._is_announced = False
        self._waiting: list[Event] = []
        # While a hint may be due: the time, the targets' delay and the tracer's wait for a CPU, as this period began.
        self._pace: tuple[int, int, int] | None = None

    @property
    def is_congested(self) -> bool:
        return self._channel.backlog > _BACKLOG_LIMIT

    @property
    def counts_by_stops(self) -> bool:
        """Say whether the ptrace engine is at work. Without it, stops come only as programs and libraries do."""
        return self._request.stops_every_call or self._recorder.engines[PTRACE] > 0

    @property
    def has_news(self) -> bool:
        return bool(self._waiting) or self._recorder.has_events

    def announce(self, ready: Ready) -> None:
        """Say that tracing has begun. No event goes out before that."""
        self._is_announced = True
        self._watch_pace()
        self._channel.post(ready)

    def send(self, now: int, always: bool = False) -> None:
        self._channel.flush()
        self._send_events(now, always)
        programs = dict((+self._recorder.engines).most_common())
        if programs != self._programs:  # They are part of the report, and so are never dropped.
            self._programs = programs
            self._channel.post(Programs(programs))

    def _send_events(self, now: int, always: bool) -> None:
        recorder = self._recorder
        events, self._waiting = self._waiting + recorder.take_events(), []
        if not self._is_announced:
            self._waiting = events[:_MOST_WAITING]
            recorder.dropped_events += len(events) - len(self._waiting)
        elif self.is_congested:
            recorder.dropped_events += len(events)
        elif events or recorder.dropped_events or always:
            self._channel.post(Events(events, recorder.dropped_events, now))
            recorder.dropped_events = 0

    def _watch_pace(self) -> None:
        """Begin a period of measuring what the stops cost, unless the user could do nothing about it."""
        request = self._request
        is_hopeless = request.thread or (request.mode is Mode.SURVEY and request.is_command)
        if may_stop_threads(request.engine) and request.overhead is None and not is_hopeless:
            self._pace = (monotonic_ns(), self._tasks.total_delay, _own_wait())

    def hint_if_slow(self, now: int) -> None:
        """At the end of a period, tell the front process if stops have taken half of it. That is done only once."""
        if self._pace is None or now < self._pace[0] + _PACE_PERIOD:
            return
        start, delay_before, waited_before = self._pace
        delay = self._tasks.total_delay - delay_before
        # A stop is timed from when the tracer sees it. On a busy machine that leaves out the tracer's wait for a CPU.
        if self.counts_by_stops and 2 * delay >= now - start - (_own_wait() - waited_before) > 0:
            self._pace = None
            self._channel.post(Slow(delay, now - start))
        else:
            self._watch_pace()


def _own_wait() -> int:
    try:
        return procfs.time_waited(threading.get_native_id())
    except OSError:
        return 0  # This kernel keeps no such record.
