"""The agent's table of unwind rules. It starts empty, and gets the rules of each stack that has a new frame."""

import struct
from collections.abc import Callable, Iterator
from itertools import islice
from time import monotonic_ns
from typing import NamedTuple
from weakref import WeakKeyDictionary

from c2sys.arch import cpu
from c2sys.base.words import WORD_MASK
from c2sys.engines.inline.agent.layout import THREAD_POINTER_MIX, Area
from c2sys.engines.inline.explaining import layout
from c2sys.engines.inline.explaining.layout import CfaKind, FpKind, FramePlace, Step
from c2sys.engines.inline.explaining.naming import StackNames
from c2sys.engines.stacks import SpaceStacks, begins_processes
from c2sys.symbols.binary import Binary
from c2sys.symbols.cfi import BY_FRAME_POINTER, Expression, Rule, RuleKind
from c2sys.symbols.cpython.builds import is_folded_away, is_interpreter_code, may_be_loop, python_in
from c2sys.symbols.modules import Module, ModuleMap
from c2sys.symbols.scripts import FrameKind
from c2sys.symbols.unwind import Lost, Walk, rule_in
from c2sys.tracee.jobs import TURN

# A `struct rule` is its key, its link, and then the fields.
_FIELDS = struct.Struct("=Iiii3Bx")
_RULE = struct.Struct(f"=QI{_FIELDS.size}s")
_LARGEST_OFFSET = 1 << 31
# What one stop may spend on rules that the stack at hand does not need.
_MOST_SEEDED = 1000
_AT_PROBE, _AT_RETURN, _INTERRUPTED = map(int, FramePlace)


class AgentRule(NamedTuple):
    """Holds the fields of a `struct rule` that follow its key and its link."""

    frame: int
    cfa_offset: int = 0
    return_offset: int = 0
    fp_offset: int = 0
    cfa: int = CfaKind.ASK_TRACER
    fp: int = FpKind.FP_UNCHANGED
    flags: int = 0


# The rules that any process has needed, by the name of their module and then by their keys less its bias.
Learned = WeakKeyDictionary[Binary, dict[str, dict[int, bytes]]]


class RuleTable:
    """Fills in the rules of one agent, and keeps them true as modules and generated code come and go."""

    def __init__(self, tables: layout.Explaining, names: StackNames, learned: Learned, known: SpaceStacks) -> None:
        self._tables = tables
        self._most_rules = tables.most_rules  # The target could change that later.
        self._names = names
        self._learned = learned
        self._known = known
        self.modules = ModuleMap([])
        self._memory = memoryview(tables.rules).cast("B")
        self._chains = memoryview(tables.rule_chains).cast("B").cast("I")
        # The number of each key's rule. Rule 0 ends a chain.
        self._numbers: dict[int, int] = {}
        self._stale: set[int] = set()
        self._generated: set[int] = set()
        # For each module, its place in the agent's list, and how many of its learned rules the table has.
        self._places: dict[Module, int] = {}
        self._seeded: dict[Module, int] = {}

    def update_modules(self, modules: ModuleMap) -> None:
        """Tell the agent which addresses are in modules, and drop the rules for those that have changed hands."""
        self.modules, present = modules, set(modules.modules)
        gone = [_span(module) for module in self._places.keys() - present]
        stale = [key for span in gone for key in self._numbers if key >> 2 in span]
        for key in stale + [key for key in self._generated if modules.at(key >> 2)]:
            self._tables.rules[self._numbers[key]].frame = 0
            self._stale.add(key)
            self._generated.discard(key)
        for module in self._places.keys() - present:
            self._tables.modules[self._places.pop(module)].size = 0
            self._seeded.pop(module, None)
        free = iter(sorted(set(range(len(present))).difference(self._places.values())))
        for module in present - self._places.keys():
            self._add_module(module, min(next(free), layout.MOST_MODULES - 1))

    def _add_module(self, module: Module, place: int) -> None:
        tables = self._tables
        self._places[module] = place
        # The last place is for all that have no room, and takes every address for a module's.
        span = _span(module)
        tables.modules[place] = Area(span.start, len(span)) if place < layout.MOST_MODULES - 1 else Area(0, WORD_MASK)
        tables.module_count = max(tables.module_count, place + 1)
        if (build := python_in(module.binary)) and (offsets := build.layout):
            for name, *_ in layout.Python._fields_:
                setattr(tables.python, name, getattr(offsets, name, None) or 0)
            tables.python.has_cframes = offsets.cframe_frame is not None
            tables.python.interpreters = module.bias + build.runtime + offsets.runtime_interpreters

    def learn(self, step: Step, last_cfa: int, registers: Callable[[int], int], shown_pc: int) -> bytes:
        """Add the rules from this frame out to the first that is known, and return this one's `struct rule`.

        `shown_pc` is where the frame is in the program's own code.
        """
        deadline = monotonic_ns() + TURN  # Other threads may be waiting. This one asks again for the rest.
        self.seed()
        key = 4 * step.pc + step.place % len(FramePlace) & WORD_MASK
        first = self._find(key, shown_pc)
        for outer, pc in self._outer_frames(step, last_cfa, registers, shown_pc) if key in self._numbers else ():
            if (outer in self._numbers and outer not in self._stale) or monotonic_ns() > deadline:
                break
            if self._tables.learns_generated or self.modules.at(pc - 1):
                self._find(outer, pc)
        return _RULE.pack(key, 0, first)

    def _outer_frames(
        self, step: Step, last_cfa: int, registers: Callable[[int], int], shown_pc: int
    ) -> Iterator[tuple[int, int]]:
        """Yield the key and the pc of each caller, as far as the first signal frame."""
        known = {cpu.dwarf_sp: step.sp} | ({cpu.dwarf_frame_pointer: step.fp} if step.knows_fp else {})

        def register(number: int) -> int:
            if step.place != _AT_PROBE and number not in known:
                raise Lost
            return registers(number) if step.place == _AT_PROBE else known[number]

        walk = Walk(step.pc if step.place == _AT_PROBE else shown_pc, register, self._known.space.memory.word)
        for frame in walk.frames(self.modules, is_return=step.place == _AT_RETURN):
            if frame.cfa in (0, last_cfa):
                return
            yield 4 * frame.return_address + _AT_RETURN & WORD_MASK, frame.return_address

    def seed(self) -> None:
        """Add the rules that other processes have needed since the last time."""
        room = _MOST_SEEDED
        for module in self._places:
            rules, done = self._learned_in(module), self._seeded.get(module, 0)
            if done < len(rules):
                batch = list(islice(rules.items(), done, done + room))
                self._add(batch, 4 * module.bias)
                self._seeded[module] = done + len(batch)
                room -= len(batch)

    def _learned_in(self, module: Module) -> dict[int, bytes]:
        return self._learned.setdefault(module.binary, {}).setdefault(module.name, {})

    def _find(self, key: int, shown_pc: int) -> bytes:
        """Return the fields of a rule, and add it."""
        pc, place = key >> 2, key & 3
        address = shown_pc - (place == _AT_RETURN)
        module = self.modules.at(address)
        if module is None:
            rule = _FIELDS.pack(*_converted(BY_FRAME_POINTER, self._generated_frame(address), layout.IS_GENERATED))
        elif place == _INTERRUPTED:  # A signal can come anywhere, so these are of no use to another process.
            rule = _FIELDS.pack(*self._new_rule(module, shown_pc, place, shown_pc))
        else:
            learned, own_key = self._learned_in(module), key - 4 * module.bias
            rule = learned.get(own_key) or _FIELDS.pack(*self._new_rule(module, pc, place, shown_pc))
            learned[own_key] = rule
        if place != _INTERRUPTED or len(self._numbers) < self._most_rules // 4:
            self._add([(key, rule)], 0)
        if module is None and key in self._numbers:
            self._generated.add(key)
        return rule

    def _new_rule(self, module: Module, pc: int, place: int, shown_pc: int) -> AgentRule:
        rule = rule_in(module, pc, place == _AT_RETURN)
        if rule is None and place == _AT_PROBE:  # As in `_unwindable` in stacks.py.
            rule = rule_in(module, pc - 1, False)
        address = shown_pc - (place == _AT_RETURN)
        is_python = is_folded_away(module.binary)
        is_interpreter = is_python and is_interpreter_code(module.binary, address - module.bias)
        frame = self._names.namer.frame_at(self.modules, 0 if rule and rule.is_signal_frame else address)
        number = self._names.of_frame(FrameKind.INTERPRETER if is_interpreter else FrameKind.PLAIN, frame)
        flags = layout.RUNS_PYTHON * (is_python and may_be_loop(module.binary, address - module.bias))
        if rule is None:
            return AgentRule(
                number, cfa=CfaKind.OUTERMOST if begins_processes(module) else CfaKind.NO_RULE, flags=flags
            )
        return _converted(rule, number, flags)

    def _add(self, rules: list[tuple[int, bytes]], shift: int) -> None:
        """Add rules, while there is room. The word that leads to one goes last, so that none is seen half made."""
        numbers, memory, chains, pack = self._numbers, self._memory, self._chains, _RULE.pack_into
        for key, rule in rules:
            key += shift
            if key not in numbers and (number := len(numbers) + 1) < self._most_rules:
                chain = (
                    key * THREAD_POINTER_MIX >> 40
                ) % layout.RULE_CHAINS  # As `home_of`, which is too slow for this.
                pack(memory, number * _RULE.size, key, chains[chain], rule)
                chains[chain] = numbers[key] = number
            elif key in self._stale:
                self._stale.remove(key)
                start = numbers[key] * _RULE.size + layout.Rule.frame.offset
                memory[start + 4 : start + len(rule)] = rule[4:]
                self._tables.rules[numbers[key]].frame = _FIELDS.unpack(rule)[0]
        self._tables.free_rules = self._most_rules - 1 - len(numbers)

    def _generated_frame(self, address: int) -> int:
        return self._names.of_generated(self._known.scripts.perf_map().lookup(address))

    def read_map(self, stamp: int) -> None:
        """Give the frames of generated code the names that the perf map has now."""
        tables, perf_map = self._tables, self._known.scripts.perf_map()
        for key in self._generated:
            name = perf_map.lookup((key >> 2) - (key & 3 == _AT_RETURN))
            tables.rules[self._numbers[key]].frame = self._names.of_generated(name)
        path = perf_map.path_in_process.encode()
        memoryview(tables.map_path).cast("B")[: len(path)] = path
        tables.learns_generated = perf_map.has_names
        tables.map_stamp = stamp


def _span(module: Module) -> range:
    return range(min(start for start, _ in module.ranges), max(end for _, end in module.ranges))


def _converted(rule: Rule, frame: int, flags: int) -> AgentRule:
    """Cut a rule down to what the agent can follow, or else leave the step to the tracer."""
    if rule.is_signal_frame or rule.is_outermost:
        return AgentRule(frame, cfa=CfaKind.SIGNAL_FRAME if rule.is_signal_frame else CfaKind.OUTERMOST, flags=flags)
    cfa, returning, (fp, fp_offset) = _cfa_of(rule), _return_of(rule), _fp_of(rule)
    if not (cfa and returning) or max(map(abs, (cfa[1], returning[1], fp_offset))) >= _LARGEST_OFFSET:
        return AgentRule(frame, flags=flags)
    flags |= returning[0] | layout.IS_GUESSED * (rule is BY_FRAME_POINTER)
    return AgentRule(frame, cfa[1], returning[1], fp_offset, cfa[0], fp, flags)


def _cfa_of(rule: Rule) -> tuple[int, int] | None:
    if rule.cfa_expression:  # A function that aligns its stack keeps the CFA in a slot below its frame pointer.
        *address, last = rule.cfa_expression
        offset = _from_frame_pointer(address) if last.op_name == "DW_OP_deref" else None
        return None if offset is None else (CfaKind.LOADED_FROM_FP, offset)
    kind = {cpu.dwarf_sp: CfaKind.FROM_SP, cpu.dwarf_frame_pointer: CfaKind.FROM_FP}.get(rule.cfa_register)
    return None if kind is None else (kind, rule.cfa_offset)


def _return_of(rule: Rule) -> tuple[int, int] | None:
    """Return a flag, and the return address's offset from the CFA or its register."""
    if rule.return_offset is not None:
        return 0, rule.return_offset
    saved = rule.registers.get(cpu.dwarf_return)
    if cpu.link is not None:
        return None if saved else (layout.RETURNS_BY_REGISTER, cpu.link)
    if saved and saved.kind is RuleKind.REGISTER and saved.register < len(cpu.dwarf_registers):  # As in vfork.
        return layout.RETURNS_BY_REGISTER, cpu.dwarf_registers[saved.register]
    return None


def _fp_of(rule: Rule) -> tuple[int, int]:
    saved = rule.registers.get(cpu.dwarf_frame_pointer)
    if saved is None:
        return FpKind.FP_UNCHANGED, 0
    if saved.kind is RuleKind.OFFSET:
        return FpKind.FP_AT_CFA, saved.offset
    offset = _from_frame_pointer(saved.expression) if saved.kind is RuleKind.EXPRESSION else None
    return (FpKind.FP_LOST, 0) if offset is None else (FpKind.FP_AT_FP, offset)


def _from_frame_pointer(expression: Expression) -> int | None:
    is_so = len(expression) == 1 and expression[0].op_name == f"DW_OP_breg{cpu.dwarf_frame_pointer}"
    return int(expression[0].args[0]) if is_so else None
