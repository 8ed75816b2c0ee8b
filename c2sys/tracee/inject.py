"""Making a stopped thread run a syscall, and leaving it as it was. This is a last resort."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from c2sys.arch import cpu, syscall_numbers
from c2sys.base.words import WORD_MASK, signed
from c2sys.linux import procfs, ptrace
from c2sys.linux.stops import Stop, classify
from c2sys.tracee.tasks import Thread

_SEARCH_STEP = 1 << 16


class Forbidden(Exception):
    """The thread has a seccomp filter, which might kill it for the syscall."""


class Injector:
    """Runs syscalls in one thread, all of whose signals are blocked meanwhile."""

    def __init__(self, thread: Thread, instruction: int, signal: int) -> None:
        self._thread, self._instruction, self._signal = thread, instruction, signal
        self._saved = ptrace.registers(thread.tid)

    def call(self, name: str, *arguments: int) -> int:
        registers = type(self._saved).from_buffer_copy(self._saved)
        for register, value in zip(cpu.syscall_arguments, arguments, strict=False):
            registers[register] = value & WORD_MASK
        registers[cpu.pc], registers[cpu.syscall_number] = self._instruction, syscall_numbers.NUMBERS[name]
        cpu.forget_syscall(registers)
        cpu.clear_branch_state(registers)
        ptrace.set_registers(self._thread.tid, registers)
        for _ in ("entry", "exit"):
            while self._run(ptrace.SYSCALL) is not Stop.SYSCALL:
                pass
        return signed(ptrace.registers(self._thread.tid)[cpu.result])

    def _run(self, request: int) -> Stop:
        ptrace.request(request, self._thread.tid, 0, self._signal)
        stop, number = classify(ptrace.await_stop(self._thread.tid))
        self._signal = number if stop is Stop.SIGNAL else 0  # Only SIGSTOP gets through the mask.
        return stop

    def reach_signal_path(self) -> None:
        """Stop where the thread is about to return to its code, and the kernel will still restart a syscall."""
        while True:
            ptrace.request(ptrace.INTERRUPT, self._thread.tid)
            self._thread.stop = self._run(ptrace.CONT)
            if self._thread.stop in (Stop.INTERRUPT, Stop.GROUP):
                return

    def begin(self) -> None:
        if self._thread.stop is Stop.EXEC:  # The exec has yet to write its result to the registers.
            self.reach_signal_path()
            self._saved = ptrace.registers(self._thread.tid)

    def finish(self) -> None:
        self.reach_signal_path()
        ptrace.set_registers(self._thread.tid, self._saved)


@contextmanager
def injecting(thread: Thread, signal: int = 0) -> Iterator[Injector]:
    """At a signal, interrupt or exec stop. `signal` is the program's own, and goes back into its queue."""
    instruction = _find_syscall_instruction(thread)
    with _unfiltered(thread.tid, thread.options):
        mask, injector = ptrace.signal_mask(thread.tid), Injector(thread, instruction, signal)
        ptrace.set_signal_mask(thread.tid, WORD_MASK)
        try:
            injector.begin()
            yield injector
        finally:
            injector.finish()
            ptrace.set_signal_mask(thread.tid, mask)


def may_inject(tid: int) -> bool:
    """For a stopped thread. Under a filter it is left to stop as it ends, since it may have been asked to."""
    try:
        with _unfiltered(tid, ptrace.OPTIONS | ptrace.TRACE_EXIT):
            return True
    except Forbidden:
        return False


@contextmanager
def _unfiltered(tid: int, options: int) -> Iterator[None]:
    """A filter that c2sys is under too, such as a container's, allows what c2sys itself does."""
    if not procfs.has_own_filter(tid):
        yield
        return
    try:
        ptrace.set_options(tid, options | ptrace.SUSPEND_SECCOMP)
    except OSError:
        raise Forbidden from None
    try:
        yield
    finally:
        with suppress(ptrace.Vanished):
            ptrace.set_options(tid, options)


def _find_syscall_instruction(thread: Thread) -> int:
    """The vDSO has one, and lies near the top."""
    for mapping in reversed(procfs.mappings(thread.tid)):
        if mapping.executable and (mapping.inode or mapping.path == "[vdso]"):
            for start in range(mapping.start, mapping.end, _SEARCH_STEP):
                found = thread.space.memory.read(start, min(_SEARCH_STEP, mapping.end - start)).find(
                    cpu.syscall_instruction
                )
                if found >= 0 and found % len(cpu.trap) == 0:
                    return start + found
    raise Forbidden
