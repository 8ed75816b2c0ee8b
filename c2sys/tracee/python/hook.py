"""Reading and writing the CPython of one process, and its hook."""

import struct
from collections.abc import Sequence
from contextlib import suppress

from c2sys.linux.memory import Memory
from c2sys.python.layout import Settings
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.cpython import calling
from c2sys.symbols.cpython.builds import python_in
from c2sys.symbols.cpython.codes import Objects, Unreadable
from c2sys.symbols.cpython.functions import Found, look_up
from c2sys.symbols.cpython.stacks import chain_of
from c2sys.symbols.hook import hook_symbols, is_hook
from c2sys.symbols.modules import Module
from c2sys.tracee.tasks import Space

CRAMPED = "a thread was deep in its stack, or on one of the program's own, where c2sys must not add to it"


def warn_of_loss(warnings: Warnings, reason: str) -> None:
    warnings.add(Code.LOST, f"calls of Python functions may have been missed: {reason}")


def obstacle(module: Module) -> str | None:
    """Say why the functions of the CPython in this module cannot be traced, if they cannot."""
    build = python_in(module.binary)
    if build and not (build.layout and calling.evaluator_offset(module.binary)):
        return f"{module.name} is {build.title}, and c2sys needs CPython 3.11 to 3.14 with the GIL"
    return None


class Python:
    """Stands for the CPython of one process, whose functions can be traced."""

    def __init__(self, module: Module, memory: Memory) -> None:
        build, offset = python_in(module.binary), calling.evaluator_offset(module.binary)
        assert build is not None and build.layout is not None and offset is not None
        self.module, self.memory, self.build, self.layout = module, memory, build, build.layout
        self.evaluator_offset = offset
        self.own_evaluator = module.bias + build.loop.start

    @classmethod
    def among(cls, modules: Sequence[Module], memory: Memory) -> "Python | None":
        return next((cls(each, memory) for each in modules if python_in(each.binary) and not obstacle(each)), None)

    def objects(self) -> Objects:
        return Objects(self.memory, self.layout)

    def interpreters(self) -> list[int]:
        """Return the interpreters, the main one first."""
        head = self.module.bias + self.build.runtime + self.layout.runtime_interpreters
        return list(chain_of(self.memory, head, self.layout.interpreter_next))[::-1]

    def evaluator_of(self, interpreter: int) -> int | None:
        return self.memory.word(interpreter + self.evaluator_offset)

    def address_of(self, name: str) -> int:
        return next((self.module.bias + each.address for each in self.module.binary.named([name])), 0)

    def opcode_table(self) -> int | None:
        """Find the table of opcodes, in a version where one of them must be changed."""
        inlining = self.layout.inlining
        return calling.opcode_table(self.module, self.build, inlining, self.memory) if inlining else None

    def look_up(self, interpreters: Sequence[int], name: str) -> Found | None:
        """Follow a dotted name. The process may be running, and changing what is read."""
        for interpreter in interpreters:
            with suppress(Unreadable):
                if found := look_up(self.objects(), interpreter, name):
                    return found
        return None


class Hook:
    """Stands for the hook of one process."""

    def __init__(self, module: Module, python: Python) -> None:
        self.module, self.python, self._memory = module, python, python.memory
        self.evaluator = self.address_of("hook_evaluate")

    @classmethod
    def of(cls, space: Space) -> "Hook | None":
        modules = space.modules.modules if space.has_python else []
        module = next((each for each in modules if is_hook(each.binary)), None)
        python = Python.among(modules, space.memory)
        return cls(module, python) if module and python else None

    def address_of(self, name: str) -> int:
        return self.module.bias + hook_symbols()[name]

    def get(self, field: str) -> int:
        return self._memory.word(self.address_of("hook_settings") + getattr(Settings, field).offset) or 0

    def set(self, **values: int | bytes) -> None:
        """Write these settings, in this order. The hook may be running."""
        for field, value in values.items():
            self.write(self.address_of("hook_settings") + getattr(Settings, field).offset, value)

    def write(self, address: int, value: int | bytes) -> None:
        self._memory.write(address, value if isinstance(value, bytes) else struct.pack("q", value))

    @property
    def has_stepped_aside(self) -> bool:
        return bool(self._memory.word(self.address_of("hook_asides")) or self.get("is_shelved"))

    def is_in(self, interpreter: int) -> bool:
        return self.python.evaluator_of(interpreter) == self.evaluator

    def take_out(self) -> None:
        for interpreter in filter(self.is_in, self.python.interpreters()):
            self.switch(interpreter, False)

    def switch(self, interpreter: int, is_on: bool) -> None:
        """Do as `set_evaluator` in hook.c."""
        if target := self.get("opcode_target"):
            self.write(target, self.get("general_code" if is_on else "inlining_code"))
        self.write(interpreter + self.python.evaluator_offset, self.evaluator if is_on else self.get("previous"))
