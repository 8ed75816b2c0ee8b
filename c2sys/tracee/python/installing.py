"""Keeping the hook in each interpreter, beside whatever other tools the program has."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from c2sys.linux import procfs
from c2sys.linux.memory import Memory
from c2sys.lookup.python import PythonFunctions
from c2sys.report.warnings import Code, Warnings
from c2sys.symbols.cpython.builds import python_in
from c2sys.symbols.cpython.calling import import_slots, is_greenlet
from c2sys.symbols.cpython.codes import Unreadable
from c2sys.symbols.cpython.monitoring import would_notice
from c2sys.symbols.hook import is_hook
from c2sys.symbols.modules import Module
from c2sys.tracee.inject import Forbidden
from c2sys.tracee.python.hook import CRAMPED, Hook, Python, obstacle, warn_of_loss
from c2sys.tracee.python.mapping import GREENLET_IMPORTS, map_hook
from c2sys.tracee.python.questions import Questions
from c2sys.tracee.tasks import Space, Thread

# However high its limit, a main stack has at least this much room to grow in.
_LARGEST_STACK = 64 << 20
_SHELVED = "the program has a sys.monitoring tool, or perf's trampolines, that tracing would disturb"
_COMPILED = "Python's JIT may have compiled them into their callers before the attach; start the program with c2sys"
_RIVAL = "another tool, such as a JIT compiler, has set Python's frame evaluator"
_JIT_SETTING = re.compile(rb"\0PYTHON_JIT=[^0\0]")
_PERF_SETTING = re.compile(rb"\0(-[a-zA-Z]*X\0?perf(_jit)?\0|PYTHON(PERFSUPPORT|_PERF_JIT_SUPPORT)=0*[1-9])")


class PythonHooks:
    """Looks after the hook of each process of a run that has Python functions to trace."""

    def __init__(self, functions: PythonFunctions, warnings: Warnings) -> None:
        self._functions = functions
        self._warnings = warnings
        self._lose = partial(warn_of_loss, warnings)
        self.is_wanted = bool(functions.patterns)
        self.questions = Questions(functions, warnings)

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
        if python := Python.among(self.traceable(modules), memory):
            python.opcode_table()
            self._functions.resolve(partial(python.look_up, python.interpreters()))

    def map(self, thread: Thread, modules: Sequence[Module]) -> Module | None:
        """Return the hook of a stopped thread's process, if that needs one. It is mapped unless it is there."""
        python = Python.among(modules, thread.space.memory) if self.is_wanted else None
        if python is None:
            return None
        try:
            return map_hook(thread, python, next((each for each in modules if is_hook(each.binary)), None))
        except Forbidden as forbidden:
            self._lose(f"{thread.process} {forbidden}")
            return None

    def start(self, space: Space, heartbeat: int) -> None:
        """Set a hook going, now that it has its probes. An earlier attach may have used it."""
        if (hook := Hook.of(space)) is None:
            return
        end, size = _main_stack(space)
        hook.set(attach=hook.get("attach") % 0x7FFF + 1)
        hook.set(heartbeat=heartbeat, main_stack_size=size, main_stack_end=end, cramped_thread=0)
        self.questions.resolve(hook, hook.python.interpreters())
        inlining = hook.python.layout.inlining
        if inlining and not hook.get("opcode_target") and self._functions.may_mean(inlining.method):
            self._lose(f"this build of {hook.python.build.title} may call {inlining.method} unseen")
        if hook.has_stepped_aside:
            self._lose(_SHELVED if hook.get("is_shelved") else CRAMPED)
        if _JIT_SETTING.search(_settings_of(space)) and hook.python.look_up(hook.python.interpreters(), "os"):
            self._lose(_COMPILED)
        self.install(space)

    def install(self, space: Space) -> None:
        """Put the hook into each interpreter that lacks it, and before greenlet's switches."""
        if (hook := Hook.of(space)) is None:
            return
        self._follow_greenlets(hook, space)
        for interpreter in () if hook.has_stepped_aside else hook.python.interpreters():
            found = hook.python.evaluator_of(interpreter)
            if found is None or hook.is_in(interpreter) or (not found and _awaits_perf(hook, interpreter, space)):
                continue
            # A tool that has come after the hook may call it, and must not be called by it.
            if not hook.get("is_installed"):
                hook.set(previous=found, next=found or hook.python.own_evaluator)
            if found == hook.get("previous"):
                hook.set(is_installed=1)
                hook.switch(interpreter, True)
            else:
                self._lose(_RIVAL)

    def _follow_greenlets(self, hook: Hook, space: Space) -> None:
        """The end of a switch is followed first, since frames that are parked without that would never go on."""
        slots = list(_greenlet_slots(space))
        if any(is_greenlet(each.binary) for each in space.modules.modules) and len(slots) < len(GREENLET_IMPORTS):
            message = "c2sys cannot follow the switches of this version of greenlet, so counts are not exact"
            self._warnings.add(Code.STACK_SWITCH, message)
            return
        for address, field in slots:
            hook.write(address, hook.address_of(f"hook_{field}"))

    def forget(self, space: Space, module: Module) -> None:
        """Note that a module has been unmapped, which may be the Python that the hook was in."""
        hook = next((each for each in space.modules.modules if is_hook(each.binary)), None)
        if hook and space.has_python and self.traceable([module]):
            Hook(hook, Python(module, space.memory)).set(is_installed=0, is_shelved=0, watches_codes=0, opcode_target=0)

    def is_rival(self, space: Space, interpreter: int, evaluator: int) -> bool:
        """Say whether a frame evaluator that the program is setting takes the hook's place, and warn if it does."""
        hook = Hook.of(space)
        if hook and hook.is_in(interpreter) and evaluator != hook.evaluator:
            self._lose(_RIVAL)
            return True
        return False

    def on_monitor(self, space: Space, arguments: int, count: int) -> None:
        """Take the hook out, if the callback that sys.monitoring is being given would get other events with it."""
        hook = Hook.of(space)
        with suppress(Unreadable):
            if hook and count == 3 and would_notice(hook.python.objects(), hook.python.interpreters()[0], arguments):
                self.shelve(space, "a sys.monitoring tool of the program's wants events that tracing would change")

    def shelve(self, space: Space, reason: str) -> None:
        """Take the hook out for good."""
        if hook := Hook.of(space):
            hook.set(is_shelved=1)
            hook.take_out()
            self._lose(reason)

    def on_fork(self, child: Space) -> None:
        """Give a child back its perf trampolines, which Python keeps after a fork only if they are the evaluator."""
        hook = Hook.of(child)
        if hook and hook.get("next") in hook.python.module and hook.get("next") != hook.python.own_evaluator:
            hook.take_out()
            self._lose("a child of a Python with -X perf is not traced; drop that option")

    def complete_copy(self, child: Space, parent: Space) -> None:
        """Set a child's hook going, if the fork has copied it before `start` had written its last setting."""
        hook, original = Hook.of(child), Hook.of(parent)
        if hook and original and any(hook.get(field) != original.get(field) for field in ("attach", "generation")):
            self.start(child, original.get("heartbeat"))
        else:
            self.install(child)

    def inspect(self, space: Space) -> None:
        """Take a last look at a process that is ending, or is about to be let go."""
        if (hook := Hook.of(space)) is None:
            return
        is_due = hook.get("is_installed") and not hook.has_stepped_aside
        if is_due and not all(map(hook.is_in, hook.python.interpreters())):
            self._lose(_RIVAL)
        for address, field in reversed(list(_greenlet_slots(space))):
            if space.memory.word(address) == hook.address_of(f"hook_{field}"):
                hook.write(address, hook.get(field))


def _greenlet_slots(space: Space) -> Iterator[tuple[int, str]]:
    for module in space.modules.modules:
        for name, field in GREENLET_IMPORTS.items() if is_greenlet(module.binary) else ():
            yield from ((module.bias + address, field) for address in import_slots(module.binary, name))


def _awaits_perf(hook: Hook, interpreter: int, space: Space) -> bool:
    """Say whether Python is starting with -X perf. It would fail if it found a frame evaluator there before its own."""
    wants_perf = hook.python.layout.code_has_version and _PERF_SETTING.search(_settings_of(space))
    return bool(wants_perf) and not hook.python.look_up([interpreter], "os")


def _settings_of(space: Space) -> bytes:
    """Return the command line and the environment with which a process began."""
    tid = space.live_thread()
    return procfs.read(f"/proc/{tid}/cmdline") + procfs.read(f"/proc/{tid}/environ")


def _main_stack(space: Space) -> tuple[int, int]:
    """Return where the first thread's stack ends, and how large it may grow."""
    mappings = space.modules.maps.mappings if space.modules.maps else []
    end = max((each.end for each in mappings if each.path == "[stack]"), default=0)
    return end, min(procfs.stack_limit(space.live_thread()), _LARGEST_STACK)
