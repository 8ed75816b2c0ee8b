"""Putting the Python hook into a process and into its interpreters, and answering its questions.

The hook takes itself out again, at the first call after its probes have gone. All that is known of one process is kept
in the hook's own settings, so a forked child needs nothing more.
"""

import mmap
import os
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import sizeof
from functools import partial
from time import monotonic_ns

from c2sys.base.debug import log
from c2sys.linux import procfs
from c2sys.linux.memory import PAGE_SIZE, Memory
from c2sys.lookup.entries import Entry
from c2sys.lookup.python import PythonFunctions
from c2sys.python import PREFIX, layout
from c2sys.python.layout import Question, Settings, Topic
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.cpython import calling
from c2sys.symbols.cpython.builds import python_in
from c2sys.symbols.cpython.codes import Objects, Unreadable
from c2sys.symbols.cpython.functions import Function, Meaning, look_up, read_function
from c2sys.symbols.cpython.monitoring import would_notice
from c2sys.symbols.cpython.stacks import chain_of
from c2sys.symbols.hook import hook_binary, hook_code, hook_symbols, is_hook
from c2sys.symbols.modules import Module, hook_module
from c2sys.symbols.tables import Kind, Symbol
from c2sys.tracee.inject import Forbidden, Syscall, injecting
from c2sys.tracee.tasks import Space, Thread

_WRITABLE = mmap.PROT_READ | mmap.PROT_WRITE
# However high its limit, a main stack has at least this much room to grow in.
_LARGEST_STACK = 64 << 20
# How far from its thread pointer the C library has a thread's record, and how much else may lie above that.
_RECORD_SIZE, _MOST_ABOVE = 4096, 1 << 20
# The functions of Python's that greenlet is made to call through the hook: their names there, and in the settings.
_GREENLET_IMPORTS = {"PyThreadState_GetFrame": "get_frame", "PyErr_Occurred": "error_occurred"}
_CRAMPED = "a thread was deep in its stack, or on one of the program's own, where c2sys must not add to it"
_MONITORED = "a sys.monitoring tool of the program's wants events that tracing would change"
_PERF_SETTING = re.compile(rb"\0(-[a-zA-Z]*X\0?perf(_jit)?\0|PYTHON(PERFSUPPORT|_PERF_JIT_SUPPORT)=0*[1-9])")


class Python:
    """Reads and writes the CPython of one process."""

    def __init__(self, module: Module, memory: Memory) -> None:
        build, offset = python_in(module.binary), calling.evaluator_offset(module.binary)
        assert build is not None and build.layout is not None and offset is not None
        self.module, self.memory, self.build, self.layout = module, memory, build, build.layout
        self.evaluator_offset = offset

    @classmethod
    def among(cls, modules: Sequence[Module], memory: Memory) -> "Python | None":
        return next((cls(each, memory) for each in modules if python_in(each.binary) and not obstacle(each)), None)

    def interpreters(self) -> list[int]:
        """Return the interpreters, the main one first."""
        head = self.module.bias + self.build.runtime + self.layout.runtime_interpreters
        return list(chain_of(self.memory, head, self.layout.interpreter_next))[::-1]

    def evaluator_of(self, interpreter: int) -> int | None:
        return self.memory.word(interpreter + self.evaluator_offset)

    def address_of(self, name: str) -> int:
        return next((self.module.bias + each.address for each in self.module.binary.named([name])), 0)

    def look_up(self, interpreters: Sequence[int], name: str) -> tuple[Meaning, Function | None] | None:
        """Follow a dotted name. The process may be running, and changing what is read."""
        for interpreter in interpreters:
            with suppress(Unreadable):
                if found := look_up(Objects(self.memory, self.layout), interpreter, name):
                    return found
        return None


def obstacle(module: Module) -> str | None:
    """Say why the functions of the CPython in this module cannot be traced, if they cannot."""
    build = python_in(module.binary)
    if build and not (build.layout and calling.evaluator_offset(module.binary)):
        return f"{module.name} is {build.title}, and c2sys needs CPython 3.11 to 3.14 with the GIL"
    return None


class Hook:
    """Reads and writes the hook of one process."""

    def __init__(self, module: Module, python: Python) -> None:
        self.module, self.python, self._memory = module, python, python.memory
        self.evaluator = self.address_of("hook_evaluate")

    @classmethod
    def of(cls, space: Space) -> "Hook | None":
        module = (
            next((each for each in space.modules.modules if is_hook(each.binary)), None) if space.has_python else None
        )
        python = module and Python.among(space.modules.modules, space.memory)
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

    def switch(self, interpreter: int, is_on: bool) -> None:
        """Do as `set_evaluator` in hook.c."""
        if target := self.get("opcode_target"):
            self.write(target, self.get("general_code" if is_on else "inlining_code"))
        self.write(interpreter + self.python.evaluator_offset, self.evaluator if is_on else self.get("previous"))


class PythonHooks:
    """Looks after the hook of each process of a run that has Python functions to trace."""

    def __init__(self, functions: PythonFunctions, warnings: Warnings) -> None:
        self._functions = functions
        self._warnings = warnings
        self.is_wanted = bool(functions.patterns)
        # No earlier tracer has used this generation.
        self._first_generation = monotonic_ns()

    def traceable(self, modules: Sequence[Module]) -> list[Module]:
        """Note any CPython among these, and return those whose functions are to be traced."""
        pythons = [each for each in modules if python_in(each.binary)] if self.is_wanted else []
        for module in pythons:
            self._functions.note_python(obstacle(module))
            if reason := obstacle(module):
                self._lose(reason)
        return [each for each in pythons if not obstacle(each)]

    def preview(self, modules: Sequence[Module], memory: Memory) -> None:
        """Do the slow work for a process that has not been touched, and see what the FUNCs lead to there."""
        if self.traceable(modules) and (python := Python.among(modules, memory)):
            if python.layout.inlining:
                calling.opcode_table(python.module, python.build, python.layout.inlining, memory)
            self._functions.resolve(partial(python.look_up, python.interpreters()))

    def map(self, thread: Thread, modules: Sequence[Module]) -> Module | None:
        """Return the hook of a stopped thread's process, if that needs one. It is mapped unless it is there."""
        python = Python.among(modules, thread.space.memory) if self.is_wanted else None
        if python is None or (known := next((each for each in modules if is_hook(each.binary)), None)):
            return known if python else None
        inlining = python.layout.inlining
        table = inlining and calling.opcode_table(python.module, python.build, inlining, python.memory)
        target = (
            table + 8 * inlining.opcode
            if table and inlining and not python.module.binary.elf.is_code(table - python.module.bias)
            else 0
        )
        try:
            hook = Hook(hook_module(_map_code(thread, target)), python)
        except Forbidden as forbidden:
            self._lose(f"{thread.process} {forbidden}")
            return None
        log("the Python hook of process %d is at %#x", thread.process.pid, hook.module.bias)
        _describe_build(hook)
        if target and table and inlining:
            general, special = (python.memory.word(at) or 0 for at in (table + 8 * inlining.general_opcode, target))
            hook.set(inlining_code=special, general_code=general, opcode_target=target)
        return hook.module

    def start(self, space: Space, heartbeat: int) -> None:
        """Set a hook going, now that it has its probes. An earlier attach may have used it."""
        if (hook := Hook.of(space)) is None:
            return
        end, size = _main_stack(space)
        hook.set(heartbeat=heartbeat, main_stack_size=size, main_stack_end=end, cramped_thread=0)
        self._resolve(hook, hook.python.interpreters())
        inlining = hook.python.layout.inlining
        if inlining and not hook.get("opcode_target") and self._functions.may_mean(inlining.method):
            self._lose(f"this build of {hook.python.build.title} may call {inlining.method} unseen")
        if hook.has_stepped_aside:
            self._lose(_MONITORED if hook.get("is_shelved") else _CRAMPED)
        self.install(space)

    def install(self, space: Space) -> None:
        """Put the hook into each interpreter that lacks it, and before greenlet's switches."""
        if (hook := Hook.of(space)) is None or not hook.get("main_stack_size"):
            return
        self._follow_greenlets(hook, space)
        for interpreter in () if hook.has_stepped_aside else hook.python.interpreters():
            found = hook.python.evaluator_of(interpreter)
            if found == hook.evaluator or found is None or (not found and _awaits_perf(hook, interpreter, space)):
                continue
            # A tool that has come after the hook may call it, and must not be called by it.
            if not hook.get("is_installed"):
                hook.set(previous=found, next=found or hook.python.module.bias + hook.python.build.loop.start)
            if found == hook.get("previous"):
                hook.set(is_installed=1)
                hook.switch(interpreter, True)
            else:
                self._note_rival()

    def _follow_greenlets(self, hook: Hook, space: Space) -> None:
        for module in space.modules.modules:
            if calling.is_greenlet(module.binary) and not all(
                calling.import_slots(module.binary, each) for each in _GREENLET_IMPORTS
            ):
                message = f"c2sys cannot follow the switches of {module.name}, so counts are not exact"
                self._warnings.add(Code.STACK_SWITCH, message)
        # The probe after a switch comes first, since frames that are parked without it would never go on.
        for address, field in reversed(list(_greenlet_slots(space))):
            hook.write(address, hook.address_of(f"hook_{field}"))

    def is_rival(self, space: Space, interpreter: int, evaluator: int) -> bool:
        """Say whether a frame evaluator that the program is setting takes the hook's place, and warn if it does."""
        hook = Hook.of(space)
        if hook and hook.python.evaluator_of(interpreter) == hook.evaluator != evaluator:
            self._note_rival()
            return True
        return False

    def on_monitor(self, space: Space, arguments: int, count: int) -> None:
        """Take the hook out, if the callback that sys.monitoring is being given would get other events with it."""
        hook = Hook.of(space)
        if hook is None or count != 3 or hook.get("is_shelved"):
            return
        interpreters = hook.python.interpreters()
        with suppress(Unreadable):
            if would_notice(Objects(space.memory, hook.python.layout), interpreters[0], arguments):
                hook.set(is_shelved=1)
                for interpreter in interpreters:
                    if hook.python.evaluator_of(interpreter) == hook.evaluator:
                        hook.switch(interpreter, False)
                self._lose(_MONITORED)

    def on_fork(self, child: Space) -> None:
        """Give a child back its perf trampolines, which Python keeps after a fork only if they are the evaluator."""
        hook = Hook.of(child)
        if (
            hook
            and hook.get("previous") in hook.python.module
            and hook.get("previous") != hook.python.module.bias + hook.python.build.loop.start
        ):
            hook.switch(hook.python.interpreters()[0], False)
            self._lose("a child of a Python with -X perf is not traced; drop that option")

    def inspect(self, space: Space) -> None:
        """Take a last look at a process that is ending, or is about to be let go."""
        hook = Hook.of(space)
        if hook is None:
            return
        is_due = hook.get("is_installed") and not hook.has_stepped_aside
        if is_due and any(hook.python.evaluator_of(each) != hook.evaluator for each in hook.python.interpreters()):
            self._note_rival()
        for address, field in _greenlet_slots(space):
            if space.memory.word(address) == hook.address_of(f"hook_{field}"):
                hook.write(address, hook.get(field))

    def answer(self, space: Space, address: int) -> Entry | None:
        """Answer the question at this address. Return an entry if its slot must be probed before the thread goes on."""
        hook, raw = Hook.of(space), space.memory.read(address, sizeof(Question))
        if hook is None or len(raw) < sizeof(Question):
            return None
        question, entry = Question.from_buffer_copy(raw), None
        try:
            if question.topic == Topic.NO_ROOM:
                self._find_stack(hook, question.thread_pointer, address)
            elif question.topic == Topic.MODULE_HAS_RUN:
                module = Objects(space.memory, hook.python.layout).text_in(question.globals, "__name__")
                self._resolve(hook, [question.interpreter], module or "__main__")
            else:
                entry = self._judge(hook, question)
        except Unreadable:
            self._lose("the names of a function could not be read")
        question.is_answered = True
        space.memory.write(address, bytes(question))
        return entry

    def _judge(self, hook: Hook, question: Question) -> Entry | None:
        objects = Objects(hook.python.memory, hook.python.layout)
        function = read_function(objects, question.function, question.code, question.globals)
        found = self._functions.slot_of(function, partial(hook.python.look_up, [question.interpreter]))
        question.wants_end = function.own_name == "<module>"
        self._publish(hook)
        if found is None:
            return None
        slot, names = found
        question.slot = slot + 1
        symbol = Symbol(
            PREFIX + function.names[0], hook_symbols()["hook_slots"] + slot * layout.SLOT_SIZE, 0, Kind.FUNCTION
        )
        return Entry(names, hook.module, symbol, names[0], None, None)

    def _resolve(self, hook: Hook, interpreters: list[int], module: str | None = None) -> None:
        self._functions.resolve(partial(hook.python.look_up, interpreters), module)
        self._publish(hook)

    def _publish(self, hook: Hook) -> None:
        generation = self._first_generation + self._functions.generation
        if hook.get("generation") != generation:
            hook.set(interests=self._functions.interests(), generation=generation)

    def _find_stack(self, hook: Hook, thread_pointer: int, sp: int) -> None:
        """Tell the hook where the C library notes a thread's stack. If it knows that, it is about to step aside."""
        field = None if hook.get("stack_field") else _stack_field(hook.python.memory, thread_pointer, sp)
        if field:
            hook.set(stack_field=field, cramped_thread=0)
        else:
            self._lose(_CRAMPED)

    def _note_rival(self) -> None:
        self._lose("another tool, such as a JIT compiler, has set Python's frame evaluator")

    def _lose(self, reason: str) -> None:
        self._warnings.add(Code.LOST, f"calls of Python functions may have been missed: {reason}")


def _map_code(thread: Thread, opcode_target: int) -> int:
    """Map the hook, and let it write to the table of opcodes. Return its bias. Raises Forbidden."""
    code, size = hook_code(), hook_symbols()["hook_end"]
    with injecting(thread) as injector:
        bias = injector.call(
            "mmap", 0, size, mmap.PROT_READ | mmap.PROT_EXEC, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0
        )
        if bias < 0:
            raise Forbidden(f"was refused an mmap ({os.strerror(-bias)})")
        changes = [(bias, code.start, 0), (bias + code.stop, size - code.stop, _WRITABLE)]
        changes += [(opcode_target & -PAGE_SIZE, PAGE_SIZE, _WRITABLE)] if opcode_target else []
        is_done = injector.call_all([Syscall("mprotect", each) for each in changes]).successes == len(changes)
        if not (
            is_done and thread.space.memory.write(bias + code.start, hook_binary().elf.read(code.start, len(code)))
        ):
            injector.call("munmap", bias, size)
            raise Forbidden("has memory that cannot be changed")
    return bias


def _describe_build(hook: Hook) -> None:
    python = hook.python
    offsets = layout.Offsets(*[getattr(python.layout, name, None) or 0 for name, *_ in layout.Offsets._fields_])
    offsets.interpreter_evaluator = python.evaluator_offset
    offsets.has_cframes = python.layout.cframe_frame is not None
    hook.set(offsets=bytes(offsets), unprobed_code=hook_binary().elf.read(hook_symbols()["hook_ask"], 4))
    hook.set(get_thread=python.address_of("PyThreadState_Get"))
    hook.set(**{field: python.address_of(name) for name, field in _GREENLET_IMPORTS.items()})


def _greenlet_slots(space: Space) -> Iterator[tuple[int, str]]:
    for module in space.modules.modules:
        for name, field in _GREENLET_IMPORTS.items() if calling.is_greenlet(module.binary) else ():
            yield from ((module.bias + address, field) for address in calling.import_slots(module.binary, name))


def _awaits_perf(hook: Hook, interpreter: int, space: Space) -> bool:
    """Say whether Python is starting with -X perf. It would fail if it found a frame evaluator there before its own."""
    if not hook.python.layout.code_has_version or hook.python.look_up([interpreter], "io"):
        return False
    tid = space.live_thread()
    return bool(_PERF_SETTING.search(procfs.read(f"/proc/{tid}/cmdline") + procfs.read(f"/proc/{tid}/environ")))


def _main_stack(space: Space) -> tuple[int, int]:
    """Return where the first thread's stack ends, and how large it may grow."""
    mappings = space.modules.maps.mappings if space.modules.maps else []
    limit = procfs.stack_limit(space.live_thread())
    return max((each.end for each in mappings if each.path == "[stack]"), default=0), min(limit, _LARGEST_STACK)


def _stack_field(memory: Memory, thread_pointer: int, sp: int) -> int | None:
    """Find, in the C library's record of a thread, the start and the size of the block that holds it and the stack."""
    for offset in sorted(range(-_RECORD_SIZE, _RECORD_SIZE, 8), key=abs):
        start, size = (memory.word(thread_pointer + offset + at) or 0 for at in (0, 8))
        if size < start < sp < thread_pointer + offset < start + size < thread_pointer + _MOST_ABOVE:
            return offset
    return None
