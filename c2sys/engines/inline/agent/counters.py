"""One agent's region while it is in use: its settings, its threads and its results."""

import ctypes
import time
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

from c2sys.arch import cpu
from c2sys.base.units import SECOND
from c2sys.base.words import WORD_MASK
from c2sys.engines.core import layout as core
from c2sys.engines.core.numbering import LISTED_NUMBERS, Numbering, packed_recipe
from c2sys.engines.core.results import Results
from c2sys.engines.inline.agent import layout
from c2sys.engines.inline.agent.image import Unfit
from c2sys.engines.inline.agent.layout import Table
from c2sys.engines.inline.agent.region import Region, RobustList, home_of
from c2sys.engines.inline.agent.threads import Threads
from c2sys.engines.interface import Run
from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.linux.procfs import Mapping
from c2sys.records import Caller
from c2sys.report.warnings import Code
from c2sys.symbols.elf import BadElf, ElfFile
from c2sys.symbols.tables import elf_tables
from c2sys.tracee.jobs import Steps, advance
from c2sys.tracee.tasks import Space, Thread

_PATIENCE_SECONDS = 0.05
_CLOCK_SOURCE = "/sys/devices/system/clocksource/clocksource0/current_clocksource"
# What a process gets before it enters a sandbox, in which no table can be widened.
_SIZES_IN_SANDBOX = {Table.THREADS: 256, Table.CALLS: 1024, Table.GROUPS: 1024, Table.SITES: 8192}
_GOROUTINES_IN_SANDBOX = 256
_THREADS_AT_ONCE = 64
_PASSING_SHORTAGES = 16
# As in until.h.
NO_FUNCTION = 0xFFFFFFFF


class OpenCall(NamedTuple):
    """Holds a call of a stopped thread, with its frame, and where the positions of that are counted from."""

    record: core.Call
    frame: core.Frame
    top: int

    @property
    def has_returned(self) -> bool:
        """Say whether --until has carried it on past its function's own frame."""
        return bool(self.frame.role == core.FrameRole.CARRIER)


def calls_on(stack: core.Stack, pool: "ctypes.Array[core.Call]", top: int) -> list[OpenCall]:
    """Return the open calls of a stack. One that is carried comes with its function's own frame, while that lasts."""
    frames = stack.frames[: min(stack.depth, core.MOST_FRAMES)]
    openings = {frame.function: frame for frame in frames if frame.role == core.FrameRole.OPENING}
    calls = []
    for frame in frames:
        if (record := pool[frame.call % core.POOL_SIZE]).ticket == frame.ticket:
            own = core.Frame.from_buffer_copy(openings.get(frame.function, frame))
            own.ticket = frame.ticket
            calls.append(OpenCall(record, own, top))
    return calls


class AgentResults(Results):
    """Reads the core's tables in a region. Every index in it comes from the target, and is wrapped."""

    def __init__(self, run: Run, numbering: Numbering, region: Region) -> None:
        super().__init__(run, numbering, region.state.core, region.state.pool)
        self._state = region.state
        self._sizes = region.sizes
        self.threads = Threads(region, run.request.own_threads)
        # An epoch has been emptied since the names of ended threads were last dropped.
        self._has_emptied = False

    @property
    def pool_size(self) -> int:
        return self._sizes[Table.CALLS]

    def caller_of(self, record: core.Call) -> Caller:
        return self.threads.caller(record.tid)

    def refresh_names(self, tids: set[int]) -> Steps:
        return self.threads.refresh_names(tids) if tids else iter(())

    def keep_up(self) -> None:
        """Do a moment's work that saves the agent a stop later."""

    def take_groups(self, epoch: int) -> Iterator[core.Call | None]:
        sums, groups = self._state.sums[epoch], self._state.groups
        yield from self.threads.refresh_names()
        for rank, place in enumerate(sums.used_groups[: min(sums.group_count, layout.GROUP_INDEX)]):
            sums.group_keys[place % layout.GROUP_INDEX] = 0
            if 2 * rank + epoch < self._sizes[Table.GROUPS]:
                yield groups[2 * rank + epoch]
                groups[2 * rank + epoch].calls = 0
        sums.group_count = 0
        self._has_emptied = True

    def sending_single_calls(self) -> Steps:
        has_emptied = self._has_emptied and not self.is_behind
        yield from super().sending_single_calls()
        if has_emptied and self._has_emptied:
            self._has_emptied = False
            self.threads.forget_ended()

    def take_latencies(self, epoch: int) -> Iterator[tuple[int, core.Latency]]:
        sums = self._state.sums[epoch]
        size = ctypes.sizeof(core.Latency)
        keys, buckets = sums.latency_keys, sums.latencies
        for used in sums.used_latencies[: min(self.shared.buckets[epoch], core.LATENCY_INDEX)]:
            place = used % core.LATENCY_INDEX
            yield keys[place] >> layout.SERIES_SHIFT, core.Latency.from_buffer_copy(buckets, place * size)
            ctypes.memset(ctypes.addressof(buckets) + place * size, 0, size)
            keys[place] = 0

    def goroutine_stack(self, pid: int, goroutine: int) -> core.Stack | None:
        """Return the frames of a goroutine that has open calls. It is `host_goroutine` in host.h."""
        state, key = self._state, goroutine + pid * layout.THREAD_POINTER_MIX & WORD_MASK
        first = home_of(goroutine) % (layout.MOST_GOROUTINES - layout.GOROUTINE_WINDOW)
        for entry in state.goroutine_index[first : first + layout.GOROUTINE_WINDOW]:
            if entry.key == key:
                stack: core.Stack = state.goroutines[entry.number % layout.MOST_GOROUTINES].stack
                return stack
        return None

    def take_lines(self) -> Iterator[core.Line]:
        state, size = self._state, line_size(self.numbering)
        slots, start = memoryview(state.lines).cast("B"), layout.LineSlot.line.offset
        for position in range(state.line_tail, state.line_tail + layout.MOST_LINES * bool(size)):
            slot = slots[position % layout.MOST_LINES * size :][:size]
            if not slot[0]:
                break
            yield core.Line.from_buffer_copy(bytes(slot[start:]).ljust(ctypes.sizeof(core.Line), b"\0"))
            slot[0] = 0
            state.line_tail = position + 1


def line_size(numbering: Numbering) -> int:
    """Return how many bytes the slot of a line takes, or 0 if the agent is to write none."""
    label = numbering.label_size and core.Label.words.offset + numbering.label_size
    return layout.LineSlot.line.offset + core.Line.label.offset + label if numbering.wants_lines else 0


class Counters:
    """Does all that the tracer does with a region: fills in its settings and sites, and empties its sums."""

    def __init__(self, region: Region, results: AgentResults, run: Run, robust_list: RobustList) -> None:
        self.region = region
        self.state = region.state
        self._run = run
        self._robust_list = robust_list
        self.results = results
        self.threads = results.threads
        self._numbering = results.numbering
        # The number of each address's site. Site 0 ends a chain.
        self._site_numbers: dict[int, int] = {}
        self._recipe_count = 0
        self.state.line_size = line_size(self._numbering)
        self._list_syscalls()
        # Whether a syscall of the agent's might be forbidden. None until every thread has been looked at.
        self._is_sandboxed: bool | None = None
        # Threads that are in a syscall which may start a sandbox.
        self._entering_sandbox: set[Thread] = set()
        self._collection: Steps | None = None
        self._shortages = 0
        self._trusted_count = 0
        robust_list.hold(region)

    def use_clock(self, address: int, tid: int) -> None:
        self.state.clock = address
        has_counter, own_offset = _own_clock()
        # The counter's time is a little off, which on a timeline would put a syscall outside its call.
        self.state.has_counter = has_counter and not self._run.request.timeline
        self.state.clock_offset = _clock_offset(tid) - own_offset & WORD_MASK

    def _list_syscalls(self) -> None:
        state = self.state
        unusual = []
        for identity in self._numbering.listed_syscalls:
            if identity & ~core.COMPAT_FLAG < LISTED_NUMBERS:
                state.is_listed[identity % LISTED_NUMBERS + LISTED_NUMBERS * (identity >= core.COMPAT_FLAG)] = 1
            else:
                unusual.append(identity)
        del unusual[layout.MOST_LISTED :]
        state.listed[: len(unusual)] = unusual
        state.listed_count = len(unusual)

    def publish(self, address: int, site: core.Site, stopped: Thread | None) -> bool:
        """Let the agent see a site. Return False if the table is full, and the stopped thread cannot widen it."""
        state = self.state
        for recipe in self._numbering.recipes[self._recipe_count : layout.MOST_RECIPES - 1]:
            self._recipe_count += 1
            state.recipes[self._recipe_count] = packed_recipe(recipe)
        if address in self._site_numbers:
            state.sites[self._site_numbers[address]].site = site
            return True
        number = len(self._site_numbers) + 1
        chain = home_of(address) % layout.SITE_CHAINS
        if not self.region.reserve(Table.SITES, number + 1, stopped):
            return False
        state.sites[number] = layout.KnownSite(address, state.site_chains[chain], site)
        # The head of the chain goes last, so that no thread finds the site before it is whole.
        state.site_chains[chain] = self._site_numbers[address] = number
        return True

    def trust(self, key: int, growth: int) -> None:
        """Have the agent no longer tell of the code that one caller maps. See `is_trusted` in agent.c."""
        if self._trusted_count < layout.TRUSTED_CALLERS:
            entry = self.state.trusted_callers[self._trusted_count]
            entry.number = growth
            entry.key = key
            self._trusted_count += 1

    def looking_for_sandbox(self, space: Space) -> Steps:
        """Look for a seccomp filter in each thread. The agent may make syscalls only once it would notice a new one.

        Until then it stops by a trap, which is fatal if the tracer is killed. So only a long look is ever put off.
        """
        for count, thread in enumerate(list(space.threads), 1):
            if thread.has_own_filter():
                self._is_sandboxed = True
            if count % _THREADS_AT_ONCE == 0:
                yield
        self._is_sandboxed = bool(self._is_sandboxed)
        self._allow_syscalls()

    def _allow_syscalls(self) -> None:
        self.state.may_call = self._is_sandboxed is False and not self._entering_sandbox

    def expect_sandbox(self, thread: Thread) -> None:
        self._entering_sandbox.add(thread)
        self._allow_syscalls()
        goroutines = {Table.GOROUTINES: _GOROUTINES_IN_SANDBOX} if self.state.is_go else {}
        for table, size in (_SIZES_IN_SANDBOX | goroutines).items():
            self.region.reserve(table, size, thread)

    def check_sandbox(self, thread: Thread, is_certain: bool) -> None:
        self._entering_sandbox.discard(thread)
        if is_certain or thread.has_own_filter():
            self._is_sandboxed = True
        self._allow_syscalls()

    def relieve(self, thread: Thread) -> None:
        """Make room in crowded sums. Until they are emptied, each call that ends waits for one slice of that work."""
        state = self.state
        is_short_of_groups = state.sums[state.core.epoch & 1].group_count > state.most_groups
        if not (is_short_of_groups and self._widen_groups(thread)):
            self.collect_soon()

    def _widen_groups(self, thread: Thread) -> bool:
        """Widen the table only for a shortage that lasts, since it stays in the target. Say whether it has grown."""
        self._shortages += 1
        is_passing = self._shortages <= _PASSING_SHORTAGES and len(thread.process.threads) < self.state.most_groups // 2
        return not is_passing and self.region.reserve(Table.GROUPS, self.region.sizes[Table.GROUPS] + 1, thread)

    def collect_soon(self) -> None:
        if self._collection is None:
            self._collection = self.results.collecting()
            self._run.tasks.jobs.add(self._until_collected(self._collection))
        if advance(self._collection):
            self._collection = None

    def _until_collected(self, collection: Steps) -> Steps:
        for _ in collection:  # `yield from` would close the steps, which `collect_soon` shares.
            yield
        if self._collection is collection:
            self._collection = None

    def abandon(self) -> None:
        self.results.let_short_calls_end(None)
        self.results.abandon(None)
        self.results.close()

    def draining(self, is_last: bool) -> Steps:
        """Deliver the sums. A thread that is adding a call may not get a CPU for long, so wait for it only a moment."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        yield from self.results.collecting()
        while self.results.is_behind and time.monotonic() < deadline:
            time.sleep(0.0002)
            yield
            yield from self.results.collecting()
        yield from self.closing() if is_last else ()
        self._warn()

    def closing(self) -> Steps:
        """Deliver the last of the sums, to which no thread will add again."""
        if self.threads.has_records:
            yield from self.results.collecting(is_last=True)
        self._warn()

    def _warn(self) -> None:
        if self.threads.is_overfull:
            cause = "too many threads of one process were in use at once"
            self._run.warnings.add(Code.LOST, f"some calls were lost: {cause}")

    def free(self) -> None:
        self._robust_list.let_go(self.region)
        self.region.empty()


def find_clock(mappings: list[Mapping], memory: Memory) -> int:
    """Find the vDSO's clock, or raise Unfit. Never call this in an injection, which overwrites its section headers."""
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


@cache
def _own_clock() -> tuple[bool, int]:
    """Say whether the kernel keeps time by the CPU's counter, and give the tracer's own `_clock_offset`."""
    return procfs.read(_CLOCK_SOURCE).strip() == cpu.counter_name, _clock_offset("self")


def _clock_offset(tid: int | str) -> int:
    """Return how far a task's time namespace shifts CLOCK_MONOTONIC."""
    words = procfs.read(f"/proc/{tid}/timens_offsets").split()
    return int(words[1]) * SECOND + int(words[2]) if words else 0
