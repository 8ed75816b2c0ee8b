"""Answering the hook's questions."""

from ctypes import sizeof
from functools import partial
from time import monotonic_ns

from c2sys.linux.memory import Memory
from c2sys.lookup.entries import Entry
from c2sys.lookup.python import PythonFunctions
from c2sys.python import PREFIX
from c2sys.python.layout import SLOT_SIZE, Question, Topic
from c2sys.report.warnings import Warnings
from c2sys.symbols.cpython.codes import Unreadable
from c2sys.symbols.cpython.functions import read_function
from c2sys.symbols.hook import hook_symbols
from c2sys.symbols.tables import Kind, Symbol
from c2sys.tracee.python.hook import CRAMPED, Hook, warn_of_loss
from c2sys.tracee.tasks import Space

# How far from its thread pointer the C library has a thread's record, and how much else may lie above that.
_RECORD_SIZE, _MOST_ABOVE = 4096, 1 << 20


class Questions:
    """Tells each hook of a run which functions are traced, and where its threads' stacks are."""

    def __init__(self, functions: PythonFunctions, warnings: Warnings) -> None:
        self._functions = functions
        self._warnings = warnings
        # No earlier tracer has used this one.
        self._first_generation = monotonic_ns()

    def answer(self, space: Space, address: int) -> Entry | None:
        """Answer the question at this address. Return the entry of a slot, which must be probed before it is used."""
        hook, raw = Hook.of(space), space.memory.read(address, sizeof(Question))
        if hook is None or len(raw) < sizeof(Question):
            return None
        question, entry = Question.from_buffer_copy(raw), None
        try:
            if question.topic == Topic.NO_ROOM:
                self._find_stack(hook, question.thread_pointer, address)
            elif question.topic == Topic.MODULE_HAS_RUN:
                module = hook.python.objects().text_in(question.globals, "__name__")
                self.resolve(hook, [question.interpreter], module or "")
            else:
                entry = self._judge(hook, question)
        except Unreadable:
            warn_of_loss(self._warnings, "the names of a function could not be read")
        question.is_answered = True
        space.memory.write(address, bytes(question))
        return entry

    def _judge(self, hook: Hook, question: Question) -> Entry | None:
        function = read_function(hook.python.objects(), question.function, question.code, question.globals)
        found = self._functions.slot_of(function, partial(hook.python.look_up, [question.interpreter]))
        question.wants_end = function.own_name == "<module>"
        self._publish(hook)
        if found is None:
            return None
        slot, names, is_end = found
        question.slot = slot + 1
        symbol = Symbol(PREFIX + function.names[0], hook_symbols()["hook_slots"] + slot * SLOT_SIZE, 0, Kind.FUNCTION)
        return Entry(names, hook.module, symbol, names[0] if names else symbol.name, None, None, is_end=is_end)

    def resolve(self, hook: Hook, interpreters: list[int], module: str | None = None) -> None:
        """See what the FUNCs lead to in these interpreters, and tell the hook what to ask about."""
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
            warn_of_loss(self._warnings, CRAMPED)


def _stack_field(memory: Memory, thread_pointer: int, sp: int) -> int | None:
    """Find, in the C library's record of a thread, the start and the size of the block that holds it and the stack."""
    for offset in sorted(range(-_RECORD_SIZE, _RECORD_SIZE, 8), key=abs):
        start, size = (memory.word(thread_pointer + offset + at) or 0 for at in (0, 8))
        if size < start < sp < thread_pointer + offset < start + size < thread_pointer + _MOST_ABOVE:
            return offset
    return None
