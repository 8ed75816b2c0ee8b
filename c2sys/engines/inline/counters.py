"""One agent's region while it is in use: its settings, its threads and its results."""

import time
from functools import lru_cache

from c2sys.arch import cpu
from c2sys.base.units import SECOND
from c2sys.base.words import WORD_MASK
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.inline.coverage import Coverage
from c2sys.engines.inline.image import Agent, Unfit
from c2sys.engines.inline.region import Lifeline, Region, map_region
from c2sys.engines.inline.results import AgentResults
from c2sys.engines.inline.threads import Threads
from c2sys.engines.interface import Run
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.report.warnings import Code
from c2sys.symbols.elf import BadElf, ElfFile
from c2sys.symbols.tables import elf_tables
from c2sys.tracee.inject import Forbidden, injecting, may_inject
from c2sys.tracee.tasks import Thread

FILTERED = "has a seccomp filter, which might kill it for mapping the agent"
_CROWDED = "is one of too many at once"
_PATIENCE_SECONDS = 0.05
_CLOCK_SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"


class Counters:
    """All that the tracer does with a region."""

    def __init__(self, region: Region, thread: Thread, run: Run, numbering: Numbering, lifeline: Lifeline) -> None:
        self._region, self._run, self._lifeline = region, run, lifeline
        self.address_in_target, self.state = region.address_in_target, region.state
        self.threads = Threads(self.state, run.request.own_threads)
        self.results = AgentResults(run, numbering, self.state, self.threads)
        self._is_filtered = any(procfs.has_own_filter(each.tid) for each in thread.space.threads)
        # Threads that are in a syscall which may install a filter.
        self._filtering: set[Thread] = set()
        self._sees_syscalls = False
        lifeline.hold(region)

    @classmethod
    def create(cls, thread: Thread, agent: Agent, run: Run, numbering: Numbering, lifeline: Lifeline) -> "Counters":
        if lifeline.is_full:
            raise Unfit(_CROWDED)
        mappings = procfs.mappings(thread.tid)
        clock = _find_clock(mappings, thread.space.memory)
        try:
            with injecting(thread) as injector:
                region = map_region(injector, thread.tid, agent, mappings)
        except Forbidden:
            raise Unfit(FILTERED) from None
        region.state.clock, region.state.has_counter = clock, procfs.read(_CLOCK_SOURCE).strip() == cpu.counter_name
        region.state.clock_offset = _clock_offset(thread.tid) - _clock_offset("self") & WORD_MASK
        return cls(region, thread, run, numbering, lifeline)

    def follow(self, has_go: bool, coverage: Coverage) -> None:
        """Bring the agent's settings up to date."""
        state, self._sees_syscalls = self.state, coverage.is_scanned
        state.core.has_go, state.audits, state.watches_code = (
            has_go,
            bool(coverage.doubtful),
            not coverage.has_unknown_code,
        )
        state.identifies_all |= has_go
        self._allow_syscalls()

    def _allow_syscalls(self) -> None:
        """The agent may make syscalls of its own only while it would notice the coming of a filter."""
        self.state.may_call = self._sees_syscalls and not (self._is_filtered or self._filtering)

    def expect_filter(self, thread: Thread) -> None:
        self._filtering.add(thread)
        self._allow_syscalls()

    def check_filter(self, thread: Thread, is_certain: bool) -> None:
        self._filtering.discard(thread)
        self._is_filtered |= is_certain or procfs.has_own_filter(thread.tid)
        self._allow_syscalls()

    def obstacle_for_child(self, parent: Thread) -> str | None:
        if self._lifeline.is_full:
            return _CROWDED
        return None if may_inject(parent.tid) else FILTERED

    def abandon(self) -> None:
        if self.results.records():
            time.sleep(0.002)  # Short calls end meanwhile, so that none is both finished and unfinished.
        self.results.abandon(None, time.monotonic_ns())

    def drain(self, is_last: bool) -> None:
        """A thread that is adding a call may not get a CPU for long, so it is waited for only a moment."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self.results.collect() and time.monotonic() < deadline:
            time.sleep(0.0002)
        if is_last:
            self.results.collect(is_last=True)
        if self.threads.is_overfull:
            self._run.warnings.add(
                Code.LOST, "some calls were lost: too many threads of one process were in use at once"
            )

    def close(self) -> None:
        try:
            self.results.collect(is_last=True)
            self.drain(is_last=False)
        finally:
            self.free()

    def free(self) -> None:
        self._lifeline.let_go(self._region)
        self._region.close()


def _find_clock(mappings: list[procfs.Mapping], memory: Memory) -> int:
    for mapping in mappings:
        if mapping.path == "[vdso]" and (offset := _clock_in(memory.read(mapping.start, mapping.end - mapping.start))):
            return mapping.start + offset
    raise Unfit("has no vDSO to read the time from")


@lru_cache(4)
def _clock_in(vdso: bytes) -> int | None:
    try:
        elf = ElfFile.from_parts([(0, vdso)])
    except BadElf:
        return None
    found = [table.symbol(index) for table in elf_tables(elf) for index in table.indexes_named([cpu.vdso_clock])]
    return found[0].address - elf.span[0] if found else None


def _clock_offset(tid: int | str) -> int:
    """A time namespace shifts CLOCK_MONOTONIC."""
    words = procfs.read(f"/proc/{tid}/timens_offsets").split()
    return int(words[1]) * SECOND + int(words[2]) if words else 0
