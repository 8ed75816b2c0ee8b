"""The Python stack of a sampled thread. The thread runs on, so it is read at once, and later held to the sample."""

import time
from contextlib import suppress
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.units import MICROSECOND, MILLISECOND
from c2sys.linux.memory import Memory
from c2sys.sampling.records import Sample
from c2sys.symbols.cpython.objects import Unreadable
from c2sys.symbols.cpython.stacks import RawRun, Run
from c2sys.symbols.modules import Module
from c2sys.symbols.scripts import NativeStack, interpreter_in

# A stack that is read later than the first is of no use. Within the second, it is as good a sample as the one taken.
_TOO_LATE, _PROMPT = 5 * MILLISECOND, 250 * MICROSECOND
# Searching every thread state is dear, and a thread that runs no Python would ask for it at each sample.
_BETWEEN_SEARCHES = 20 * MILLISECOND
_MOST_PROCESSES, _MOST_THREADS = 64, 10_000


class PythonSample(NamedTuple):
    """A sample, with its thread's runs of Python frames as they were so many nanoseconds later, the innermost first."""

    time: int
    sample: Sample
    runs: list[Run]
    delay: int

    def agrees_with(self, stack: NativeStack) -> bool:
        """Whether the runs fit the sample's own stack: one for each call of the loop, and the same innermost frame.

        Calls of a microsecond would never pass the second test, and the profile would lack them. So it is waived if
        the reading was prompt and the sample was in the interpreter itself, with no native frame to misplace.
        """
        holder = stack.holder(self.runs[0].anchor)
        if holder is None or not stack.has_all(run.anchor for run in self.runs):
            return False
        is_interpreting = len(stack.addresses) - 1 in stack.interpreting and not self.sample.in_kernel
        return (is_interpreting and self.delay < _PROMPT) or self._shows_innermost(stack.tops[holder])

    def _shows_innermost(self, top: int) -> bool:
        """The loop keeps its frame and its next instruction in registers, or else on the stack."""
        sample, run = self.sample, self.runs[0]
        size = min(top - _sp(sample), len(sample.stack))
        words = {*sample.registers, *memoryview(sample.stack)[: size - size % 8].cast("Q")}
        return run.innermost in words and any(word in run.instructions for word in words)


class _Process:
    """One process's interpreter, and which thread state each of its threads has."""

    def __init__(self, tid: int, python: Module) -> None:
        self.python, self.memory = python, Memory(tid, writable=False)
        self._interpreter = interpreter_in(python, self.memory)
        self._states: dict[int, int] = {}
        self._searched_at: dict[int, int] = {}

    def read(self, sample: Sample) -> PythonSample | None:
        raw_runs = self._runs_of(self._states.get(sample.tid, 0), sample) or self._search(sample)
        delay = time.monotonic_ns() - sample.time
        return PythonSample(sample.time, sample, self._interpreter.named(raw_runs), delay) if raw_runs else None

    def _runs_of(self, state: int, sample: Sample) -> list[RawRun]:
        """Those that had begun when the sample was taken, if the state is that thread's."""
        sp = _sp(sample)
        runs = [run for run in self._interpreter.raw_runs(state) if run.anchor >= sp] if state else []
        return runs if runs and runs[0].anchor < sp + len(sample.stack) else []

    def _search(self, sample: Sample) -> list[RawRun]:
        if sample.time < self._searched_at.get(sample.tid, 0) + _BETWEEN_SEARCHES:
            return []
        if len(self._searched_at) > _MOST_THREADS:
            self._states, self._searched_at = {}, {}
        self._searched_at[sample.tid] = sample.time
        found = {state: runs for state in self._interpreter.thread_states() if (runs := self._runs_of(state, sample))}
        if not found:
            return []
        # Stacks may lie side by side, so the nearest anchor is the thread's own.
        state = self._states[sample.tid] = min(found, key=lambda state: found[state][0].anchor)
        return found[state]


class PythonStacks:
    """Reads the stacks of all the sampled processes that run Python."""

    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}

    def read(self, sample: Sample, python: Module) -> PythonSample | None:
        if sample.registers and time.monotonic_ns() - sample.time < _TOO_LATE:
            with suppress(OSError, Unreadable):
                found = self._process(sample, python).read(sample)
                return found if found and found.delay < _TOO_LATE else None
        return None

    def _process(self, sample: Sample, python: Module) -> _Process:
        process = self._processes.get(sample.pid)
        if process is None or process.python != python:
            self.forget(sample.pid)
            if len(self._processes) >= _MOST_PROCESSES:
                self.forget(next(iter(self._processes)))
            process = self._processes[sample.pid] = _Process(sample.tid, python)
        return process

    def forget(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            process.memory.close()

    def close(self) -> None:
        for pid in list(self._processes):
            self.forget(pid)


def _sp(sample: Sample) -> int:
    return sample.registers[cpu.perf_registers[cpu.dwarf_sp]]
