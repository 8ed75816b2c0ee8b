"""Rules that are inferred from code, held to the compiler's own. C2SYS_TEST_SEEDS=50 tries more functions."""

import os
import random
import subprocess
import sys
from collections import Counter

import pytest

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.symbols.binary import Binary
from c2sys.symbols.cfi import RuleKind, inferred_rule
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.inference import Inference

SP, FP = cpu.dwarf_sp, cpu.dwarf_frame_pointer
FUNCTIONS = 60 * int(os.environ.get("C2SYS_TEST_SEEDS", 1))


def places(binary, chance, count):
    """Yield the end of each call and syscall, and a few other instructions, in some functions that have unwind data."""
    table = binary.frame_rules._eh_frame._table
    for start in chance.sample(list(table.starts), min(count, len(table.starts))):
        fde = binary.frame_rules._fde(table.base + start)
        if fde is None or fde.start <= binary.elf.entry < fde.end:
            continue
        found = cpu.instructions.decode(binary.elf.read(fde.start, fde.end - fde.start), fde.start)
        yield from ((each.end, "call") for each in found if each.flow == Flow.CALL)
        yield from ((each.end, "syscall") for each in found[:-1] if each.flow == Flow.SYSCALL)
        yield from ((each.address, "other") for each in chance.choices(found, k=3) if each.flow != Flow.PADDING)


def verdict(layout, true, kind):
    if layout is None:
        return "refused"
    rule = inferred_rule(layout)
    if rule.is_outermost or true.is_outermost:
        return "agreed" if rule.is_outermost == true.is_outermost else "wrong"
    if true.cfa_expression:
        return "incomparable"
    # Around a save or a restore the value is in both places, and unwind data may name either.
    saved, true_saved = rule.registers.get(FP), true.registers.get(FP)
    is_near_save = layout.has_fp and (kind == "other" or not true_saved)
    is_fp_right = saved == true_saved or is_near_save or (saved and saved.kind is RuleKind.UNDEFINED)
    is_return_right = rule.return_offset == true.return_offset or (layout.has_return and kind != "call")
    distance = {SP: layout.sp, FP: layout.fp}.get(true.cfa_register)
    if not (is_fp_right and is_return_right) or distance not in (None, true.cfa_offset):
        return "wrong"
    return "incomparable" if distance is None else "agreed"


def verdicts(path, has_symbols, count):
    """Yield each place, its kind, and how the inferred rule compares."""
    binary, blind = (Binary(ElfFile.open(path), path) for _ in range(2))
    if not has_symbols:
        blind.tables, blind.is_stripped = [], True
    inference = Inference(blind.elf, blind, lambda _: range(1 << 62))
    for address, kind in places(binary, random.Random(1), count):
        true = binary.frame_rules.rule(address, kind == "call")
        if true and not true.is_signal_frame:
            yield hex(address), kind, verdict(inference.layout(address, kind == "call"), true, kind)


def loaded_library(name):
    code = f"import ctypes; ctypes.CDLL('{name}'); print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", code], text=True)
    return next(word for word in maps.split() if f"/{name}" in word)


@pytest.mark.parametrize("has_symbols", [True, False])
@pytest.mark.parametrize(("name", "least_share"), [("libc.so.6", 0.7), ("libstdc++.so.6", 0.5)])
def test_inferred_rules_are_the_compilers(name, least_share, has_symbols):
    found = list(verdicts(loaded_library(name), has_symbols, FUNCTIONS))
    wrong = [(address, kind) for address, kind, result in found if result == "wrong"]
    # A few of glibc's leaf functions in assembly push registers, and their unwind data does not say so.
    assert all(kind == "other" for _, kind in wrong) and len(wrong) <= len(found) / 100, wrong
    assert Counter(each[2] for each in found)["agreed"] >= least_share * len(found) > 50
