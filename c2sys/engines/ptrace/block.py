"""The ptrace engine as `c2sys.block` needs it: one thread, and no probe.

The thread stops at every syscall for as long as it is traced, so its marks are syscalls that do nothing.
"""

import mmap

from c2sys.arch import syscall_numbers
from c2sys.base.words import signed
from c2sys.engines.ptrace.marks import Marks, read_mark
from c2sys.engines.ptrace.probes import PtraceProbes
from c2sys.engines.ptrace.space import SpaceState
from c2sys.engines.ptrace.stops import CallHooks, Shared
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SYSCALL_ENTRY, SyscallInfo
from c2sys.lookup import watches
from c2sys.protocol.request import MARK_DESCRIPTOR
from c2sys.records import EMPTY_STACK
from c2sys.runtimes.interface import Hit, Watch
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import FOR_ENGINE, FOR_MARKS, Life, Thread

_READLINKAT, _MMAP = (syscall_numbers.NUMBERS[name] for name in ("readlinkat", "mmap"))


class BlockHooks(CallHooks):
    """Serves the stops of the thread that runs a block, or of one that the block has started."""

    def __init__(self, thread: Thread, state: SpaceState, shared: Shared) -> None:
        super().__init__(thread, state, shared)
        self.marks = Marks(thread, self.calls, shared.run, shared.spawned)
        self._has_mapped_code = False
        # Since when the open blocks have been waiting for c2sys's own work on one within them.
        self._paused_at = 0

    def end(self) -> None:
        if not self.thread.space.is_leaving:
            self.marks.end_all()
        super().end()

    def on_interrupt(self) -> None:
        if self.thread.tid == self.run.request.thread and not self.thread.resumed_at:
            self.thread.syscall_stops |= FOR_MARKS
            self._timings_left = self._round_trips.take_batch()
            self._resume()
        else:
            super().on_interrupt()

    def on_syscall(self, info: SyscallInfo) -> None:
        if info.phase == SYSCALL_ENTRY and (self._has_mapped_code or info.value in (_READLINKAT, _MMAP)):
            arguments = ptrace.syscall_arguments(self.thread.tid)
            self._follow_libraries(info.value == _MMAP and bool(arguments[2] & mmap.PROT_EXEC))
            is_mark = info.value == _READLINKAT and signed(arguments[0], 32) == MARK_DESCRIPTOR
            if is_mark and self.thread.tid == self.run.request.thread and not self.thread.space.is_leaving:
                self._on_mark(*read_mark(self.thread, arguments[1]))
                return
        super().on_syscall(info)

    def _follow_libraries(self, maps_code: bool) -> None:
        """Look for new libraries after a syscall that has mapped code, since the loader is not watched."""
        if self._has_mapped_code:
            self.run.targets.on_hit(self.thread, Hit(watches.LOADER, 0, (), 0, 0))
        self._has_mapped_code = maps_code and self._paths is not None

    def _on_mark(self, kind: str, words: list[str]) -> None:
        thread = self.thread
        self.attempts.current = None
        if kind == "begin":
            self._resume_counting()
            self.run.blocks.append(words[0])
            outer = self._paths.whole(ptrace.registers(thread.tid), EMPTY_STACK).names if self._paths else ()
            self.marks.begin(words[0], thread.space.modules.modules[0], outer)
        elif kind == "resume":
            self._resume_counting()
        else:
            if kind != "pause":
                self.marks.end(words[0], kind)
            self.marks.count_for(list(self.calls.stack.marked), False)
            self._paused_at = thread.stopped_at - thread.delay
        thread.syscall_stops &= ~FOR_MARKS
        thread.syscall_stops |= FOR_MARKS if self.marks.frames and not thread.syscall_stops & FOR_ENGINE else 0
        self._resume()
        self.calls.deliver()

    def _resume_counting(self) -> None:
        """Count for the paused blocks again, and take the pause for a delay that tracing has caused."""
        paused = list(self.calls.stack.marked)
        if paused:
            self.thread.held += max(self.thread.stopped_at - self.thread.delay - self._paused_at, 0)
        self.marks.count_for(paused, True)


class BlockProbes(PtraceProbes):
    """Leaves the code as it is, and lets go of each new thread that does not count for the block."""

    signals = ()
    uses_traps = False
    hooks_class = BlockHooks

    def wants(self, watch: Watch) -> bool:
        return False

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        hooks = super().add_thread(thread, parent)
        if parent and parent.process is thread.process and not thread.syscall_stops:
            thread.life = Life.LEAVING
        return hooks
