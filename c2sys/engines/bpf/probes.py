"""The bpf engine's probes in one address space: uprobes, and the kernel's table of what each one is."""

import signal
from collections.abc import Iterable
from ctypes import c_uint32
from typing import NamedTuple
from weakref import WeakSet

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.code import Flow, ProbePoint
from c2sys.arch.interface import Registers
from c2sys.engines import caveats
from c2sys.engines.attempts import amend
from c2sys.engines.bpf.maps import KernelResults, SiteKey
from c2sys.engines.bpf.program import Program
from c2sys.engines.bpf.uprobes import Closer, Uprobes
from c2sys.engines.code.listing import sole_successors
from c2sys.engines.core import layout
from c2sys.engines.core.numbering import Numbering
from c2sys.engines.core.probes import CoreProbes, Placement, ProbeSpec
from c2sys.engines.interface import Run
from c2sys.linux import procfs, ptrace
from c2sys.lookup import watches
from c2sys.lookup.functions import has_text_relocations
from c2sys.report.warnings import Code
from c2sys.runtimes.interface import Watch
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.modules import Module
from c2sys.tracee.probing import Probes, StopHooks
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Process, Space, Thread

_SLIDE_BYTES = 96
_NO_FILE = "its code has no file for a uprobe; use the ptrace engine"
_WOULD_UNDO = "which a uprobe would undo; use the ptrace engine"


class Kernel(NamedTuple):
    """Holds the one loaded program and its maps, which serve every address space."""

    program: Program
    numbering: Numbering
    results: KernelResults
    closer: Closer
    spaces: "WeakSet[BpfProbes]"


class BpfProbes(CoreProbes):
    """Gives each counted process of the space the same uprobes and sites."""

    signals = (signal.SIGWINCH, signal.SIGURG, signal.SIGCHLD, signal.SIGPIPE, signal.SIGSTOP)

    def __init__(self, space: Space, run: Run, kernel: Kernel) -> None:
        super().__init__(space, run, kernel.numbering)
        self._kernel = kernel
        self.results = kernel.results
        kernel.spaces.add(self)
        self.uprobes: dict[Process, Uprobes] = {}
        self._probed: set[int] = set()
        # Those whose trap has been seen, and will stay. A process that is ending gets none.
        self._trapped: set[int] = set()
        self._placements: dict[int, Placement] = {}
        # Addresses at which a trap has been found that the kernel no longer knows.
        self.strays: set[int] = set()
        space.probes_in_place = self._traps

    def _traps(self) -> list[tuple[int, bytes]]:
        return [(address, cpu.uprobe_trap) for address in self._trapped] if self.uprobes else []

    def wants(self, watch: Watch) -> bool:
        return watch not in watches.FOR_TRAPS and super().wants(watch)

    def choose(self, spec: ProbeSpec, module: Module) -> Placement:
        if spec.address not in self._placements:
            point = _cheap_uprobe(module.binary, spec.address - module.bias)
            if spec.kept - {cpu.link, cpu.goroutine}:
                point = ProbePoint()
            self._placements[spec.address] = Placement(spec.address + point.distance, point.stack_growth)
        return self._placements[spec.address]

    def publish(self, address: int) -> bool:
        return self._publish_for(self.uprobes, address)

    def _publish_for(self, processes: Iterable[Process], address: int) -> bool:
        site = self.sites[address]
        keys = [SiteKey(process.pid, address) for process in processes]
        if not any(bytes(site)):
            for key in keys:
                self.results.sites.delete(key)
            return True
        return all(self.results.sites.put(key, site) for key in keys)

    def activate(self, addresses: list[int]) -> dict[int, str]:
        self.results.publish_recipes()
        self.results.shared.has_go |= self.has_go
        failures = {}
        for address in addresses:
            if not self.publish(address):
                failures[address] = "the kernel's table of probes is full"
            elif address not in self._probed and (obstacle := self._obstacle(address)):
                failures[address] = obstacle
        wanted = [address for address in addresses if address not in failures]
        for uprobes in self.uprobes.values():
            failures |= uprobes.attach(wanted)
        self._probed.update(address for address in wanted if address not in failures)
        self._trapped.update(filter(self._has_lasting_trap, wanted))
        return failures

    def _has_lasting_trap(self, address: int) -> bool:
        """Say whether a uprobe's trap stands here and will stay. Newer kernels turn one at a long no-op into a call."""
        module = self.space.modules.at(address)
        if module is None or self.space.memory.read(address, len(cpu.trap)) != cpu.uprobe_trap:
            return False
        saved = module.binary.elf.read(address - module.bias, cpu.longest_instruction)
        instruction = cpu.instructions.decode(saved, 0)[0]
        return instruction.flow != Flow.PADDING or instruction.length == len(cpu.trap)

    def _obstacle(self, address: int) -> str | None:
        """Say why the address can take no uprobe, if so. The kernel runs a probed instruction as the file has it."""
        module = self.space.modules.at(address)
        if module is None or module.binary.is_copy or any(low <= address < high for low, high in module.remapped):
            return _NO_FILE
        if has_text_relocations(module.binary.elf):
            return f"the loader rewrites the code of {module.name}, {_WOULD_UNDO}"
        saved = module.binary.elf.read(address - module.bias, cpu.longest_instruction)
        found = self.space.memory.read(address, cpu.instructions.decode(saved, 0)[0].length)
        head = len(cpu.trap)
        if found and not (saved.startswith(found[head:], head) and found[:head] in (saved[:head], cpu.uprobe_trap)):
            return f"the program has changed the code of {module.name}, {_WOULD_UNDO}"
        return None

    def add_thread(self, thread: Thread, parent: Thread | None) -> StopHooks:
        process = thread.process
        hooks = BpfHooks(thread, self)
        if process not in self.uprobes and process.is_counted and not self.space.is_leaving:
            self.uprobes[process] = Uprobes(process, self._kernel.program, self._kernel.closer)
            for address in self.sites:
                self._publish_for([process], address)
            for address, reason in self.uprobes[process].attach(self._probed).items():
                self.warn_unprobed(address, reason)
        return hooks

    def replace_anchor(self, process: Process, is_in_time: bool) -> None:
        """Tie the uprobes to another thread, since the one that they are tied to is ending, or has ended."""
        uprobes = self.uprobes[process]
        heir = next((tid for tid in process.threads if tid != uprobes.anchor and not procfs.is_dead(tid)), None)
        if heir is None or not uprobes.probed:
            uprobes.anchor = heir or uprobes.anchor
            return
        for address, reason in uprobes.move_anchor(heir).items():
            self.warn_unprobed(address, reason)
        if not is_in_time:
            cause = f"the thread of {process} that the kernel tied its uprobes to has ended"
            self.run.warnings.add(Code.LOST, f"some calls may have been missed: {cause}; leave out --engine")

    def check_anchors(self) -> None:
        """Replace each anchor that has ended unseen. A leader's end is not reported while other threads live."""
        for process, uprobes in self.uprobes.items():
            if uprobes.anchor not in process.threads or procfs.has_exited_alone(uprobes.anchor):
                self.replace_anchor(process, is_in_time=False)

    def forget(self, module: Module) -> None:
        super().forget(module)
        self._probed = {address for address in self._probed if address not in module}
        self._trapped &= self._probed
        self._placements = {address: each for address, each in self._placements.items() if address not in module}
        for uprobes in self.uprobes.values():
            uprobes.forget(module)

    def remove(self) -> None:
        self.check_anchors()
        self.close_entries()
        self.results.let_short_calls_end(*(process.pid for process in self.uprobes))
        self.remove_strays()
        for process in list(self.uprobes):
            self.results.abandon(process.pid)
            self.end_process(process)

    def end_process(self, process: Process) -> None:
        """Take out the process's sites, and then its uprobes: a probe that is not in the table does nothing."""
        if uprobes := self.uprobes.pop(process, None):
            for address in self.sites:
                self.results.sites.delete(SiteKey(process.pid, address))
            uprobes.forget()

    def remove_strays(self) -> None:
        """Take out the traps that the kernel no longer knows, since the program has copied its code to huge pages."""
        memory = self.space.memory
        for mapping in procfs.mappings(self.space.live_thread()):
            module = self.space.modules.at(mapping.start) if mapping.executable else None
            if module and mapping.inode != module.inode:
                for address in [each for each in self._probed if mapping.start <= each < mapping.end]:
                    original = module.binary.elf.read(address - module.bias, len(cpu.trap))
                    if memory.read(address, len(cpu.trap)) == cpu.uprobe_trap != original:
                        memory.write(address, original)
                        self.strays.add(address)
                        caveats.unprobed(self.run.warnings, None, _NO_FILE)

    def forked(self, space: Space, parent: Thread, is_exact: bool) -> Probes:
        child = BpfProbes(space, self.run, self._kernel)
        child.inherit(self)
        child._probed = set(self._probed)
        child._placements = dict(self._placements)
        child._trapped = set(self._trapped)
        return child


class BpfHooks(StopHooks):
    """Serves the stops of one thread. Those are only ever for the tracer's sake, and never to count."""

    def __init__(self, thread: Thread, probes: BpfProbes) -> None:
        super().__init__(thread, probes.run.tasks)
        self._probes = probes
        self._results = probes.results
        self._key = c_uint32(thread.tid)
        self._announces_exit = False

    def _ask_for_exit_stop(self) -> None:
        """Have the thread stop as it exits, so that the uprobes can move on in time. New threads inherit this.

        It is not asked for when a thread is seized: an exec would then wait for the tracer, and the tracer for it.
        """
        if not self._announces_exit:
            self._announces_exit = True
            ptrace.set_options(self.thread.tid, ptrace.OPTIONS | ptrace.TRACE_EXIT)

    def on_interrupt(self) -> None:
        self._ask_for_exit_stop()
        super().on_interrupt()

    def on_exit(self) -> None:
        thread = self.thread
        uprobes = self._probes.uprobes.get(thread.process)
        if uprobes and uprobes.anchor == thread.tid and len(thread.process.threads) > 1:
            number = cpu.left_syscall(ptrace.registers(thread.tid), thread.space.memory)
            if number == syscall_numbers.NUMBERS["exit"]:  # Otherwise the whole process is going.
                self._probes.replace_anchor(thread.process, is_in_time=True)

    def claim(self, number: int, registers: Registers) -> bool:
        thread = self.thread
        upcall = self._results.upcalls.get(self._key, layout.Upcall) if number in self._probes.signals else None
        if upcall is None or not ptrace.signal_is_from_kernel(thread.tid):
            return False
        self._results.upcalls.delete(self._key)
        self._ask_for_exit_stop()
        if not thread.space.is_leaving:
            self._probes.answer(self, upcall)
        self._results.reset_start(thread.tid, upcall.ticket)
        self.tasks.resume(thread)
        return True

    def on_signal(self, number: int, registers: Registers, runs_handler: bool) -> int:
        address = registers[cpu.pc] - cpu.trap_advance
        if number == signal.SIGTRAP and ptrace.signal_is_from_kernel(self.thread.tid):
            self._probes.remove_strays()
            if address in self._probes.strays:
                registers[cpu.pc] = address
                ptrace.set_registers(self.thread.tid, registers)
                return 0
        return number

    def syscall_rewound(self, name: str, result: int) -> None:
        if self._amend(name, result, -1) and result in RESTARTING:
            self._results.taken_over.put(self._key, c_uint32(1))

    def syscall_settled(self, name: str, result: int) -> None:
        self._amend(name, result, 1)

    def _amend(self, name: str, result: int, times: int) -> bool:
        """Correct the kernel's count of a result that the program never sees. Say whether the thread is in a call."""
        records = [record for record in self._results.records(self.thread.process.pid) if record.tid == self.thread.tid]
        for record in records:
            row = record.rows[record.last_row]
            is_charged = times > 0 or result >= 0 or row.errors > 0
            if record.row_count and row.id == syscall_numbers.NUMBERS[name] and is_charged:
                amend(self._results.tracers_calls(record), name, count=times, result=result, sign=times)
        return bool(records)

    def end(self) -> None:
        self._results.upcalls.delete(self._key)
        self._results.finish_thread(self.thread, self.thread.process.pid)


@per_binary
def _cheap_uprobe(binary: Binary, address: int) -> ProbePoint:
    code = binary.elf.read(address, _SLIDE_BYTES)
    point = cpu.instructions.cheap_uprobe(code, address)
    return point if point.distance and address + point.distance in sole_successors(binary, address) else ProbePoint()
