"""Holding the rules that are inferred from code to the compiler's own, in binaries that have unwind data.

As a script, it takes how many functions to check in each file, or 0 for all, and then the files.
"""

import random
import sys
from collections import Counter

from c2sys.arch import cpu
from c2sys.arch.code import Flow
from c2sys.symbols.binary import Binary
from c2sys.symbols.cfi import RuleKind, inferred_rule
from c2sys.symbols.elf import ElfFile
from c2sys.symbols.inference import Inference

SP, FP, RETURN = cpu.dwarf_sp, cpu.dwarf_frame_pointer, cpu.dwarf_return


def sites(binary, most_functions=None):
    """Yield the end of each call and syscall, and whether it is a return address."""
    functions = list(binary.frame_rules._eh_frame.functions())
    if most_functions:
        functions = random.Random(1).sample(functions, min(most_functions, len(functions)))
    for span in [each for each in functions if binary.elf.entry not in each]:
        for each in cpu.instructions.decode(binary.elf.read(span.start, len(span)), span.start):
            if each.flow == Flow.CALL or (each.flow == Flow.SYSCALL and each.end in span):
                yield each.end, each.flow == Flow.CALL


def verdict(layout, true):
    if layout is None:
        return "refused"
    rule = inferred_rule(layout)
    if rule.is_outermost or true.is_outermost:
        return "agreed" if rule.is_outermost == true.is_outermost else "wrong"
    if true.cfa_expression or true.cfa_register not in (SP, FP):
        return "incomparable"
    distance = layout.sp if true.cfa_register == SP else layout.fp
    saved, true_saved = rule.registers.get(FP), true.registers.get(FP)
    # A compiler may describe a save some instructions after it, while the register still holds the value.
    is_fp_right = saved == true_saved or (layout.has_fp and not true_saved) or (saved and saved.kind is RuleKind.UNDEFINED)
    is_return_right = rule.return_offset == true.return_offset or (layout.has_return and RETURN not in true.registers)
    if not (is_fp_right and is_return_right) or distance not in (None, true.cfa_offset):
        return "wrong"
    return "incomparable" if distance is None else "agreed"


def check(path, has_symbols, most_functions=None):
    """Return how many sites had each verdict, and the addresses of the wrong ones."""
    binary, blind = (Binary(ElfFile.open(path), path) for _ in range(2))
    if not has_symbols:
        blind.tables, blind.is_stripped = [], True
    inference = Inference(blind.elf, blind, list)
    counts, wrong = Counter(), []
    for address, is_return in sites(binary, most_functions):
        true = binary.frame_rules.rule(address, is_return)
        if true and not true.is_signal_frame:
            found = verdict(inference.layout(address, is_return), true)
            counts[found] += 1
            wrong += [hex(address)] * (found == "wrong")
    return counts, wrong


if __name__ == "__main__":
    for path in sys.argv[2:]:
        for has_symbols in (True, False):
            counts, wrong = check(path, has_symbols, int(sys.argv[1]))
            print(path, "as it is:" if has_symbols else "with no symbols:", dict(counts), *wrong[:12], flush=True)
