"""The ptrace engine as `c2sys.block` needs it: one thread, and no probe.

The thread stops at every syscall for as long as it is traced, so its marks are syscalls that do nothing.
"""

import json
import mmap
from collections.abc import Callable

from c2sys.arch import syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.words import signed
from c2sys.engines.ptrace.call_paths import CallPaths
from c2sys.engines.ptrace.kept import Kept
from c2sys.engines.ptrace.marks import Marks, read_mark
from c2sys.engines.ptrace.probes import PtraceProbes
from c2sys.engines.ptrace.space import SpaceState
from c2sys.engines.ptrace.stops import CallHooks, Shared
from c2sys.engines.ptrace.tally import Tally, is_left_out
from c2sys.linux import ptrace
from c2sys.linux.ptrace import SYSCALL_ENTRY, SyscallInfo
from c2sys.lookup import watches
from c2sys.protocol.focus import Focus, Tallied
from c2sys.protocol.request import LAST, MARK_DESCRIPTOR
from c2sys.records import EMPTY_STACK, Call
from c2sys.runtimes.interface import Hit, Watch
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.tasks import FOR_ENGINE, FOR_MARKS, Life, Thread

_READLINKAT, _MMAP = (syscall_numbers.NUMBERS[name] for name in ("readlinkat", "mmap"))


class BlockHooks(CallHooks):
    """Serves the stops of the thread that runs a block, or of one that the block has started."""

    # Only the thread that runs the block has these, from `use`.
    _kept: Kept
    _send_tally: Callable[[Tallied], None]

    def __init__(self, thread: Thread, state: SpaceState, shared: Shared) -> None:
        super().__init__(thread, state, shared)
        self.marks = Marks(thread, self.calls, shared.run, shared.spawned)
        self._has_mapped_code = False
        # Since when the open blocks have been waiting for c2sys's own work on one within them, if they are.
        self._paused_at: int | None = None
        self._focused: dict[Call, Focus] = {}
        self._tally: Tally | None = None
        self._is_at_last_mark = False

    def use(self, kept: Kept, send_tally: Callable[[Tallied], None]) -> None:
        """Go on from what earlier blocks have learnt. `send_tally` is given each tally that ends."""
        self._kept, self._send_tally = kept, send_tally
        kept.pass_on_timings(self.tasks)
        if self._paths:
            self._state.stacks = kept.stacks
            self._paths = CallPaths(kept.stacks, self._state)

    def end(self) -> None:
        if not self.thread.space.is_leaving:
            self.marks.end_all()
        super().end()

    def on_interrupt(self) -> None:
        if self.thread.tid == self.run.request.thread and not self.thread.resumed_at:
            self.thread.syscall_stops |= FOR_MARKS
            self._timings_left = self._round_trips.take_batch() if self._kept.are_timings_due else 0
            self._resume()
        else:
            super().on_interrupt()

    def on_syscall(self, info: SyscallInfo) -> None:
        if self._is_at_last_mark:  # As it leaves that syscall, it can be detached at once.
            self.thread.life = Life.LEAVING
        if info.phase == SYSCALL_ENTRY and not self.thread.space.is_leaving:
            if (self._has_mapped_code or info.value in (_READLINKAT, _MMAP)) and self._serve_notable(info):
                return
            if self._focused and self._paused_at is None:
                self._keep_focus()
            if self._tally:
                self._tally.on_entry(info, self._paused_at is not None)
        if self.calls.stack.calls or self.attempts.current:
            super().on_syscall(info)
        else:
            self.tasks.resume(self.thread)
        if self._tally:
            self._tally.on_resume(info)

    def _serve_notable(self, info: SyscallInfo) -> bool:
        """Look at a syscall that may map code or be a mark, and say whether it was a mark."""
        arguments = ptrace.syscall_arguments(self.thread.tid)
        self._follow_libraries(info.value == _MMAP and bool(arguments[2] & mmap.PROT_EXEC))
        is_mark = info.value == _READLINKAT and signed(arguments[0], 32) == MARK_DESCRIPTOR
        if is_mark and self.thread.tid == self.run.request.thread:
            self._on_mark(*read_mark(self.thread, arguments[1]))
            return True
        return False

    def _follow_libraries(self, maps_code: bool) -> None:
        """Look for new libraries after a syscall that has mapped code, since the loader is not watched."""
        if self._has_mapped_code:
            self.run.targets.on_hit(self.thread, Hit(watches.LOADER, 0, (), 0, 0))
        self._has_mapped_code = maps_code and self._paths is not None

    def _keep_focus(self) -> None:
        """Suspend each block that leaves out the syscall which now begins, and resume the others."""
        for call, focus in self._focused.items():
            is_counted = not is_left_out(self._kept.frames_in(focus), tuple(focus.left_out))
            if is_counted != (call in self.calls.stack.calls):
                self.marks.count_for([call], is_counted)
                self._keep_stopping()

    def _on_mark(self, kind: str, words: list[str]) -> None:
        self.attempts.current = None
        self._is_at_last_mark = kind.startswith(LAST)
        kind = kind.removeprefix(LAST)
        if self._tally and (kind == "tallied" or self._is_at_last_mark):
            self._send_tally(self._tally.end())
            self._tally = None
        if kind == "begin":
            self._begin_block(*words)
        elif kind == "tally":
            self._tally = Tally(self, Focus(*json.loads(words[0])), self._kept)
        elif kind in ("returned", "unwound"):
            self.marks.end(words[0], kind)
            self._focused = {call: focus for call, focus in self._focused.items() if call in self.calls.stack.marked}
        self._set_paused(kind not in ("begin", "tally", "resume"))
        self._keep_stopping()
        self._resume()
        self.calls.deliver()

    def _begin_block(self, name: str, focus: str | None = None) -> None:
        thread = self.thread
        self._set_paused(False)
        self.run.blocks.append(name)
        outer = self._paths.whole(ptrace.registers(thread.tid), EMPTY_STACK).names if self._paths else ()
        call = self.marks.begin(name, thread.space.modules.modules[0], outer)
        if focus:
            self._focused[call] = Focus(*json.loads(focus))

    def _set_paused(self, is_paused: bool) -> None:
        """Suspend or resume the open blocks. A pause is taken for a delay that tracing has caused."""
        blocks, now = list(self.calls.stack.marked), self.thread.stopped_at - self.thread.delay
        if self._paused_at is not None and blocks:
            self.thread.held += max(now - self._paused_at, 0)
        self._paused_at = self.thread.stopped_at - self.thread.delay if is_paused else None
        self.marks.count_for(blocks, not is_paused)

    def _keep_stopping(self) -> None:
        """Have the thread stop at syscalls while more marks are to come. The loop is quickest for the engine's own."""
        thread = self.thread
        thread.syscall_stops &= ~FOR_MARKS
        if self._tally:
            thread.syscall_stops |= FOR_ENGINE
        elif (self.marks.frames or self._is_at_last_mark) and not thread.syscall_stops & FOR_ENGINE:
            thread.syscall_stops |= FOR_MARKS

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        if self._tally and runs_handler:
            self._tally.attempts.enter_handler()
        return super().on_signal(number, registers, runs_handler)

    def syscall_rewound(self, name: str, result: int) -> None:
        if self._tally:
            self._tally.attempts.rewind(name, result)
        super().syscall_rewound(name, result)

    def syscall_settled(self, name: str, result: int) -> None:
        if self._tally:
            self._tally.attempts.settle_interrupted(name, result)
        super().syscall_settled(name, result)


class BlockProbes(PtraceProbes):
    """Leaves the code as it is, and lets go of each new thread that does not count for the block."""

    signals = ()
    uses_traps = False
    hooks_class = BlockHooks

    def wants(self, watch: Watch) -> bool:
        return False

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        hooks = super().add_thread(thread, parent)
        if parent and parent.space is thread.space and not thread.syscall_stops:
            thread.life = Life.LEAVING
        return hooks
