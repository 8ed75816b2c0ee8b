"""The words of a process that decide how Python calls a function, and through which greenlet calls Python."""

import re
from itertools import count

from c2sys.arch import cpu
from c2sys.linux.memory import Memory
from c2sys.symbols.binary import Binary, per_binary
from c2sys.symbols.cpython.builds import Build
from c2sys.symbols.cpython.layouts import Inlining
from c2sys.symbols.modules import Module

_LONGEST_GETTER = 64
# No version has its frame evaluator nearer the start of an interpreter, and no local variable lies so far off.
_LEAST_OFFSET = 512
_OPCODES = 256


@per_binary
def evaluator_offset(binary: Binary) -> int | None:
    """Find an interpreter's `eval_frame`, whose offset differs by build and by CPU, from the function that gets it."""
    for symbol in binary.named(["_PyInterpreterState_GetEvalFrameFunc"]):
        code = binary.elf.read(symbol.address, _LONGEST_GETTER)
        for instruction in cpu.instructions.decode(code, 0):
            origin = cpu.instructions.effect(code[instruction.address :], 0).origin
            if origin and origin.is_loaded and origin.register != cpu.pc and origin.offset >= _LEAST_OFFSET:
                return origin.offset
    return None


def opcode_table(python: Module, build: Build, inlining: Inlining, memory: Memory) -> int | None:
    """Find the table through which the interpreter jumps to each instruction's code. A build with a switch has none."""
    known = _known_tables(python.binary)
    for name in (".data.rel.ro", ".rodata", ".data"):
        if not known and (section := python.binary.elf.section(name)):
            start = section.address + -section.address % 8
            raw = memory.read(python.bias + start, section.size)
            loop = range(python.bias + build.loop.start, python.bias + build.loop.stop)
            index = _table_among(memoryview(raw[: len(raw) & -8]).cast("Q"), inlining.unused, loop)
            known += [] if index is None else [start + 8 * index]
    return python.bias + known[0] if known else None


@per_binary
def _known_tables(binary: Binary) -> list[int]:
    return []


def _table_among(words: memoryview, unused: range, loop: range) -> int | None:
    """The unused opcodes all lead to one place, and many of the others into the loop. Rare ones may lie outside it."""
    stride = len(unused) // 2
    for index in range(unused.stop, len(words) - stride, stride):
        if words[index] and words[index] == words[index - stride]:
            run = [
                at
                for at in range(index - len(unused), index + len(unused))
                if words[at : at + 1] == words[index : index + 1]
            ]
            start = run[0] - unused.start
            is_that_run = run == list(range(run[0], run[0] + len(unused))) and start >= 0
            if is_that_run and sum(word in loop for word in words[start : start + _OPCODES]) > _OPCODES // 4:
                return start
    return None


def builtins_named(binary: Binary, names: tuple[str, ...]) -> dict[int, str]:
    """Find functions of Python's own modules. They have no symbols, but each follows its name in a table of methods."""
    elf = binary.elf
    strings, data = elf.section(".rodata"), elf.section(".data")
    if strings is None or data is None:
        return {}
    text, raw = elf.contents(strings), elf.contents(data)
    # The linker lets a string be the end of a longer one.
    places = {
        strings.address + each.start(): name for name in names for each in re.finditer(f"{name}\0".encode(), text)
    }
    words = dict(zip(count(data.address, 8), memoryview(raw[: len(raw) & -8]).cast("Q") if places else ()))
    words |= {address: addend for address, _, symbol, addend in elf.relocations() if not symbol and address in words}
    found = {words.get(address + 8, 0): places[word] for address, word in words.items() if word in places}
    return {address: name for address, name in found.items() if elf.is_code(address)}


@per_binary
def is_greenlet(binary: Binary) -> bool:
    return "greenlet" in binary.path and bool(binary.named(["PyInit__greenlet"]))


@per_binary
def import_slots(binary: Binary, name: str) -> list[int]:
    """Return the words through which a library calls a function of another's."""
    indexes = binary.dynamic_symbols(name)
    return [address for address, _, index, _ in binary.elf.relocations() if index in indexes]
