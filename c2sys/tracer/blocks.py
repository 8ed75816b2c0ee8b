"""A tracer that stays for the life of a Python process, and serves its blocks one after another."""

from c2sys.engines.ptrace.engine import PtraceEngine
from c2sys.protocol.channel import Channel
from c2sys.protocol.journal import Journal
from c2sys.protocol.messages import Part, Take
from c2sys.protocol.request import Request
from c2sys.symbols.modules import Library
from c2sys.tracee import attach
from c2sys.tracer.supervisor import Supervisor


class BlockSupervisor(Supervisor):
    """Traces one thread from the start of a block to its end. `files` are those that earlier blocks have read."""

    def __init__(self, channel: Channel, request: Request, journal: Journal, files: Library) -> None:
        super().__init__(channel, request, PtraceEngine, journal)
        self._targets.libraries.files = files

    def _attach(self, attacher: attach.Attacher) -> None:
        """Seize the one thread. It is waiting to hear that tracing has begun, so an interrupt breaks nothing."""
        assert self._request.thread
        thread = attacher.seize_one(self._request.pids[0], self._request.thread)
        self._targets.family.instrument(thread.space, None)
        self._targets.libraries.update(thread.space, thread.tid)
        self._tasks.interrupt(thread)
        self._announce(None)

    def _on_messages(self, messages: list[object]) -> None:
        for key, name in [message for message in messages if isinstance(message, Take)]:
            self._reporter.consult_dwarf()
            report = self._reporter.report()
            report.functions = [report[key]]
            report.warnings = [caveat for caveat in report.warnings if caveat.function in (None, key)]
            report.functions[0].name = name
            self._entries.blocks.remove(key)
            self._recorder.forget(key)
            self._channel.post(Part(report))
            self._channel.flush(wait=True)
