"""Events on their way to the front process. When it falls behind they are dropped, and counted."""

from c2sys.protocol.channel import Channel
from c2sys.protocol.messages import Events, Programs
from c2sys.tracer.recorder import Recorder

_BACKLOG_LIMIT = 4 << 20


class Outbox:
    """Sends the recorder's events in batches, and its count of programs, without ever waiting."""

    def __init__(self, channel: Channel, recorder: Recorder) -> None:
        self._channel, self._recorder = channel, recorder
        self._programs: dict[str, int] = {}

    @property
    def is_congested(self) -> bool:
        return self._channel.backlog > _BACKLOG_LIMIT

    def send(self, now: int, always: bool = False) -> None:
        recorder = self._recorder
        self._channel.flush()
        if self.is_congested:
            recorder.dropped_events += len(recorder.events)
        elif recorder.events or recorder.dropped_events or always:
            self._channel.post(Events(recorder.masked_events(), recorder.dropped_events, now))
            recorder.dropped_events = 0
        recorder.events.clear()
        self._send_programs()

    def _send_programs(self) -> None:
        """They are part of the report, and so are never dropped."""
        programs = dict((+self._recorder.engines).most_common())
        if programs != self._programs:
            self._programs = programs
            self._channel.post(Programs(programs))
