"""What the bpf engine does when a thread stops. That is only ever for the tracer's sake, and never to count."""

import signal
from ctypes import c_uint32

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.engines.bpf.probes import BpfProbes
from c2sys.engines.core import charging, layout
from c2sys.linux import ptrace
from c2sys.tracee.probing import StopHooks
from c2sys.tracee.restarts import RESTARTING
from c2sys.tracee.tasks import Thread


class BpfHooks(StopHooks):
    """Serves the stops of one thread."""

    def __init__(self, thread: Thread, probes: BpfProbes) -> None:
        super().__init__(thread, probes.run.tasks)
        self._probes, self._results, self._key = probes, probes.results, c_uint32(thread.tid)
        self._announces_exit = False

    def ask_for_exit_stop(self) -> None:
        """With it, the uprobes can move on before their anchor ends. New threads inherit it.

        It is not asked for when a thread is seized: an exec would then wait for the tracer, and the tracer for it.
        """
        if not self._announces_exit:
            self._announces_exit = True
            ptrace.set_options(self.thread.tid, ptrace.OPTIONS | ptrace.TRACE_EXIT)

    def on_interrupt(self) -> None:
        self.ask_for_exit_stop()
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
        self.ask_for_exit_stop()
        if not thread.space.is_leaving:
            self._probes.answer(self, upcall)
        self._results.restart_clock(thread.tid, upcall.ticket)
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
        """The kernel has counted a result that the program will never see. Returns whether the thread is in a call."""
        records = [record for record in self._results.records(self.thread.process.pid) if record.tid == self.thread.tid]
        for record in records:
            row = record.rows[record.last_row]
            is_charged = times > 0 or result >= 0 or row.errors > 0
            if record.row_count and row.id == syscall_numbers.NUMBERS[name] and is_charged:
                row.count += times
                charging.add_result(record, record.last_row, result, times)
        return bool(records)

    def end(self) -> None:
        thread, is_last = self.thread, len(self.thread.process.threads) == 1
        self._results.upcalls.delete(self._key)
        for record in reversed(self._results.records(thread.process.pid)):
            if is_last or (record.tid == thread.tid and not record.owner.goroutine):
                if record.owner.goroutine:
                    self._results.goroutines.delete(record.owner)
                self._results.finish(record, "exited", thread.stopped_at)
