"""The bpf engine's answers to the supervisor. Threads stop only to have a new place probed."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from ctypes import c_uint32
from functools import lru_cache

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import ProbePoint, Registers
from c2sys.base.units import MILLISECOND
from c2sys.engines import caveats
from c2sys.engines.bpf import layout
from c2sys.engines.bpf.layout import Landing, Returning, Watch
from c2sys.engines.bpf.program import start_loading
from c2sys.engines.bpf.results import Results, syscall_name
from c2sys.engines.bpf.uprobes import NO_FILE, Closer, Uprobes
from c2sys.engines.interface import ESCAPES, SUPERVISED, Engine, Entry, Hit, OpenCall, Role
from c2sys.linux import procfs, ptrace
from c2sys.probes.labels.syntax import parse_label
from c2sys.runtimes import jumps
from c2sys.symbols.binary import Binary
from c2sys.symbols.modules import Module
from c2sys.syscalls.selection import parse_selection
from c2sys.tracee.tasks import Process, Space, Tasks, Thread
from c2sys.tracer.recorder import Recorder

_WATCHES = {
    Role.LONGJMP: Watch.LONGJMP,
    Role.FORCED_UNWIND: Watch.FORCED_UNWIND,
    Role.LANDING_PAD: Watch.LANDING_PAD,
    Role.STACK_SWITCH: Watch.STACK_SWITCH,
}
_LANDINGS = {Role.GO_RECOVERY: Landing.GO_RECOVERED, Role.GO_EXIT: Landing.GO_ENDED}
_POLL_PERIOD, _COLLECT_PERIOD = 20 * MILLISECOND, 250 * MILLISECOND
_CROWDED_GROUPS = 512
_SLIDE_BYTES, _NEIGHBOURHOOD = 96, 4096


class BpfEngine(Engine):
    signal = signal.SIGSTOP
    roles = SUPERVISED | ESCAPES | {Role.THREAD_EXIT}

    def __init__(self, tasks: Tasks, recorder: Recorder, on_hit: Callable[[Thread, Hit], None]) -> None:
        super().__init__(tasks, recorder, on_hit)
        self._program, self._closer = start_loading()(), Closer()
        self._results = Results(self._program, recorder)
        self._sites, self._summoned = self._program.map("sites"), self._program.map("summoned")
        self._uprobes: dict[Process, Uprobes] = {}
        self._watched: dict[Space, dict[int, Role]] = {}
        self._strays: set[int] = set()
        label = None if recorder.request.label is None else parse_label(recorder.request.label)
        # A probe that has slid forward sees registers that the code has since changed.
        self._may_slide_entries = label is None or label.at_return
        self._may_slide_returns = label is None or not label.at_return
        self._configure()
        self.deadline = self._next_collection = 0

    def _configure(self) -> None:
        request, shared = self.recorder.request, self._results.shared
        shared.pid_namespace, shared.has_label = (os.stat("/proc/self/ns/pid").st_ino, request.label is not None)
        shared.wants_lines, shared.min_syscalls = request.lines, request.min_syscalls
        shared.min_latency, shared.call_limit = (request.min_latency_ns, request.count + 1 if request.count else 0)
        shared.own_threads[: len(request.own_threads)] = request.own_threads
        selection, table = parse_selection(request.syscalls), self._program.map("filter")
        shared.has_filter, shared.is_filter_negated = request.syscalls is not None, selection.negated
        numbered = [int(name[8:]) % 2**32 for name in selection.names if name not in syscall_numbers.ALL_NAMES]
        for identity in (*range(1024), *range(layout.COMPAT_FLAG, layout.COMPAT_FLAG + 1024), *numbered):
            if selection.names and syscall_name(identity) in selection.names:
                table.put(c_uint32(identity), c_uint32(1))

    def add_process(self, process: Process, parent: Process | None) -> None:
        uprobes = self._uprobes[process] = Uprobes(process, self._program, self._sites, self._closer)
        self._watched.setdefault(process.space, dict(self._watched[parent.space]) if parent else {})
        if parent and process.is_counted:
            for address, reason in uprobes.inherit(self._uprobes[parent]).items():
                self._warn_unprobed(process.space, address, reason)

    def end_process(self, process: Process) -> None:
        ended = self._uprobes.pop(process)
        self._guard_leaderless()
        ended.forget()
        if len(process.space.processes) == 1:
            del self._watched[process.space]

    def _guard_leaderless(self) -> None:
        """For a leader that has gone by a raw exit, which no watch sees."""
        for process, uprobes in self._uprobes.items():
            if len(process.threads) > 1 and procfs.is_dead(process.pid):
                uprobes.outlive_leader()

    def add_thread(self, thread: Thread, parent: Thread | None) -> None:
        """The kernel makes a thread's state when it first hits a probe."""

    def end_thread(self, thread: Thread) -> None:
        self._summoned.delete(c_uint32(thread.tid))
        for record in reversed(self._results.records(thread.process.pid)):
            if len(thread.process.threads) == 1 or (record.tid == thread.tid and not record.owner.goroutine):
                self._results.exit(record, thread.stopped_at)

    def _each(self, space: Space) -> list[Uprobes]:
        return [self._uprobes[process] for process in space.processes if process.is_counted and not space.is_leaving]

    def place(self, space: Space, entries: dict[int, Entry], watches: dict[int, Role]) -> None:
        self._watched[space].update(watches)
        for uprobes in self._each(space):
            for address, role in watches.items():
                site = uprobes.site(address)
                site.watch = _WATCHES.get(role, Watch.SUMMON)
                site.pointer_guard = jumps.pointer_guard(space, procfs.live_thread(space.processes[0].pid))
            points = {self._describe_entry(uprobes, address, entry): address for address, entry in entries.items()}
            for point, reason in uprobes.attach({*watches, *points}).items():
                if point in points:
                    self._warn_unprobed(space, points[point], reason)

    def _describe_entry(self, uprobes: Uprobes, address: int, entry: Entry) -> int:
        symbol, point = entry.symbol, ProbePoint()
        if self._may_slide_entries and symbol.size:
            point = _cheap_probe(entry.module.binary, symbol.address, symbol.size)
        site = uprobes.site(address + point.distance)
        numbers = [self._results.function_number(name) for name in entry.names[: layout.MOST_NAMES]]
        site.functions[: len(numbers)], site.function_count = numbers, len(numbers)
        site.is_go, site.entry_growth, site.recipe = (
            entry.is_go,
            point.stack_growth,
            self._results.recipe_number(entry.label),
        )
        self._results.shared.has_go |= entry.is_go
        for name in entry.names[layout.MOST_NAMES :]:
            caveats.unprobed(self.recorder, name, f"it shares its address with {layout.MOST_NAMES} other traced names")
        return address + point.distance

    def _warn_unprobed(self, space: Space, address: int, reason: str) -> None:
        entry = space.entries.get(address)
        caveats.unprobed(self.recorder, entry.names[0] if entry else None, reason)

    def unwatch(self, space: Space, address: int) -> None:
        for uprobes in self._each(space):
            uprobes.site(address).watch = Watch.NONE
            uprobes.publish(address)

    def forget(self, space: Space, module: Module) -> None:
        self._guard_leaderless()
        for uprobes in self._each(space):
            uprobes.forget(module)

    def open_calls(self, space: Space) -> Iterator[OpenCall]:
        if space.is_leaving:
            self._close_entries(space)
        for process in space.processes:
            records = self._results.abandon(process.pid) if space.is_leaving else self._results.records(process.pid)
            yield from map(self._results.open_call, records)

    def _close_entries(self, space: Space) -> None:
        """The returns stay probed: a call whose return went unseen would be charged with what follows it."""
        for process in space.processes:
            self._uprobes[process].close_entries()
        if any(self._results.records(process.pid) for process in space.processes):
            time.sleep(0.002)  # Short calls end meanwhile, so that none is both finished and unfinished.

    def withdraw(self, space: Space) -> None:
        for process in space.processes:
            self._results.abandon(process.pid)
            self._remove_strays(process)
            self._uprobes[process].forget()

    def claim(self, thread: Thread, registers: Registers) -> bool:
        summons = self._summoned.get(c_uint32(thread.tid), layout.Summons)
        if summons is None or not ptrace.signal_is_from_kernel(thread.tid):
            return False
        self._summoned.delete(c_uint32(thread.tid))
        if summons.new_return and not thread.space.is_leaving:
            self._probe_return(thread, summons.new_return)
        role = self._watched[thread.space].get(summons.address)
        if summons.is_watch and role and not thread.space.is_leaving:
            hit = Hit(role, summons.address, tuple(summons.arguments), summons.result, summons.return_address)
            self._on_watch(thread, hit)
        for record in self._results.records(thread.process.pid):
            if (record.tid, record.start) == (thread.tid, summons.time):
                record.start = time.monotonic_ns()  # This stop is no part of the call.
        self.tasks.resume(thread)
        return True

    def _on_watch(self, thread: Thread, hit: Hit) -> None:
        if hit.role in SUPERVISED:
            self.on_hit(thread, hit)
        elif hit.role in ESCAPES:
            self._probe_landing(thread, hit)
        elif thread.tid == thread.process.pid:
            self._uprobes[thread.process].outlive_leader()

    def on_signal(self, thread: Thread, registers: Registers, number: int) -> int:
        address = registers[cpu.pc] - cpu.trap_advance
        if number == signal.SIGTRAP and ptrace.signal_is_from_kernel(thread.tid):
            self._remove_strays(thread.process)
            if address in self._strays:
                registers[cpu.pc] = address
                ptrace.set_registers(thread.tid, registers)
                return 0
        return number

    def _remove_strays(self, process: Process) -> None:
        if strays := self._uprobes[process].remove_strays():
            self._strays.update(strays)
            caveats.unprobed(self.recorder, None, NO_FILE)

    def _probe_return(self, thread: Thread, address: int) -> None:
        uprobes, module, point = self._uprobes[thread.process], thread.space.modules.at(address), ProbePoint()
        if module and self._may_slide_returns:
            point = _cheap_probe(module.binary, address - module.bias, 0)
        if module:
            site = uprobes.site(address + point.distance)
            site.returns_to, site.return_growth = address, point.stack_growth
        if module and not uprobes.attach([address + point.distance]):
            uprobes.site(address).returning = Returning.PROBED
        elif procfs.is_code(thread.tid, address):
            uprobes.site(address).returning = Returning.UNSEEN
            if thread.space.memory.read(address, len(cpu.sigreturn_code)) != cpu.sigreturn_code:
                caveats.unknown_return(self.recorder, None)
        else:
            uprobes.site(address).returning = Returning.NEVER
        uprobes.publish(address)

    def _probe_landing(self, thread: Thread, hit: Hit) -> None:
        uprobes, addresses = self._uprobes[thread.process], jumps.destinations(thread.space, thread.tid, hit)
        for address in addresses:
            uprobes.site(address).landing = _LANDINGS.get(hit.role, Landing.NATIVE)
        for address, reason in uprobes.attach(addresses).items():
            self._warn_unprobed(thread.space, address, reason)
        if hit.role in _LANDINGS:
            self.unwatch(thread.space, hit.address)

    def syscall_rewound(self, thread: Thread, name: str) -> None:
        self._amend(thread, name, -1, -1)

    def syscall_settled(self, thread: Thread, name: str, result: int) -> None:
        self._amend(thread, name, 1, result < 0)

    def _amend(self, thread: Thread, name: str, count: int, errors: int) -> None:
        """The kernel has counted an EINTR that the program will never see."""
        records = [record for record in self._results.records(thread.process.pid) if record.tid == thread.tid]
        for record in records:
            row = record.rows[record.last_row]
            if record.row_count and row.id == syscall_numbers.NUMBERS[name] and row.errors + errors >= 0:
                row.count, row.errors = row.count + count, row.errors + errors

    def tick(self, now: int) -> None:
        if self.deadline is not None and now < self.deadline:
            return
        request, shared = self.recorder.request, self._results.shared
        if now >= self._next_collection or request.count or shared.groups[shared.epoch] > _CROWDED_GROUPS:
            self._next_collection = now + _COLLECT_PERIOD
            self._guard_leaderless()
            self.collect()
        self._results.take_lines()
        self.deadline = now + _POLL_PERIOD

    def collect(self) -> None:
        self._results.collect()

    def close(self) -> None:
        self._closer.wait()


@lru_cache(1 << 16)
def _cheap_probe(binary: Binary, address: int, size: int) -> ProbePoint:
    """Functions written in assembly jump into their neighbours, as mempcpy does into memmove."""
    elf = binary.elf
    point, segment = cpu.cheap_probe(elf.read(address, _SLIDE_BYTES), address), elf.segment_at(address)
    if point.distance and segment:
        start = max(address - _NEIGHBOURHOOD, segment.address)
        code = elf.read(start, address + size + _NEIGHBOURHOOD - start)
        if cpu.may_jump_between(code, start, address, address + point.distance):
            return ProbePoint()
    return point
