"""The little of Go's runtime that says which goroutine a thread is running, and where a panic ends."""

import struct
from functools import partial

from c2sys.arch import cpu
from c2sys.arch.interface import Registers
from c2sys.linux.memory import Memory
from c2sys.runtimes.interface import ContextEnd, Contexts, ContextSwitch, Hit, Jump, Landing, Runtime, Spawn, ThreadView
from c2sys.symbols import golang
from c2sys.symbols.binary import Binary, per_binary

# In runtime.g, unchanged since Go 1.5. A thread's runtime.m is called its machine.
_STACK_TOP_OFFSET = 8
_MACHINE_OFFSET = 48
# In runtime.gobuf, which holds a goroutine that is not running.
_SAVED_GOROUTINE_OFFSET = 16
_SEARCHED_WORDS = range(14, 48)


class Goroutines(Contexts):
    """Follows goroutines, each of which is known by the address of its runtime.g."""

    def __init__(self, memory: Memory) -> None:
        super().__init__(memory)
        self._machines: dict[int, int] = {}
        self._current_offset: int | None = None

    def at_entry(self, tid: int, registers: Registers) -> int:
        """Return the goroutine. On the scheduler's stack and in signal handlers, calls belong to the thread."""
        goroutine: int = registers[cpu.goroutine]
        machine = self._machine_of(goroutine)
        if self._current_offset is None:
            self._current_offset = self._find_current_offset(machine, goroutine)
        if self._current_offset is None or self.memory.word(machine + self._current_offset) != goroutine:
            return 0
        self._machines[tid] = machine
        return goroutine

    def at_breakpoint(self, registers: Registers) -> int:
        return int(registers[cpu.goroutine])

    def at_syscall(self, tid: int) -> int:
        """Return the goroutine. A syscall that the scheduler makes has none."""
        return self.memory.word(self._machines.get(tid, 0) + (self._current_offset or 0)) or 0

    def at_switch(self, tid: int, registers: Registers, hit: Hit) -> int:
        """Every switch ends in runtime.gogo, iter.Pull's too. It is assembly, with its argument on the stack."""
        saved = self.memory.word(registers[cpu.sp] + 8) or 0
        goroutine = self.memory.word(saved + _SAVED_GOROUTINE_OFFSET) or 0
        self._machines[tid] = self._machine_of(goroutine)
        return goroutine

    def stack_top(self, context: int) -> int:
        return self.memory.word(context + _STACK_TOP_OFFSET) or 0

    def forget_thread(self, tid: int) -> None:
        self._machines.pop(tid, None)

    def _machine_of(self, goroutine: int) -> int:
        return self.memory.word(goroutine + _MACHINE_OFFSET) or 0

    def _find_current_offset(self, machine: int, goroutine: int) -> int | None:
        """Where runtime.m keeps its current goroutine, which moves between releases; None if this is not it.

        The same pointer stands earlier, in m.tls, but there only zeros follow it.
        """
        raw = self.memory.read(machine, 512)
        if len(raw) < 512:
            return None
        words = struct.unpack("64Q", raw)
        if words[0] == goroutine:  # g0, the scheduler's own.
            return None
        for index in _SEARCHED_WORDS:
            if words[index] == goroutine and any(words[index + 1 : index + 5]):
                return 8 * index
        return None


def _addresses_of(name: str, view: ThreadView, hit: Hit) -> list[int]:
    module = view.modules.at(hit.address)
    return [module.bias + symbol.address for symbol in module.binary.named([name])] if module else []


def _jump(start: str, end: str, landing: Landing) -> Jump:
    return Jump(title=start, symbols=(start,), landing=landing, destinations=partial(_addresses_of, end))


@per_binary
def _end_of_runtime(binary: Binary) -> int:
    """The linker puts packages in the order of their imports, and a package's assembly last."""
    return max((symbol.address for symbol in binary.named(["runtime.goexit"])), default=0)


def _obstacle(binary: Binary) -> str | None:
    is_unreadable = golang.is_go(binary.elf) and not binary.go
    return "was built by a Go older than 1.18, or an unknown one" if is_unreadable else None


RUNTIME = Runtime(
    (
        _jump("runtime.recovery", "runtime.deferreturn", Landing.RECOVERED),
        _jump("runtime.Goexit", "runtime.goexit1", Landing.ENDED),
        ContextSwitch(title="runtime.gogo", symbols=("runtime.gogo",)),
        ContextEnd(
            title="end of a goroutine", symbols=("runtime.goexit1", "runtime.coroexit"), arguments=(cpu.goroutine,)
        ),
        Spawn(title="go", symbols=("runtime.newproc1",), arguments=cpu.go_arguments, end_of_runtime=_end_of_runtime),
    ),
    Goroutines,
    Binary.is_go,
    _obstacle,
)
