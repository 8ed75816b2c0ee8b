"""Trace-event JSON for Perfetto, written as the events come."""

import json
from collections.abc import Iterator
from typing import Any

from c2sys.output.arguments import arguments_text, discreet_arguments_text
from c2sys.output.files import Destination
from c2sys.output.live import result_text
from c2sys.protocol.messages import CallEnded, Event, SyscallEnded

_REMEMBERED_TRACKS = 10_000


class Timeline:
    """Writes a trace-event file that grows out of sight, and reaches its destination at `finish`."""

    def __init__(self, destination: Destination, shows_data: bool) -> None:
        self._arguments_text = arguments_text if shows_data else discreet_arguments_text
        self.destination = destination
        self._prefix = '{"displayTimeUnit": "ns", "traceEvents": [\n'
        self._names: dict[tuple[int, int], str] = {}

    def add(self, events: list[Event]) -> None:
        if records := [json.dumps(record) for event in events for record in self._records(event)]:
            self.destination.write(self._prefix + ",\n".join(records))
            self._prefix = ",\n"

    def finish(self) -> None:
        self.destination.write(("" if self._prefix == ",\n" else self._prefix) + "\n]}\n")
        self.destination.commit()

    def _records(self, event: Event) -> Iterator[dict[str, Any]]:
        details: dict[str, Any]
        if isinstance(event, SyscallEnded):
            details = {"arguments": self._arguments_text(event.arguments), "result": result_text(event.result)}
            yield _slice(event, event.name, "syscall", event.elapsed, details)
        elif isinstance(event, CallEnded):
            details = {"syscalls": event.syscall_count, "outcome": event.outcome}
            if event.label is not None:
                details["label"] = event.label
            if event.left_out:  # Its syscalls lie where they truly were, so the slice must have its whole length.
                details["latency_ns"] = event.latency
            whole = event._replace(start=event.start - event.left_out)
            yield _slice(whole, event.function, "call", event.left_out + event.latency, details)
            yield from self._name_track(event)

    def _name_track(self, call: CallEnded) -> Iterator[dict[str, Any]]:
        name = f"goroutine {call.goroutine:#x}" if call.goroutine else call.thread_name
        if self._names.get((call.pid, _track(call))) != name:
            if len(self._names) > _REMEMBERED_TRACKS:
                self._names.clear()
            self._names[call.pid, _track(call)] = name
            yield {"ph": "M", "name": "thread_name", "pid": call.pid, "tid": _track(call), "args": {"name": name}}


def _track(event: CallEnded | SyscallEnded) -> int:
    """A goroutine has a track of its own, numbered above every thread id."""
    return 1 << 30 | event.goroutine >> 4 & 0x3FFFFFFF if event.goroutine else event.tid


def _slice(
    event: CallEnded | SyscallEnded, name: str, category: str, length: int, details: dict[str, Any]
) -> dict[str, Any]:
    return {
        "ph": "X",
        "name": name,
        "cat": category,
        "pid": event.pid,
        "tid": _track(event),
        "ts": event.start / 1000,
        "dur": length / 1000,
        "args": details,
    }
