"""Samples in, a profile out."""

import os
import struct
import time
from bisect import bisect_right
from collections import Counter, deque
from contextlib import suppress
from functools import cache, cached_property
from operator import attrgetter

from c2sys.base.text import decode
from c2sys.base.threads import Flag, Thread
from c2sys.base.units import MICROSECOND, MILLISECOND, counted
from c2sys.base.unpatched import new_lock
from c2sys.linux import libc, procfs
from c2sys.protocol.messages import Events, Window
from c2sys.protocol.request import Mode, Request
from c2sys.report.model import Caveat, Profile
from c2sys.report.profile import ProfileTally
from c2sys.report.warnings import Code
from c2sys.sampling import records
from c2sys.sampling.perf import Sampler, paranoia_advice
from c2sys.sampling.processes import Processes
from c2sys.sampling.python_stacks import Pythons, PythonSample, PythonStacks
from c2sys.sampling.records import Lost, Mapped, Record, Sample
from c2sys.symbols.debuginfod import fetching_library
from c2sys.symbols.modules import Library

_DRAIN_SECONDS = 0.004
# Each CPU has its own ring, so a record is used only when any older one must have been drained too.
_SETTLING = 10 * MILLISECOND
_MOST_QUEUED = 16_000
# Frames that lack names are worth a warning if they are in this share of the stacks.
_NOTABLE_SHARE = 0.1
_TRACING_FRAMES = ("ptrace", "exc_int3", "syscall_trace_e", "brk_handler", "do_debug_exception", "el0_brk")
# struct sched_attr: its size, the policy, flags, niceness, priority, and the slice.
_SCHED_ATTR = struct.Struct("IIQiIQ16x")
_SHORTEST_SLICE = 100 * MICROSECOND
KERNEL = "kernel"
# kallsyms gives no sizes. No function is this long, so such an address lies in a gap.
_LONGEST_KERNEL_FUNCTION = 1 << 17
_TEXT_ENDS = (b"_etext", b"_einittext")


class KernelSymbols:
    """Names the kernel's addresses from /proc/kallsyms, which is read on first use."""

    def __init__(self, listing: bytes | None = None) -> None:
        self._listing = listing
        self.lookup = cache(self._find)

    @cached_property
    def _table(self) -> tuple[list[int], dict[int, list[bytes]]]:
        rows: dict[int, list[bytes]] = {}
        for row in map(bytes.split, (self._listing or procfs.read("/proc/kallsyms")).splitlines()):
            address = int(row[0], 16)
            if address and (address not in rows or _rank(row) < _rank(rows[address])):
                rows[address] = row
        return sorted(rows), rows

    @property
    def are_hidden(self) -> bool:
        return not self._table[0]

    def _find(self, address: int) -> tuple[str, str | None]:
        """Return the module and the function."""
        starts, rows = self._table
        index = bisect_right(starts, address) - 1
        if index < 0 or address - starts[index] > _LONGEST_KERNEL_FUNCTION:
            return KERNEL, None
        _, kind, name, *module = rows[starts[index]]
        if kind not in b"tTwW" or name in _TEXT_ENDS:
            return KERNEL, None
        return decode(module[0].strip(b"[]")) if module else KERNEL, decode(name)


def _rank(row: list[bytes]) -> tuple[bool, bool, int, int]:
    """Among aliases, the one that perf would show."""
    return row[1] in b"wW", row[1].islower(), len(row[2]) - len(row[2].lstrip(b"_")), -len(row[2])


class Profiler:
    """Samples the targets, and counts each sample once every record from before it has been seen."""

    def __init__(self, request: Request, hz: int) -> None:
        self._request = request
        self._pids = [int(procfs.status(pid).get("Tgid", pid)) for pid in request.pids]
        if request.children:
            self._pids += [pid for pid in procfs.descendants(self._pids) if not procfs.is_dead(pid)]
        self._sampler = Sampler(self._pids, hz, from_exec=request.is_command)
        library = fetching_library(request.is_command) if request.debuginfod else Library()
        self._tally = ProfileTally(hz)
        self._processes = Processes(library)
        self._kernel = KernelSymbols()
        self._arrived: deque[Record | PythonSample] = deque()
        self._waiting: list[Record | PythonSample | Window] = []
        self._in_call: set[int] = set()
        # For each piece of advice on frames that lack names, the samples that it bears on.
        self._advice: Counter[tuple[Code, str]] = Counter()
        self._python_stacks = PythonStacks(Pythons(self._processes.python))
        self._draining = new_lock()
        self._drained_until = self._overflowed = 0
        self._are_windows_lost = False
        self._must_stop = Flag()
        self._drainer = Thread(self._drain_until_stopped)
        if not request.is_command:
            for pid in self._pids:
                self._processes.add_running(pid)

    def _drain_until_stopped(self) -> None:
        """A thread of its own keeps the rings empty while a large symbol table is being read.

        Where there is Python, it wakes for each sample, to read the Python stack while that still holds.
        """
        _ask_to_wake_promptly()
        while not self._must_stop.is_set:
            (self._sampler.wait if self._python_stacks.is_in_use else self._must_stop.wait)(_DRAIN_SECONDS)
            with self._draining:
                self._drain()

    def _drain(self) -> None:
        now = time.monotonic_ns()
        taken = [record for ring in self._sampler.rings.values() for record in records.parse(ring.take())]
        for record in sorted(taken, key=attrgetter("time")):
            if isinstance(record, Mapped):
                self._processes.library.pin(record.pid, record.mapping)
            if isinstance(record, Sample) and len(self._arrived) + len(self._waiting) > _MOST_QUEUED:
                self._overflowed += 1
            else:
                self._arrived.append(self._python_stacks.added_to(record))
        self._drained_until = now - _SETTLING

    def add_windows(self, message: Events) -> None:
        self._waiting += [event for event in message.events if isinstance(event, Window)]
        self._are_windows_lost |= bool(message.dropped)
        self.catch_up(message.complete_until)

    def catch_up(self, until: int) -> None:
        until = min(until, self._drained_until)
        self._waiting += [self._arrived.popleft() for _ in range(len(self._arrived))]
        self._waiting.sort(key=attrgetter("time"))
        ready = bisect_right(self._waiting, until, key=attrgetter("time"))
        for record in self._waiting[:ready]:
            self._apply(record)
            with self._draining:  # Leave the GIL to the draining thread while that reads.
                pass
        del self._waiting[:ready]

    def stop(self, end: int) -> None:
        self._sampler.disable()
        self._end_draining()
        self._drain()
        self._drained_until = end
        self.catch_up(end)

    def _end_draining(self) -> None:
        self._must_stop.set()
        self._drainer.join()

    def close(self) -> None:
        self._end_draining()
        self._sampler.close()
        self._python_stacks.close()

    def _apply(self, record: Record | PythonSample | Window) -> None:
        if isinstance(record, Window):
            (self._in_call.add if record.is_open else self._in_call.discard)(record.tid)
        elif isinstance(record, Lost):
            self._tally.lost += record.samples
        elif isinstance(record, PythonSample):
            self._count(record.sample, record)
        elif isinstance(record, Sample):
            self._count(record, None)
        else:
            self._processes.apply(record)

    def _is_wanted(self, sample: Sample) -> bool:
        if self._request.mode is Mode.CALLS:
            return sample.tid in self._in_call
        return self._request.follow or sample.pid in self._pids

    def _count(self, sample: Sample, python: PythonSample | None) -> None:
        if not self._is_wanted(sample):
            return
        command = self._processes.name(sample.tid)
        kernel = [self._kernel_frame(each - bool(depth)) for depth, each in enumerate(sample.kernel_chain)]
        if self._request.mode is Mode.CALLS and any(word in frame for frame in kernel for word in _TRACING_FRAMES):
            return  # The cost of c2sys's own stops is no part of the program.
        stack = self._processes.image(sample.pid).stack(sample, python)
        if sample.in_kernel:
            self._tally.kernel.add((command, *self._kernel.lookup(sample.address)), 1)
        else:
            self._tally.user.add((command, *stack.place), 1)
        self._tally.add_stack((command, (*stack.names, *reversed(kernel))), 1, stack.sources)
        self._advice.update(stack.advice)

    def _kernel_frame(self, address: int) -> str:
        module, name = self._kernel.lookup(address)
        return name or f"{module}+{address:#x}"

    def result(self) -> tuple[Profile, list[Caveat]]:
        profile = self._tally.finish()
        caveats = list(self._tally.caveats())
        profile.lost += self._overflowed
        if not self._sampler.sees_kernel:
            caveats.append(Caveat(Code.NO_KERNEL_SAMPLES.value, f"only user code was sampled: {paranoia_advice(1)}"))
        elif profile.kernel and self._kernel.are_hidden:
            setting = f"kernel.kptr_restrict is {procfs.setting('kernel.kptr_restrict')}"
            advice = "set it to 0 with sysctl" if os.geteuid() == 0 else "run as root, or set it to 0"
            caveats.append(Caveat(Code.NO_KERNEL_NAMES.value, f"kernel functions have no names: {setting}; {advice}"))
        caveats += [
            Caveat(code.value, advice)
            for (code, advice), samples in self._advice.most_common()
            if samples >= _NOTABLE_SHARE * profile.samples
        ]
        if profile.lost:
            message = f"the profile lacks {counted(profile.lost, 'sample')} that came too fast; lower --hz"
            caveats.append(Caveat(Code.LOST_SAMPLES.value, message))
        if self._are_windows_lost:
            message = "the ends of some calls were dropped, so the profile may hold samples from outside them"
            caveats.append(Caveat(Code.LOST_SAMPLES.value, message))
        return profile, caveats


def _ask_to_wake_promptly() -> None:
    """Ask for a short time slice. From Linux 6.12, that gets a thread a busy CPU sooner, though no more of it."""
    with suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            niceness = os.getpriority(os.PRIO_PROCESS, 0)
            attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_OTHER, 0, niceness, 0, _SHORTEST_SLICE)
            libc.syscall("sched_setattr", 0, attributes, 0)
