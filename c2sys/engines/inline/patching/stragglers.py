"""Keeping threads out of instructions that are being overwritten together.

A trap at the first of them keeps new threads from coming in. One that was preempted among them, or interrupted there
by a signal handler that is still running, would go on in the middle of the new jump. So it is sent to the stub.
"""

import re
import struct
from collections.abc import Callable, Iterator
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.engines.inline.agent.image import Agent
from c2sys.linux import procfs
from c2sys.tracee.tasks import Space, Tasks, Thread

# How far above a thread's sp the frames of its signal handlers are looked for, and on how many stacks.
_SEARCHED_BYTES, _MOST_STACKS = 1 << 17, 4


class _Caught(NamedTuple):
    """Says that a thread cannot run before its next stop has been served, and may then stand in one of these runs."""

    resumed_at: int
    runs: list[range]


class _SavedPc(NamedTuple):
    """Says where a signal handler will return to, and where on the stack the kernel has put that."""

    pc: int
    slot: int


class Stragglers:
    """Knows which threads of one address space may be among instructions that have been overwritten."""

    def __init__(self, space: Space, tasks: Tasks, agent: Agent, moved_to: Callable[[int], int | None]) -> None:
        self._space = space
        self._tasks = tasks
        self._agent = agent
        # Says where an overwritten instruction has gone.
        self._moved_to = moved_to
        self._caught: dict[Thread, _Caught] = {}
        # For each sleeper, when it was resumed and what its handlers return to. A new handler would need a stop.
        self._searched: dict[Thread, tuple[int, list[_SavedPc]]] = {}
        # A signal handler may be running that will return into a stub.
        self.is_stub_needed = False

    def catch(self, runs: list[range]) -> None:
        """Keep every thread that may get into one of these from going on until it has been looked at."""
        for thread in self._space.threads:
            caught = self._caught.get(thread)
            is_caught = caught is not None and caught.resumed_at == thread.resumed_at
            sleep = procfs.blocked_syscall(thread.tid)
            if procfs.statistics(thread.tid)[:1] == [b"t"]:
                self.redirect_handlers(procfs.stack_pointer(thread.tid), runs)
            elif sleep and not is_caught and not self._has_handler_in(runs, thread):
                continue
            elif not thread.is_interrupted:
                self._tasks.interrupt(thread)
            self._caught[thread] = _Caught(thread.resumed_at, (caught.runs if caught and is_caught else []) + runs)

    def _has_handler_in(self, runs: list[range], thread: Thread) -> bool:
        if runs and self._searched.get(thread, (None,))[0] != thread.resumed_at:
            if not (sp := procfs.stack_pointer(thread.tid)):
                return True  # It has just woken.
            self._searched[thread] = (thread.resumed_at, list(self._saved_pcs(sp)))
        return any(saved.pc in run for run in runs for saved in self._searched[thread][1])

    def take_runs(self, thread: Thread) -> list[range] | None:
        """Return, at a stop, the runs written since the thread last ran, or None if it was not caught."""
        caught = self._caught.pop(thread, None)
        return caught.runs if caught and caught.resumed_at == thread.resumed_at else None

    def redirect_handlers(self, sp: int, runs: list[range]) -> None:
        """Have none of a stopped thread's signal handlers return into these runs."""
        for saved in self._saved_pcs(sp) if runs else ():
            if any(saved.pc in run for run in runs) and (place := self._moved_to(saved.pc)):
                self._space.memory.write(saved.slot, struct.pack("Q", place))
                self.is_stub_needed = True

    def _saved_pcs(self, sp: int) -> Iterator[_SavedPc]:
        """Yield where each running handler returns to. A frame on an alternate stack leads to the interrupted stack."""
        memory = self._space.memory
        workspace = self._agent.workspace_at(sp)
        sp = (self._agent.read_workspace(workspace).registers[cpu.sp] if workspace else sp) & -8
        for _ in range(_MOST_STACKS):
            stack = memory.read(sp, _SEARCHED_BYTES)
            marks = (match.start() for match in re.finditer(re.escape(cpu.signal_frame_mark), stack))
            frames = [sp + at - cpu.signal_frame_mark_offset for at in marks if at % 8 == 0]
            for frame in frames:
                yield _SavedPc(memory.word(frame + cpu.signal_frame_pc) or 0, frame + cpu.signal_frame_pc)
            outer = memory.word(frames[-1] + cpu.signal_frame_registers[cpu.dwarf_sp]) if frames else None
            if not outer or sp <= outer < sp + len(stack):
                return
            sp = outer & -8

    def forget(self, thread: Thread) -> None:
        self._caught.pop(thread, None)
        self._searched.pop(thread, None)
