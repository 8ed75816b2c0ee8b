"""Making a stopped thread run syscalls, and leaving it as it was, even if the tracer is killed meanwhile.

The syscalls are written as code into the end of the vDSO, which nothing uses. That code ends with a signal that the
process ignores, at which the tracer takes over. With no tracer it goes on, and itself puts the thread back.
"""

import signal
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from time import monotonic_ns
from typing import NamedTuple

from c2sys.arch import cpu, syscall_numbers
from c2sys.arch.interface import Registers
from c2sys.base.words import WORD_MASK, signed
from c2sys.linux import procfs, ptrace
from c2sys.linux.memory import PAGE_SIZE
from c2sys.linux.ptrace import SyscallInfo
from c2sys.linux.stops import Stop, classify
from c2sys.tracee.tasks import Thread

_RESULT, _PROGRESS = cpu.syscall_spares
_CLOBBERED = sorted({cpu.result, cpu.syscall_number, *cpu.syscall_arguments, *cpu.syscall_clobbers, _RESULT, _PROGRESS})
# The kernel would reset the action of a blocked SIGSYS, with which it answers a syscall that is dispatched.
ALL_BUT_SIGSYS = WORD_MASK & ~(1 << signal.SIGSYS - 1)
_IGNORED_BY_DEFAULT = (signal.SIGWINCH, signal.SIGURG, signal.SIGCHLD)
# The C library's own real-time signal. In a process that catches all others, the inline engine has it ignored.
_RESERVED = 32
_I386_GETPID = 20
# Of an ELF header and the program header after it: where the sections are listed, and the size of what is loaded.
_VDSO_HEAD = struct.Struct("=4s36xQ10xHH2x32xQ")


class Forbidden(Exception):
    """Says that a thread cannot be made to run a syscall. The message ends a sentence that starts with its name."""


class Syscall(NamedTuple):
    """Describes a syscall to inject."""

    name: str
    arguments: tuple[int, ...]


class Outcome(NamedTuple):
    """Says how many of the syscalls succeeded, and the result of the last one that ran."""

    successes: int
    result: int


class Injector:
    """Runs syscalls in one thread, all of whose signals are blocked meanwhile."""

    def __init__(self, thread: Thread, pending: int) -> None:
        self.thread = thread
        self._pending = pending
        self._room = _room_in_vdso(thread)
        self._saved = ptrace.registers(thread.tid)
        if thread.stop is Stop.EXEC:  # The exec has yet to write its result to the registers.
            self._saved[cpu.result] = 0
        self._mask = ptrace.signal_mask(thread.tid)
        self._is_in_group_stop = thread.stop is Stop.GROUP
        self._original = thread.space.memory.read(self._room.start, len(self._room))
        fields = thread.status()
        self._signal = _harmless_signal(fields)
        # The two masks come first, then the code that ends every run, and then the syscalls of each.
        self._ending = self._room.start + 16
        code = struct.pack("2Q", ALL_BUT_SIGSYS & ~(1 << self._signal - 1), self._mask) + self._code_to_stop(fields)
        self._stop_pc = self._room.start + len(code)
        code += self._code_to_restore(self._stop_pc)
        self._start = self._room.start + len(code)
        if self._start > self._room.stop or not thread.space.memory.write(self._room.start, code):
            raise Forbidden("has code that cannot be written")

    def _code_to_stop(self, fields: dict[str, str]) -> bytes:
        """Return code that signals its thread, and only then unblocks that, to precede one sent to the process."""
        ids = (procfs.own_id(fields, "NStgid"), procfs.own_id(fields, "NSpid"))
        return _code_of(Syscall("tgkill", (*ids, self._signal))) + _code_to_set_mask(self._room.start)

    def _code_to_restore(self, address: int) -> bytes:
        registers = _copy_of(self._saved)
        cpu.rewind_for_restart(registers, syscall_numbers.NUMBERS["restart_syscall"])
        code = _code_to_set_mask(self._room.start + 8)
        code += b"".join([_load(each, registers[each]) for each in _CLOBBERED])
        return code + cpu.instructions.far_jump(address + len(code), registers[cpu.pc])

    def call(self, name: str, *arguments: int) -> int:
        return self.call_all([Syscall(name, arguments)]).result

    def call_all(self, syscalls: Sequence[Syscall]) -> Outcome:
        """Run syscalls until one fails. On a busy machine each stop takes milliseconds, so they share one."""
        done = result = 0
        while done < len(syscalls) and result >= 0:
            self._run(self._code_for(syscalls[done:]))
            registers = ptrace.registers(self.thread.tid)
            done += registers[_PROGRESS]
            result = signed(registers[_RESULT])
        return Outcome(done - (result < 0), result)

    def _code_for(self, syscalls: Sequence[Syscall]) -> bytes:
        """Return the code for as many of the syscalls as there is room for."""
        code = b""
        for count, syscall in enumerate(syscalls, 1):
            longer = code + _load(_PROGRESS, count) + _code_of(syscall)
            longer += cpu.instructions.keep_result(_RESULT, self._ending - self._start - len(longer))
            if self._start + len(longer) + cpu.instructions.jump_length > self._room.stop:
                break
            code = longer
        if not code:
            raise Forbidden("has no room in its vDSO")
        return code + cpu.instructions.far_jump(self._start + len(code), self._ending)

    def _run(self, code: bytes) -> None:
        tid = self.thread.tid
        registers = _copy_of(self._saved)
        mask = ALL_BUT_SIGSYS
        self.thread.space.memory.write(self._start, code)
        registers[cpu.pc] = self._start
        cpu.forget_syscall(registers)
        cpu.clear_branch_state(registers)
        ptrace.set_registers(tid, registers)
        while True:
            # A signal that is passed on while it is blocked goes back into its queue.
            ptrace.set_signal_mask(tid, mask | (1 << self._pending >> 1))
            stop, number = self._resume()
            if stop is Stop.SIGNAL and number == self._signal and ptrace.registers(tid)[cpu.pc] == self._stop_pc:
                return
            if stop is Stop.SIGNAL and number != signal.SIGSTOP and ptrace.signal_is_from_kernel(tid):
                raise Forbidden("has its syscalls dispatched to a handler of its own")
            self._pending = number if stop is Stop.SIGNAL else 0
            mask = ptrace.signal_mask(tid)

    def _resume(self) -> tuple[Stop, int]:
        pending, self._pending = self._pending, 0
        ptrace.request(ptrace.CONT, self.thread.tid, 0, pending)
        stop, number = classify(ptrace.await_stop(self.thread.tid))
        self._is_in_group_stop |= stop is Stop.GROUP
        self.thread.stop = stop if stop is Stop.GROUP else Stop.INTERRUPT
        return stop, number

    def finish(self) -> None:
        """Put the thread and the vDSO back. A thread that was in a group stop must be seen to join it again."""
        tid = self.thread.tid
        if self._is_in_group_stop:
            ptrace.request(ptrace.INTERRUPT, tid)
            self._resume()
        ptrace.set_signal_mask(tid, self._mask)
        ptrace.set_registers(tid, self._saved)
        self.thread.space.memory.write(self._room.start, self._original)
        self.thread.space.last_injection = (monotonic_ns(), self._room.start, self._original)


@contextmanager
def injecting(thread: Thread, pending: int = 0) -> Iterator[Injector]:
    """Run syscalls in a thread at a signal, interrupt or exec stop. Its `pending` signal goes back into its queue."""
    if ptrace.has_dispatch(thread.tid):
        raise Forbidden("has its syscalls dispatched to a handler of its own")
    with _unfiltered(thread):
        injector = Injector(thread, pending)
        try:
            yield injector
        finally:
            injector.finish()


def use_up_interrupt(thread: Thread, entry: SyscallInfo) -> None:
    """Put a thread that is entering a syscall back before it, with no interrupt pending.

    The kernel would have the syscall see that as a signal, and a read of /dev/zero would end after one page. Only a
    return from the kernel clears it, so the thread makes a getpid instead.
    """
    registers = ptrace.registers(thread.tid)
    is_32_bit = entry.architecture == syscall_numbers.AUDIT_ARCH_I386
    ptrace.change_syscall(thread.tid, _I386_GETPID if is_32_bit else syscall_numbers.NUMBERS["getpid"])
    ptrace.request(ptrace.SYSCALL, thread.tid)
    ptrace.await_stop(thread.tid)
    registers[cpu.syscall_number] = registers[cpu.entered_syscall]
    registers[cpu.pc] -= len(cpu.syscall_instruction)
    cpu.forget_syscall(registers)
    ptrace.set_registers(thread.tid, registers)
    thread.is_interrupted = False


@contextmanager
def _unfiltered(thread: Thread) -> Iterator[None]:
    """Suspend the thread's own seccomp filter. One that c2sys is under too, as in a container, allows enough."""
    if not thread.has_own_filter():
        yield
        return
    try:
        ptrace.set_options(thread.tid, thread.options | ptrace.SUSPEND_SECCOMP)
    except OSError:
        raise Forbidden("has a seccomp filter, which might kill it for a syscall that c2sys makes in it") from None
    try:
        yield
    finally:
        with suppress(ptrace.Vanished):
            ptrace.set_options(thread.tid, thread.options)


def _room_in_vdso(thread: Thread) -> range:
    """Return the unused end of the vDSO: its section headers, which only debuggers read, and the rest of the page."""
    start = procfs.auxiliary_vector(thread.tid).get(procfs.AT_SYSINFO_EHDR, 0)
    head = thread.space.memory.read(start, _VDSO_HEAD.size).ljust(_VDSO_HEAD.size, b"\0")
    magic, sections, section_size, section_count, loaded = _VDSO_HEAD.unpack(head)
    if magic != b"\x7fELF" or not loaded <= sections < 16 * PAGE_SIZE:
        raise Forbidden("has no vDSO")
    end = sections + section_size * section_count
    return range(start + sections + -sections % 8, start + end + -end % PAGE_SIZE)


def _harmless_signal(fields: dict[str, str]) -> int:
    """Choose a signal that the process will not notice.

    A process that catches them all, as Go's do, expects a needless SIGCHLD, and sends none to a thread.
    """
    ignored: list[int] = [number for number in _IGNORED_BY_DEFAULT if not procfs.has_signal(fields, "SigCgt", number)]
    ignored += [signal.SIGPIPE] if procfs.has_signal(fields, "SigIgn", signal.SIGPIPE) else []
    queued, room = map(int, fields.get("SigQ", "0/0").split("/"))
    if procfs.has_signal(fields, "SigIgn", _RESERVED) and queued < room // 2:
        ignored.append(_RESERVED)
    # One that the thread has pending would be merged with ours, and be lost.
    usable = (*ignored, signal.SIGCHLD, *_IGNORED_BY_DEFAULT)
    return next((number for number in usable if not procfs.has_signal(fields, "SigPnd", number)), signal.SIGCHLD)


@lru_cache(256)
def _load(register: int, value: int) -> bytes:
    return cpu.instructions.load_constant(register, value & WORD_MASK)


def _code_of(syscall: Syscall) -> bytes:
    code = b"".join(map(_load, cpu.syscall_arguments, syscall.arguments))
    return code + _load(cpu.syscall_number, syscall_numbers.NUMBERS[syscall.name]) + cpu.syscall_instruction


def _code_to_set_mask(address: int) -> bytes:
    return _code_of(Syscall("rt_sigprocmask", (signal.SIG_SETMASK, address, 0, 8)))


def _copy_of(registers: Registers) -> Registers:
    return type(registers).from_buffer_copy(registers)
