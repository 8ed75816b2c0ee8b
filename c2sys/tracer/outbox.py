"""Events on their way to the front process. When it falls behind they are dropped, and counted."""

from c2sys.protocol.channel import Channel
from c2sys.protocol.messages import Event, Events

_BACKLOG_LIMIT = 4 << 20
BATCH = 256


class Outbox:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.events: list[Event] = []
        self.dropped = 0
        self._reported = 0

    @property
    def is_congested(self) -> bool:
        return self.channel.backlog > _BACKLOG_LIMIT

    def send(self, now: int, always: bool = False) -> None:
        self.channel.flush()
        if self.is_congested:
            self.dropped += len(self.events)
        elif self.events or always or self.dropped > self._reported:
            self.channel.post(Events(self.events, self.dropped - self._reported, now))
            self._reported = self.dropped
        self.events.clear()
