"""The Python stack of a sampled thread. The thread runs on, so it is read at once, and later held to the sample."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.units import MICROSECOND, MILLISECOND
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.sampling.records import Exited, Forked, Mapped, Named, Record, Sample
from c2sys.symbols.cpython.builds import is_readable_python
from c2sys.symbols.cpython.codes import Unreadable
from c2sys.symbols.cpython.stacks import RawRun, Run
from c2sys.symbols.modules import Library, Module, load_bias
from c2sys.symbols.scripts import NativeStack, interpreter_in
from c2sys.symbols.unwind import Walk

# A stack that is read later than the first is of no use. Within the second, it is as good a sample as the one taken.
_TOO_LATE, _PROMPT = 20 * MILLISECOND, 250 * MICROSECOND
# Searching every thread state is dear, and a thread that runs no Python would ask for it at each sample.
_BETWEEN_SEARCHES = 20 * MILLISECOND
_SWITCH_SECONDS = 50e-6
_MOST_PROCESSES, _MOST_THREADS, _MOST_OTHER_CODE = 64, 10_000, 8


class Pythons:
    """Tells which sampled processes run Python, as soon as the kernel's records say so.

    It serves the draining thread, which cannot wait until `Processes` has come to those records.
    """

    def __init__(self, known_later: Callable[[int], Module | None]) -> None:
        """`known_later` answers for a process that was attached to, or whose interpreter has some other file name."""
        self._known_later = known_later
        self._by_pid: dict[int, Module] = {}
        self._library = Library()

    def of(self, pid: int) -> Module | None:
        return self._by_pid.get(pid) or self._known_later(pid)

    def follow(self, record: Record) -> None:
        if pid := _ended_process(record):
            self._by_pid.pop(pid, None)
        elif isinstance(record, Forked) and record.pid == record.tid and (python := self.of(record.parent_pid)):
            self._by_pid[record.pid] = python
        elif isinstance(record, Mapped) and os.path.basename(record.mapping.path).startswith(("python", "libpython")):
            with suppress(OSError):
                self._map(record)

    def _map(self, record: Mapped) -> None:
        binary = self._library.binary(record.pid, record.mapping, None, [])
        if binary and is_readable_python(binary) and (bias := load_bias(binary.elf, record.mapping)) is not None:
            self._by_pid[record.pid] = Module.mapped(binary, bias, [record.mapping])


def _ended_process(record: Record) -> int | None:
    """The pid, if the record tells of an exit or an exec."""
    if (isinstance(record, Named) and record.by_exec) or (isinstance(record, Exited) and record.pid == record.tid):
        return record.pid
    return None


class PythonSample(NamedTuple):
    """A sample, with its thread's runs of Python frames as they were a little later, the innermost first."""

    time: int
    sample: Sample
    runs: list[Run]
    # Whether they were read at once, from a thread that had not gone to sleep.
    is_prompt: bool
    # The instructions of the other functions that the process has lately been found in.
    other_code: list[range]

    def agrees_with(self, stack: NativeStack, walk: Walk) -> bool:
        """Whether the runs fit the sample's own stack: one for each call of the loop, and the same innermost frame.

        Calls of a microsecond would never pass the second test, and the profile would lack them. So it is waived if
        the reading was prompt and the sample was in the interpreter itself, with no native frame to misplace.
        """
        holder = stack.holder(self.runs[0].anchor)
        if holder is None or not stack.has_all(run.anchor for run in self.runs):
            return False
        is_interpreting = len(stack.addresses) - 1 in stack.interpreting and not self.sample.in_kernel
        return (is_interpreting and self.is_prompt) or self._shows_innermost(stack, holder, walk)

    def _shows_innermost(self, stack: NativeStack, loop: int, walk: Walk) -> bool:
        """The loop keeps its frame and its next instruction in its registers, or else in its own part of the stack.

        That part also holds what earlier functions have left there, so it is believed only if it names no other code.
        """
        sample = self.sample
        run = self.runs[0]
        cfa = stack.cfas[loop]
        is_running = loop == len(stack.cfas) - 1
        registers = sample.registers if is_running else walk.kept_registers(cfa)
        sp = _sp(sample) if is_running else stack.cfas[loop + 1]
        raw = sample.stack[max(sp - _sp(sample), 0) : max(cfa - _sp(sample), 0)]
        words = {*registers, *memoryview(raw)[: len(raw) // 8 * 8].cast("Q")}
        for among in (registers, words):
            if named := [code for code in (run.instructions, *self.other_code) if any(word in code for word in among)]:
                return named == [run.instructions] and run.innermost in words
        return False


class _Process:
    """Reads one process's interpreter, and remembers which thread state each of its threads has."""

    def __init__(self, pid: int, tid: int, python: Module) -> None:
        self.python = python
        self.memory = Memory(tid, writable=False)
        self._interpreter = interpreter_in(python, self.memory, lambda: pid)
        self._states: dict[int, int] = {}
        self._searched_at: dict[int, int] = {}
        self._recent: list[range] = []

    def read(self, sample: Sample) -> PythonSample | None:
        raw_runs = self._runs_of(self._states.get(sample.tid, 0), sample) or self._search(sample)
        delay = time.monotonic_ns() - sample.time
        if not raw_runs or delay > _TOO_LATE:
            return None
        is_prompt = delay < _PROMPT and procfs.statistics(sample.tid)[:1] == [b"R"]
        runs = self._interpreter.named(raw_runs)
        other_code = [code for code in self._recent if code != runs[0].instructions][-_MOST_OTHER_CODE:]
        self._recent = [*other_code, runs[0].instructions]
        return PythonSample(sample.time, sample, runs, is_prompt, other_code)

    def _runs_of(self, state: int, sample: Sample) -> list[RawRun]:
        """The runs that had begun when the sample was taken, if the state is that thread's."""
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

    def __init__(self, pythons: Pythons) -> None:
        self._pythons = pythons
        self._processes: dict[int, _Process] = {}
        # Once Python has been sampled: the switch interval that this process had.
        self._usual_interval: float | None = None

    @property
    def is_in_use(self) -> bool:
        return self._usual_interval is not None

    def added_to(self, record: Record) -> Record | PythonSample:
        """Take each record as it comes, and give it back, with the Python stack if it is a sample that has one."""
        if not isinstance(record, Sample):
            self._pythons.follow(record)
            self._forget(_ended_process(record) or 0)
        elif python := self._pythons.of(record.pid):
            self._shorten_switch_interval()
            return self._read(record, python) or record
        return record

    def _shorten_switch_interval(self) -> None:
        """This thread needs the GIL back after each read, and would by default wait 5 ms for it."""
        if self._usual_interval is None:
            self._usual_interval = sys.getswitchinterval()
            sys.setswitchinterval(min(self._usual_interval, _SWITCH_SECONDS))

    def _read(self, sample: Sample, python: Module) -> PythonSample | None:
        if sample.registers and time.monotonic_ns() - sample.time < _TOO_LATE:
            with suppress(OSError, Unreadable):
                return self._process(sample, python).read(sample)
        return None

    def _process(self, sample: Sample, python: Module) -> _Process:
        process = self._processes.get(sample.pid)
        if process is None or process.python != python:
            self._forget(sample.pid)
            if len(self._processes) >= _MOST_PROCESSES:
                self._forget(next(iter(self._processes)))
            process = self._processes[sample.pid] = _Process(sample.pid, sample.tid, python)
        return process

    def _forget(self, pid: int) -> None:
        if process := self._processes.pop(pid, None):
            process.memory.close()

    def close(self) -> None:
        for pid in list(self._processes):
            self._forget(pid)
        if self._usual_interval is not None:
            sys.setswitchinterval(self._usual_interval)


def _sp(sample: Sample) -> int:
    return sample.registers[cpu.perf_registers[cpu.dwarf_sp]]
