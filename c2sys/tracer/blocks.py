"""A tracer that stays for the life of a Python process, and serves its blocks one after another."""

from c2sys.engines.ptrace.block import BlockHooks
from c2sys.engines.ptrace.engine import PtraceEngine
from c2sys.engines.ptrace.kept import Kept
from c2sys.protocol.channel import Channel
from c2sys.protocol.focus import Tallied
from c2sys.protocol.journal import Journal
from c2sys.protocol.messages import Part, Take
from c2sys.protocol.request import Request
from c2sys.tracee import attach
from c2sys.tracer.supervisor import Supervisor


class BlockSupervisor(Supervisor):
    """Traces one thread from the start of a block to its end."""

    def __init__(self, channel: Channel, request: Request, journal: Journal, kept: Kept) -> None:
        super().__init__(channel, request, PtraceEngine, journal)
        self._kept = kept
        self._targets.libraries.files = kept.files

    def _attach(self, attacher: attach.Attacher) -> None:
        """Seize the one thread. It is waiting to hear that tracing has begun, so an interrupt breaks nothing."""
        assert self._request.thread
        thread = attacher.seize_one(self._request.pids[0], self._request.thread)
        thread.space.modules = self._kept.modules
        self._targets.family.instrument(thread.space, None)
        self._targets.libraries.update(thread.space, thread.tid)
        self._kept.move_to(thread.space, thread.tid)
        hooks = self._targets.family.hooks[thread.tid]
        assert isinstance(hooks, BlockHooks)
        hooks.use(self._kept, self._send_tally)
        self._tasks.interrupt(thread)
        self._announce(None)

    def _on_messages(self, messages: list[object]) -> None:
        for key, name in [message for message in messages if isinstance(message, Take)]:
            self._channel.post(self._take_block(key, name))
            self._channel.flush(wait=True)

    def _take_block(self, key: str, name: str) -> Part:
        self._reporter.consult_dwarf()
        report = self._reporter.report()
        report.functions = [report[key]]
        report.warnings = [caveat for caveat in report.warnings if caveat.function in (None, key)]
        report.functions[0].name = name
        self._entries.blocks.remove(key)
        self._recorder.forget(key)
        return Part(report)

    def _send_tally(self, tallied: Tallied) -> None:
        gaps = (message for code, message, function in self._warnings.given if not (code.is_exact or function))
        tallied.gap = next(gaps, tallied.gap)
        self._channel.post(tallied)
